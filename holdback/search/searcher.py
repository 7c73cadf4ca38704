"""The search loop: explore until a run fails, then shrink it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from hypothesis.errors import Unsatisfiable

from holdback.core.steps import Step
from holdback.engine import serial
from holdback.engine.executor import execute
from holdback.engine.history import SERIAL
from holdback.engine.machine import Definition
from holdback.engine.outcome import Outcome
from holdback.engine.playback import Playback, play
from holdback.engine.run import Run
from holdback.errors import Escape, LimitExceeded, NeverFinishes, Stuck, UsageError
from holdback.process import hashes
from holdback.process.accesses.current import accesses
from holdback.process.memory.current import memory
from holdback.search import determinism, strategy
from holdback.search.coverage import Coverage
from holdback.search.shrinker import Shrinker
from holdback.search.strategies import rotation

# Passing runs with these numbers, and every hundredth, are run twice.
_CHECKED_RUNS = (1, 2, 10, 30)
# After so many, one run in eight at most is traced: some programs make new code for ever.
_FIRST_TRACED_RUNS = 16
_SECOND_OPINIONS, _NEARBY_RUNS = 3, 60


@dataclass
class Limits:
    runs: int | None
    seconds: float | None = None
    actions: int = 50

    def start(self) -> Callable[[int], bool]:
        """Starts the clock. The result says whether the budget is spent after so many runs."""
        most = math.inf if self.runs is None else self.runs
        deadline = time.monotonic() + (math.inf if self.seconds is None else self.seconds)
        return lambda runs: runs >= most or (runs > 0 and time.monotonic() > deadline)


class Searcher:
    def __init__(
        self,
        definition: Definition,
        seed: Any,
        progress: Callable[[str], None] = lambda _: None,
        strategies: strategy.MakeRotation = rotation,
    ) -> None:
        self.definition, self._thorough = definition.but(is_hasty=True), definition
        self.seed = seed
        self.coverage = Coverage.of(definition)
        self._random = Random(seed if isinstance(seed, int) else repr(seed))
        self._turns, self._learners = strategies(definition, self._random)
        # Whether the last run was traced, and whether it showed more than was known.
        self._was_traced = self._has_learned = False
        self._traced_runs = 0
        # A failure that a replay has given again.
        self._repeated: Outcome | None = None
        self._progress = progress

    @property
    def origin(self) -> str:
        return f"Found in run {self.coverage.runs:,} of seed {self.seed}"

    def explore(self, actions: int, like: Outcome | None = None) -> Outcome:
        turn, begun = next(self._turns), list[Outcome]()

        def direct(run: Run) -> None:
            # Whether a run is made again depends on what the interpreter did before the search.
            if begun:
                Playback(begun[0].script(), patient=False, brief=False).direct(run)
            else:
                begun.append(run.outcome)
                strategy.direct(turn, self._random, actions, like, run)

        definition = self.definition if like is None else for_replaying(self.definition, like)
        runs, lessons = self.coverage.runs, accesses.lessons
        is_due = runs < 3 or runs in (7, 19) or runs % 64 == 43
        is_owed = self._has_learned and self._traced_runs < _FIRST_TRACED_RUNS + runs // 8
        self._was_traced = not like and (is_due or is_owed)
        self._traced_runs += self._was_traced
        outcome = execute(
            definition, direct, False, not like and is_thorough(runs), self._was_traced
        )
        if self._was_traced:
            self._has_learned = accesses.lessons != lessons
        if (
            self._was_traced
            and outcome.error
            and not isinstance(outcome.error, Escape | UsageError)
        ):
            error, outcome = outcome.error, self._untraced(outcome)
            if outcome.error is None:
                self.coverage.cut_short.add(type(error).__name__)
        for each in self._learners:
            each.learn(outcome)
        return outcome

    def _untraced(self, traced: Outcome) -> Outcome:
        """Tracing is slow, and delays some finalisers, so no verdict rests on it."""
        self._was_traced = False
        return play(self.definition, traced.script(), patient=False)

    def _check_repeats(self, passing: Outcome) -> None:
        __tracebackhide__ = True
        again = play(self.definition, passing.script(), patient=False)
        if not determinism.are_equal(passing, again):
            if hashes.number_objects():
                passing, again = (self._untraced(passing) for _ in range(2))
            elif self._was_traced:
                passing = self._untraced(passing)
        determinism.compare(self.definition, passing, again)

    def _settled(self, failing: Outcome) -> Outcome | None:
        """The run to go on with; None if it failed only because processes shared memory."""
        if not is_worth_replaying(failing):
            return failing
        lessons, definition = memory.lessons, for_replaying(self.definition, failing)
        again = play(definition, failing.script(), patient=False, thorough=True)
        if determinism.are_equal(failing, again):
            self._repeated = failing
            return failing
        if memory.lessons != lessons:
            return None
        if isinstance(failing.error, Escape) or not hashes.number_objects():
            return failing
        # If the order of a set was all that differed, the same steps now fail always or never.
        first, second = (self._untraced(failing) for _ in range(2))
        return first if first.error and determinism.are_equal(first, second) else failing

    def find(self, limits: Limits, between_runs: Callable[[], object] = bool) -> Outcome | None:
        """The first failing run."""
        __tracebackhide__ = True
        coverage, rejected, is_spent = self.coverage, 0, limits.start()
        is_serial = self.definition.reference == SERIAL
        actions = min(limits.actions, serial.MOST_ACTIONS) if is_serial else limits.actions
        undecided: list[list[Step]] = []
        while not is_spent(coverage.runs):
            outcome = self.explore(actions)
            undecided += [outcome.script()] if outcome.is_undecided else []
            if outcome.rejected:
                rejected += 1
                if rejected > 1000 + 100 * coverage.runs:
                    raise Unsatisfiable(
                        f"assume() or a filter rejected {rejected} runs of this machine. "
                        "Use @precondition, or a narrower strategy."
                    )
                continue
            if outcome.error is not None:
                if (settled := self._settled(outcome)) is None:
                    continue
                outcome = settled
            coverage.add(outcome)
            if outcome.error is not None:
                return outcome
            if coverage.runs in _CHECKED_RUNS or coverage.runs % 100 == 0:
                self._check_repeats(outcome)
            self._progress(f"{coverage.runs:,} runs")
            between_runs()
        # Left until now, since a shorter run often shows the same bug at far less cost.
        for steps in sorted(undecided, key=len):
            if (outcome := play(self._thorough, steps, patient=False)).error is not None:
                self.definition = self._thorough
                return outcome
        return None

    def shrink(self, failing: Outcome) -> Outcome:
        __tracebackhide__ = True
        if not is_worth_replaying(failing):
            return failing
        replaying = for_replaying(self.definition, failing)
        if failing is not self._repeated:
            again = play(replaying, failing.script(), patient=False)
            determinism.compare(replaying, failing, again)
        best = self._shrunk(failing)
        # Deleting steps cannot turn one way to a failure into another, but a short search can.
        for _ in range(_SECOND_OPINIONS):
            if best.best.faults.total() < 2 and best.is_small:
                break
            other = self._nearby(best)
            if other is None:
                break
            best = min(best, self._shrunk(other), key=lambda shrinker: shrinker.rank)
        smallest = best.finish()
        if is_an_artefact(replaying, smallest):
            return failing
        if replaying is not self.definition and smallest.script() != failing.script():
            # Without overtime, a call that is only long looks like the hang.
            confirmed = play(self.definition, smallest.script(), patient=False)
            return smallest if best.is_same_failure(confirmed) else failing
        return smallest

    def _shrunk(self, failing: Outcome) -> Shrinker:
        shrinker = Shrinker(
            for_replaying(self.definition, failing),
            failing,
            lambda n: self._progress(f"shrinking, {n} steps"),
        )
        shrinker.shrink()
        return shrinker

    def _nearby(self, best: Shrinker) -> Outcome | None:
        for _ in range(max(_NEARBY_RUNS, min(2 * self.coverage.runs, 10 * _NEARBY_RUNS))):
            outcome = self.explore(len(best.steps) + 4, best.best)
            if best.is_same_failure(outcome):
                return outcome
        return None


def is_thorough(runs: int) -> bool:
    """Whether the run after so many compares all memory at each switch, which is slow."""
    return runs.bit_count() <= 1 or runs % 64 == 0


def is_an_artefact(definition: Definition, failing: Outcome) -> bool:
    """Whether it failed only because its processes shared memory that they should not."""
    if not is_worth_replaying(failing):
        return False
    lessons, steps = memory.lessons, failing.script()
    again = play(for_replaying(definition, failing), steps, patient=False, thorough=True)
    return memory.lessons != lessons and not determinism.are_equal(failing, again)


def for_replaying(definition: Definition, failing: Outcome) -> Definition:
    """A hang's trace ends where its overtime began, so a replay need go no further."""
    return (
        definition.but(has_overtime=False)
        if isinstance(failing.error, NeverFinishes)
        else definition
    )


def is_worth_replaying(failing: Outcome) -> bool:
    """Not if each replay would take seconds, or if the fault is in the test itself."""
    return not isinstance(failing.error, Stuck | LimitExceeded | UsageError)
