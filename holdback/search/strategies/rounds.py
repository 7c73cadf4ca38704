"""A run in rounds: a few calls at once, all stopped wherever they use one resource.

An order then says which of the stopped tasks goes on, until none is left.
"""

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Protocol

from holdback.core import steps as s
from holdback.core.clock import SECOND
from holdback.core.patterns import exact_name
from holdback.core.ready import Identity
from holdback.core.trace import Event
from holdback.engine.arguments import drawn
from holdback.engine.outcome import Outcome
from holdback.engine.run import Run
from holdback.search.strategies.resources import Resource, Resources, is_a_gate, operation_of
from holdback.search.strategy import LONG_PAUSES, PAUSES, Choices, after_timers, begin_like

# In one round.
_MOST_GATES, _MOST_TIMERS = 200, 20
# Where requests can fail too, rounds are a smaller part of the search, and are kept short.
_MOST_MIXED_ROUNDS = 3


class Order(Protocol):
    """For one round."""

    def choose(self, waiting: Sequence[Event]) -> int:
        """The place of the arrival that goes on."""


MakeOrder = Callable[[Random, Resources, Resource], Order]


class InRounds:
    def __init__(self, make: MakeOrder, random: Random, resources: Resources) -> None:
        self._make, self._random, self._resources = make, random, resources

    def begin(self, run: Run, most_actions: int, like: Outcome | None) -> Choices:
        begin_like(run, self._random, like, self._resources.has_randomness)
        return self.choices(run, most_actions, may_crash=like is None or "crash" in like.faults)

    def choices(self, run: Run, most_actions: int, may_crash: bool = True) -> "Rounds":
        return Rounds(run, self._random, self._resources, self._make, most_actions, may_crash)


class Rounds:
    def __init__(
        self,
        run: Run,
        random: Random,
        resources: Resources,
        make: MakeOrder,
        most_actions: int,
        may_crash: bool,
    ) -> None:
        self._run, self._random, self._resources, self._make = run, random, resources, make
        # Releases do not count as actions here: there is one for each use of the resource.
        self._left = most_actions
        self._rounds = random.choice((1, 2, 4, 8))
        if not resources.is_all_in_memory:
            self._rounds = random.randint(1, _MOST_MIXED_ROUNDS)
        self._crashes = may_crash and "crash" in run.definition.faults and random.random() < 0.5
        self._shuffles = random.random() < 0.3
        self._priorities: dict[Identity, float] = {}
        self._is_gate: dict[str, bool] = {}
        # Where the next round begins, if not at random.
        self.first_call: s.call | None = None
        self._actions = self._all_rounds()
        self.aim_at(resources.choose(random) if resources.all else frozenset())

    def aim_at(self, resource: Resource) -> None:
        self._resource, self._gates = resource, _MOST_GATES
        self._order = self._make(self._random, self._resources, resource)
        self._is_gate.clear()

    def next_action(self) -> bool:
        return next(self._actions, False)

    def next_task(self, ready: Sequence[Identity]) -> int:
        if not self._shuffles:
            return 0
        ranks = [self._priorities.setdefault(task, self._random.random()) for task in ready]
        return ranks.index(max(ranks))

    def next_departure(self, arrival: Event) -> s.Trap | None:
        is_gate = self._is_gate.get(arrival.what)
        if is_gate is None:
            is_gate = self._is_gate[arrival.what] = is_a_gate(arrival) and (
                operation_of(arrival, self._run.outcome.words) in self._resource
            )
        if not is_gate or self._gates <= 0:
            return None
        self._gates -= 1
        return s.hold(exact_name(arrival))

    def _all_rounds(self) -> Iterator[bool]:
        random, run = self._random, self._run
        while self._rounds and self._left > 0:
            self._rounds -= 1
            yield from self._calls()
            yield from self._until_quiet()
            if self._resources.all:
                self.aim_at(self._resources.choose(random))
            if (run.clock.was_read or run.clock.next_due() is not None) and random.random() < 0.4:
                yield from self._pause(random.choice(PAUSES))

    def _calls(self) -> Iterator[bool]:
        random, run, first = self._random, self._run, self.first_call
        count = random.choice((1, 2, 2, 2, 3, 3, 4, random.randint(1, max(1, self._left))))
        likeness, self.first_call = random.choice((0, 0.5, 1)), None
        for number in range(min(count + (first is not None and count == 1), self._left)):
            if not (names := run.callable_rules()):
                return
            is_given = first is not None and number == 0
            repeats = first is not None and first.rule in names
            name = (
                first.rule
                if first and repeats and (is_given or random.random() < likeness)
                else random.choice(names)
            )
            kept = {
                key: value
                for key, value in (first.arguments.items() if first else ())
                if isinstance(value, drawn) and (is_given or random.random() < 0.6)
            }
            step = run.call(s.call(name, **kept), fresh=True)
            first, self._left = first or step, self._left - 1
            yield True

    def _until_quiet(self) -> Iterator[bool]:
        random, run = self._random, self._run
        timers, may_stall = _MOST_TIMERS, "stall" in run.definition.faults
        crash_odds = random.choice((0, 0.1, 0.5)) * self._crashes
        stall_odds = random.choice((0, 0.4)) * may_stall
        while True:
            held = run.traps.held()
            busy = [node.name for node in run.world.nodes.values() if node.unfinished()]
            due = run.clock.next_due() if timers and busy else None
            mortal = [name for name in busy if name in run.world.mortal] if crash_odds else []
            if mortal and self._left > 0 and random.random() < crash_odds:
                # What a crash leaves behind, others find only once its leases have run out.
                self._left, self._rounds, crash_odds = self._left - 1, self._rounds + 1, 0
                run.disturb(s.restart(random.choice(mortal)))
                yield True
                yield from self._until_released()
                yield from self._pause(random.choice(LONG_PAUSES))
            elif held and self._left > 1 and run.clock.was_read and random.random() < stall_odds:
                # A lease runs out under its holder, and others come.
                self._left, stall_odds = self._left - 1, 0
                run.advance(random.choice(LONG_PAUSES), after_timers(_MOST_TIMERS))
                yield True
                yield from self._calls()
                continue
            elif due is not None and (not held or (may_stall and random.random() < 0.05)):
                timers -= 1
                run.advance((due - run.clock.elapsed) / SECOND)
            elif held:
                run.release(held[self._order.choose([p.event for p in held if p.event])])
            else:
                return
            yield True

    def _until_released(self) -> Iterator[bool]:
        while held := self._run.traps.held():
            self._run.release(held[self._order.choose([p.event for p in held if p.event])])
            yield True

    def _pause(self, seconds: float) -> Iterator[bool]:
        run, is_long = self._run, after_timers(_MOST_TIMERS)
        if self._left > 0 and not run.traps.holding:
            self._left -= 1
            run.advance(seconds, lambda: is_long() or run.traps.holding > 0)
            yield True
