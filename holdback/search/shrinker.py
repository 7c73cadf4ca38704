"""Shrinks a failing run by editing its named steps: fewest faults first, then fewest steps."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

from holdback.core import steps as s
from holdback.core.patterns import pattern
from holdback.core.steps import Steps
from holdback.core.trace import contested
from holdback.engine.arguments import drawn, draws, ref
from holdback.engine.machine import Definition
from holdback.engine.outcome import Outcome
from holdback.engine.playback import play
from holdback.search.choices import simpler_choices, size_of
from holdback.search.excerpts import excerpts
from holdback.search.pruning import Pruner
from holdback.search.schedules import Schedule, with_fewer_holds, with_tasks_first

_MOST_SECONDS = 300
# Counted in points, so that a seed shrinks the same way on a slow machine and a fast one.
_MOST_WORK = 3_000_000
_FALLBACKS = 8
_PAIRS_UP_TO = 16
# An example of this many steps, releases aside, is not worth the costlier attempts.
_SMALL = 4
_MOST_PLACES = 24
_ROUND_TIMES = (0.1, 1, 2, 5, 10, 20, 30, 60, 120, 180, 300, 600, 1200, 1800, 3600)


def _drawn_values(step: s.Step) -> Iterator[drawn]:
    if isinstance(step, s.call):
        for argument in step.arguments.values():
            for value in argument.values if isinstance(argument, draws) else [argument]:
                if isinstance(value, drawn):
                    yield value


def _references(step: s.Step) -> list[tuple[str, ref]]:
    return [(k, v) for k, v in getattr(step, "arguments", {}).items() if isinstance(v, ref)]


def _rank(outcome: Outcome, steps: Steps) -> tuple[Any, ...]:
    values = [value for step in steps for value in _drawn_values(step)]
    pauses = [step.seconds for step in steps if isinstance(step, s.advance)]
    return (
        outcome.faults.total(),
        sum(not isinstance(step, s.release) for step in steps),
        # A request's name outlives more edits than the name of a lock or a queue beside it.
        sum(not placed.event.point.faults for placed in outcome.fired if placed.event),
        len(steps),
        sum(step.nth + getattr(step, "times", 0) for step in steps if isinstance(step, s.Trap)),
        sum(value.index for step in steps for _, value in _references(step)),
        sum(len(value.choices) for value in values),
        len({value.choices for value in values}),
        sorted((size_of(choice) for value in values for choice in value.choices), reverse=True),
        sum(pause not in _ROUND_TIMES for pause in pauses),
        sum(pauses),
    )


class Shrinker:
    def __init__(
        self, definition: Definition, failing: Outcome, tick: Callable[[int], None]
    ) -> None:
        self._definition = definition
        self._signature = failing.signature()
        self._tick = tick
        self.best = failing
        # The first run and the latest best ones, to fall back on.
        self._accepted = [failing]
        self.steps = failing.script()
        self.rank = _rank(failing, self.steps)
        self._tried: set[str] = set()
        self._rebuilt: set[str] = set()
        self._work = 0
        self._deadline = time.monotonic() + _MOST_SECONDS

    @property
    def is_small(self) -> bool:
        return sum(not isinstance(step, s.release) for step in self.steps) <= _SMALL

    @property
    def _is_spent(self) -> bool:
        return self._work > _MOST_WORK or time.monotonic() > self._deadline

    def _play(self, steps: Steps, watch: Any = contextlib.nullcontext) -> Outcome:
        return play(self._definition, steps, False, not self.best.waited, watch)

    def _fails(self, steps: Steps, schedule: Schedule | None = None) -> Outcome | None:
        key = repr([(step, step.tag) if isinstance(step, s.release) else step for step in steps])
        key += repr(schedule.tags) if schedule else ""
        if key in self._tried or self._is_spent:
            return None
        self._tried.add(key)
        outcome = self._play(steps, schedule.watch) if schedule else self._play(steps)
        self._work += len(outcome.trace) + 100
        self._tick(len(self.steps))
        return outcome if self.is_same_failure(outcome) else None

    def is_same_failure(self, outcome: Outcome) -> bool:
        allowed = self._definition.allowed_faults
        return outcome.signature() == self._signature and allowed >= outcome.faults.keys()

    def offer(self, outcome: Outcome | None) -> bool:
        if outcome is None or not self.is_same_failure(outcome):
            return False
        if any(placed.missed and isinstance(placed.step, s.land_late) for placed in outcome.fired):
            return False  # released before it fired, which its script would not say
        steps = outcome.script()
        rank = _rank(outcome, steps)
        if rank >= self.rank:
            return False
        self.best, self.steps, self.rank = outcome, steps, rank
        self._accepted[1:] = [*self._accepted[1:][-_FALLBACKS:], outcome]
        return True

    def _attempt(self, steps: Steps) -> bool:
        return self.offer(self._fails(steps))

    def _attempt_schedule(self, schedule: Schedule) -> bool:
        return self.offer(self._fails(schedule.steps, schedule))

    def _holds(self) -> int:
        return sum(isinstance(step, s.hold | s.prefer) for step in self.steps)

    def _first(self, candidates: Callable[[], Iterator[Steps]]) -> bool:
        """Takes improvements from one pass until it has no more."""
        improved = False
        while any(map(self._attempt, candidates())):
            improved = True
        return improved

    def shrink(self) -> Outcome:
        passes = (
            *(self._simpler_faults, self._merged_values, self._moves, self._calls_instead),
            *(self._deleted_and_recounted, self._deleted_pairs, self._one_hold_instead),
        )
        self._first(lambda: excerpts(self.steps, self.best.waited))
        while True:
            if self._holds() > 3:
                with_fewer_holds(lambda: Schedule.of(self.best, self.steps), self._attempt_schedule)
            self._delete()
            if self._holds() > 2 and any(
                map(self._attempt_schedule, with_tasks_first(self.best, self.steps))
            ):
                continue
            if any(self._first(each) for each in passes):
                continue
            if not (self._first(self._simpler_values) | self._first(self._shorter_pauses)):
                break
        return self.best

    def _delete(self) -> None:
        """From the front, since that makes every later attempt a shorter run."""
        for unwanted in (
            s.prefer,
            s.RequestFault,
            (s.crash, s.restart, s.outage, s.partition, s.heal, s.skew),
            s.advance,
        ):
            self._attempt([step for step in self.steps if not isinstance(step, unwanted)])
        size = max(1, len(self.steps) // 2)
        while True:
            start, improved = 0, False
            # Without its last steps, a run that failed in them would be one that has passed.
            while start < len(self.steps) - (0 if self.best.waited or size == 1 else size):
                if self._attempt(self.steps[:start] + self.steps[start + size :]):
                    improved = True
                else:
                    start += size
            if size == 1 and not improved:
                return
            size = max(1, min(size, len(self.steps)) // 2)

    def _with(self, index: int, *replacement: s.Step) -> Steps:
        return [*self.steps[:index], *replacement, *self.steps[index + 1 :]]

    def _deleted_and_recounted(self) -> Iterator[Steps]:
        """Without a call, the tasks and points that came after its own have lower numbers."""
        steps = self.steps
        counting = [i for i, each in enumerate(steps) if getattr(each, "nth", 1) > 1]
        for index in (i for i, step in enumerate(steps) if isinstance(step, s.call)):
            for kind in (s.prefer, s.Step):
                if lowered := [i for i in counting if isinstance(steps[i], kind)]:
                    yield [
                        _one_sooner(each) if i in lowered else each
                        for i, each in enumerate(steps)
                        if i != index
                    ]

    def _deleted_pairs(self) -> Iterator[Steps]:
        steps = self.steps
        if len(steps) <= _PAIRS_UP_TO:
            removable = [i for i, step in enumerate(steps) if not isinstance(step, s.release)]
            for pair in itertools.combinations(removable, 2):
                yield [step for index, step in enumerate(steps) if index not in pair]

    def _simpler_faults(self) -> Iterator[Steps]:
        steps = self.steps
        for index, step in enumerate(steps):
            if isinstance(step, s.RequestFault):
                yield from self._as_hold(index, step)
                if step.times > 1:
                    yield self._with(index, dataclasses.replace(step, times=1))
            if isinstance(step, s.Trap) and step.nth > 1:
                yield self._with(index, dataclasses.replace(step, nth=1))
            if isinstance(step, s.restart) and step.disk_loss:
                yield self._with(index, s.restart(step.node))
            if isinstance(step, s.crash):
                later = [i for i, e in enumerate(steps) if i > index and isinstance(e, s.restart)]
                for other in later[:2]:
                    yield [
                        steps[other] if i == index else e for i, e in enumerate(steps) if i != other
                    ]
            if isinstance(step, s.advance):
                for other in range(index + 1, len(steps)):
                    if isinstance(second := steps[other], s.advance):
                        both = s.advance(step.seconds + second.seconds)
                        for keep, drop in ((index, other), (other, index)):
                            yield [
                                both if i == keep else e for i, e in enumerate(steps) if i != drop
                            ]
                        break

    def _as_hold(self, index: int, step: s.RequestFault) -> Iterator[Steps]:
        """Much of what a fault shows is only a delay, which a hold explains better."""
        for target in (step.target, pattern(step.target).at_its_reply):
            held = self._with(index, s.hold(target, nth=step.nth, tag=step.tag))
            yield held
            yield [each for each in held if not isinstance(each, s.advance)]
            for place in range(index + 1, len(held)):
                if isinstance(held[place], s.advance):
                    yield [*held[:place], s.release(target, tag=step.tag), *held[place + 1 :]]

    def _moves(self) -> Iterator[Steps]:
        """Sets a trap earlier, so that the one which only led up to it can go."""
        steps = self.steps
        if len(steps) > _PAIRS_UP_TO:
            return
        traps = [index for index, step in enumerate(steps) if isinstance(step, s.Trap)]
        for gone, moved in itertools.combinations(traps, 2):
            rest = [step for index, step in enumerate(steps) if index not in (gone, moved)]
            yield [*rest[:gone], steps[moved], *rest[gone:]]
        for index, step in enumerate(steps):
            if isinstance(step, s.advance) and traps and traps[0] < index:
                # Ahead of a hold, the pause is no longer a stall.
                yield [*steps[: traps[0]], step, *steps[traps[0] : index], *steps[index + 1 :]]

    def _calls_instead(self) -> Iterator[Steps]:
        """What time, a fault or two calls bring about, some rule often does directly."""
        steps = self.steps
        calls = [index for index, step in enumerate(steps) if isinstance(step, s.call)]
        if len(steps) > _PAIRS_UP_TO or not (self.best.faults or not self.is_small):
            return
        for index, step in enumerate(steps):
            if isinstance(step, s.advance | s.crash | s.restart) and self.best.faults:
                yield from (self._with(index, other) for other in self._other_calls(index))
        for index, gone in itertools.permutations(calls, 2) if 3 < len(calls) < 6 else ():
            for other in self._other_calls(index):
                yield [step for i, step in enumerate(self._with(index, other)) if i != gone]

    def _other_calls(self, index: int) -> Iterator[s.call]:
        """A call of each rule, with the values of the calls nearest to that place."""
        by_distance = sorted(enumerate(self.steps), key=lambda pair: -abs(pair[0] - index))
        known = {k: v for _, step in by_distance for k, v in getattr(step, "arguments", {}).items()}
        for name, rule in self._definition.rules.items():
            arguments = {each: known.get(each, drawn()) for each in rule.arguments}
            if all(isinstance(value, drawn) for value in arguments.values()):
                yield s.call(name).but(arguments, -1 - len(self._tried))

    def _one_hold_instead(self) -> Iterator[Steps]:
        """Starts again from the calls alone, and tries a single hold wherever tasks meet."""
        departures = [step for step in self.steps if not isinstance(step, s.call | s.release)]
        at_requests = all(placed.event and placed.event.point.faults for placed in self.best.fired)
        # Then only a hold at a request would be better.
        is_single = len(departures) < 2 and not self.best.faults
        if is_single and (at_requests or not any(each.point.faults for each in self.best.arrivals)):
            return
        for kept in (s.call, (s.call, s.advance), (s.call, s.advance, s.crash, s.restart)):
            base: Steps = [step for step in self.steps if isinstance(step, kept)]
            if repr(base) in self._rebuilt or len(base) > _PAIRS_UP_TO or base == self.steps:
                continue
            self._rebuilt.add(repr(base))
            plain = self._play(base)
            places = [i for i in contested(plain.arrivals) if i < plain.end]
            places = [i for i in places if plain.arrivals[i].point.faults or not is_single]
            places.sort(
                key=lambda i: (
                    plain.arrivals[i].point.is_routine,
                    not plain.arrivals[i].point.faults,
                    not plain.arrivals[i].point.writes,
                )
            )
            for arrival in places[:_MOST_PLACES]:
                yield plain.script_with(s.hold("*: *"), arrival)

    def _replacing(self, old: drawn, new: drawn, only: int | None = None) -> Steps:
        def swap(argument: Any) -> Any:
            if isinstance(argument, draws):
                return draws(*map(swap, argument.values))
            same = isinstance(argument, drawn) and (argument, argument.text) == (old, old.text)
            return new if same else argument

        return [
            step.but({name: swap(value) for name, value in step.arguments.items()}, step.tag)
            if isinstance(step, s.call) and only in (None, index)
            else _loosened(step)
            for index, step in enumerate(self.steps)
        ]

    def _merged_values(self) -> Iterator[Steps]:
        by_name: dict[str, dict[drawn, None]] = {}
        for step in self.steps:
            if isinstance(step, s.call):
                for name, value in step.arguments.items():
                    if isinstance(value, drawn):
                        by_name.setdefault(name, {})[value] = None
        for index, step in enumerate(self.steps):
            for name, value in _references(step):
                assert isinstance(step, s.call)
                for earlier in range(min(value.index, 8)):
                    arguments = step.arguments | {name: ref(value.bundle, earlier)}
                    yield self._with(index, step.but(arguments, step.tag))
        for values in by_name.values():
            for old, new in itertools.islice(itertools.permutations(values, 2), 12):
                yield self._replacing(old, new)

    def _simpler_values(self) -> Iterator[Steps]:
        values = {(v, v.text): v for step in self.steps for v in _drawn_values(step)}
        for value in values.values():
            for choices in simpler_choices(value):
                yield self._replacing(value, drawn(*choices))

    def _shorter_pauses(self) -> Iterator[Steps]:
        for index, step in enumerate(self.steps):
            if isinstance(step, s.advance):
                lower = [each for each in _ROUND_TIMES if each < step.seconds]
                higher = [each for each in _ROUND_TIMES if each >= step.seconds]
                for seconds in [
                    *lower[:2],
                    *lower[len(lower) // 2 :][:1],
                    *lower[-1:],
                    *higher[:1],
                ]:
                    yield self._with(index, s.advance(seconds))

    def finish(self) -> Outcome:
        """The run to print: its steps replay to this failure, and none of them can be deleted."""
        # A budget of its own, so that it is done even when the other passes were cut short.
        self._work, self._deadline = 0, time.monotonic() + _MOST_SECONDS
        pruner = Pruner(self._fails_as_printed)
        pruned = next(filter(None, map(pruner.prune, reversed(self._accepted))), self.best)
        is_unchanged = len(self._accepted) == 1 and pruned.script() == self.steps
        return self.best if is_unchanged else pruned

    def _fails_as_printed(self, steps: Steps) -> Outcome | None:
        if self._is_spent:
            return None
        outcome = play(self._definition, steps)
        self._work += len(outcome.trace) + 100
        return outcome if self.is_same_failure(outcome) else None


def _one_sooner(step: Any) -> s.Step:
    sooner: s.Step = dataclasses.replace(step, nth=step.nth - 1)
    return sooner


def _loosened(step: s.Step) -> s.Step:
    """Another value may send a call to another node, and the trap should follow it."""
    if isinstance(step, s.Trap) and step.nth == 1:
        return dataclasses.replace(step, target=pattern(step.target).on_any_node)
    return step
