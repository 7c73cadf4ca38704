"""One call stops midway, others about the same things pass it, and then more look at the result.

Most races need no more than that one preemption (Lu and others, ASPLOS 2008).
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random

from holdback.core import steps as s
from holdback.core.clock import SECOND
from holdback.core.patterns import exact_name
from holdback.core.ready import Identity
from holdback.core.trace import Event
from holdback.engine.arguments import drawn
from holdback.engine.outcome import Outcome
from holdback.engine.run import Run
from holdback.search.strategies.resources import Resources
from holdback.search.strategy import LONG_PAUSES, Choices, after_timers, begin_like

_MOST_TIMERS = 20
# It takes a third of a run's actions, and at least enough for one whole race.
_SHARE, _LEAST_ACTIONS = 3, 12
# How many calls come before the one that stops.
_WARM_UP: tuple[int, ...] = (0, 1, 1, 2)


class Overtaking:
    def __init__(self, random: Random, resources: Resources) -> None:
        self._random, self._resources = random, resources
        # For each rule: how many places to stop at its recent calls have had.
        self._lengths: dict[str, list[int]] = {}

    def begin(self, run: Run, most_actions: int, like: Outcome | None) -> Choices:
        begin_like(run, self._random, like, self._resources.has_randomness)
        share = min(most_actions, max(_LEAST_ACTIONS, most_actions // _SHARE))
        return _Choices(run, self._random, self._lengths, share)


class _Choices:
    def __init__(self, run: Run, random: Random, lengths: dict[str, list[int]], most: int) -> None:
        self._run, self._random, self._lengths = run, random, lengths
        self._actions = itertools.islice(self._all_actions(), most)
        # By name: how often an argument is as it was last time, and what that was.
        # What several rules take is mostly a key, and the rest mostly values.
        uses = Counter(name for rule in run.definition.rules.values() for name in rule.arguments)
        self._loyalty = {
            name: random.choice((0.5, 1, 1, 1) if count > 1 else (0, 0, 0.9))
            for name, count in uses.items()
        }
        self._stopped, self._crash_odds = "", random.choice((0, 0, 0.9))
        self._crash_odds *= "crash" in run.definition.faults
        self._last: dict[str, drawn] = {}
        self._passed, self._stop_at = 0, -1

    def next_action(self) -> bool:
        return next(self._actions, False)

    def next_task(self, ready: Sequence[Identity]) -> int:
        return 0

    def next_departure(self, arrival: Event) -> s.Trap | None:
        point = arrival.point
        is_a_librarys_signal = point.kind == "sync"
        if (
            not point.regions
            or (point.is_routine and not is_a_librarys_signal)
            or point.phase == "after"
        ):
            return None
        self._passed += 1
        return s.hold(exact_name(arrival)) if self._passed == self._stop_at else None

    def _all_actions(self) -> Iterator[bool]:
        random, run = self._random, self._run
        warm_up = _WARM_UP
        while run.callable_rules():
            self._stopped = random.choice(list(run.definition.rules))
            yield from self._calls(random.choice(warm_up), likeness=0)
            yield from self._calls(1, likeness=1, is_stopped=True)
            busy = [name for name, node in run.world.mortal.items() if node.unfinished()]
            if busy and random.random() < self._crash_odds:
                # What it leaves behind is for later calls to race over.
                run.disturb(s.restart(random.choice(busy)))
                yield True
                yield from self._releases()
                yield self._advance(random.choice(LONG_PAUSES))
                self._crash_odds, warm_up = 0, (0,)
                continue
            warm_up = _WARM_UP
            if run.traps.holding:
                may_stall = "stall" in run.definition.faults and run.clock.was_read
                if may_stall and random.random() < 0.7:
                    yield self._advance(random.choice(LONG_PAUSES))
                yield from self._calls(random.choice((1, 2, 2, 3)), likeness=0.3)
            yield from self._releases()
            yield from self._calls(1, likeness=0.6)

    def _releases(self) -> Iterator[bool]:
        for placed in self._run.traps.held():
            self._run.release(placed)
            yield True

    def _calls(self, count: int, likeness: float, is_stopped: bool = False) -> Iterator[bool]:
        """``likeness`` is the chance that each is of the stopped call's rule."""
        random, run = self._random, self._run
        for _ in range(count):
            if not (names := run.callable_rules()):
                return
            others = [each for each in names if each != self._stopped] or names
            is_alike = self._stopped in names and random.random() < likeness
            name = self._stopped if is_alike else random.choice(others)
            lengths = self._lengths.setdefault(name, [1])
            self._passed = 0
            self._stop_at = random.randint(1, max(lengths)) if is_stopped else -1
            # A crash may as well find it asleep.
            is_left_asleep = is_stopped and self._crash_odds > 0 and random.random() < 0.5
            self._stop_at = -1 if is_left_asleep else self._stop_at
            kept = {
                key: value
                for key, value in self._last.items()
                if random.random() < self._loyalty[key]
            }
            step = run.call(s.call(name, **kept), fresh=True)
            self._last |= {k: v for k, v in step.arguments.items() if isinstance(v, drawn)}
            yield True
            is_busy = not is_left_asleep and any(n.unfinished() for n in run.world.nodes.values())
            if is_busy and not run.traps.holding and (due := run.clock.next_due()) is not None:
                yield self._advance(max(1, (due - run.clock.elapsed) / SECOND))
            if not run.traps.holding:
                lengths[:] = [*lengths[-7:], max(1, self._passed)]
            self._stop_at = -1

    def _advance(self, seconds: float) -> bool:
        self._run.advance(seconds, after_timers(_MOST_TIMERS))
        return True
