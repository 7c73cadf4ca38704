"""The search loop: explore until a run fails, then shrink it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from hypothesis.errors import Unsatisfiable

from holdback.engine import determinism
from holdback.engine.coverage import Coverage
from holdback.engine.executor import execute
from holdback.engine.explorer import Explorer
from holdback.engine.machine import Definition
from holdback.engine.outcome import Outcome
from holdback.engine.playback import play
from holdback.engine.shrinker import Shrinker
from holdback.engine.sites import Sites
from holdback.errors import LimitExceeded, Stuck, UsageError

# Passing runs with these numbers, and every hundredth, are run twice.
_CHECKED_RUNS = (1, 2, 10, 30)


@dataclass
class Limits:
    runs: int | None
    seconds: float | None = None
    actions: int = 50


class Searcher:
    def __init__(
        self,
        definition: Definition,
        seed: Any,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.definition = definition
        self.coverage = Coverage.of(definition)
        self._random = Random(seed if isinstance(seed, int) else repr(seed))
        self._sites = Sites()
        self._progress = progress

    def explore(self, actions: int) -> Outcome:
        explorer = Explorer(Random(self._random.getrandbits(64)), self._sites, actions)
        outcome = execute(self.definition, explorer.direct)
        self._sites.learn(outcome)
        return outcome

    def find(
        self, limits: Limits, others: Callable[[], Outcome | None] = lambda: None
    ) -> Outcome | None:
        """The first failing run. ``others`` is asked between runs for one found elsewhere."""
        coverage, rejected = self.coverage, 0
        deadline = None if limits.seconds is None else time.monotonic() + limits.seconds
        while limits.runs is None or coverage.runs < limits.runs:
            outcome = self.explore(limits.actions)
            if outcome.rejected:
                rejected += 1
                if rejected > 1000 + 100 * coverage.runs:
                    raise Unsatisfiable(
                        f"assume() or a filter rejected {rejected} runs of "
                        f"{self.definition.machine.__name__}. Use @precondition or a narrower strategy."
                    )
                continue
            coverage.add(outcome)
            if outcome.error is not None:
                return outcome
            if coverage.runs in _CHECKED_RUNS or coverage.runs % 100 == 0:
                determinism.compare(outcome, play(self.definition, outcome.script(), patient=False))
            self._progress(f"{coverage.runs:,} runs")
            if (found := others()) is not None:
                return found
            if deadline is not None and time.monotonic() > deadline:
                break
        return None

    def shrink(self, failing: Outcome) -> Outcome:
        if not is_worth_replaying(failing):
            return failing
        determinism.compare(failing, play(self.definition, failing.script(), patient=False))
        shrinker = Shrinker(
            self.definition, failing, lambda n: self._progress(f"shrinking, {n} steps")
        )
        return shrinker.shrink()


def is_worth_replaying(failing: Outcome) -> bool:
    """Not if each replay would take seconds, or if the fault is in the test itself."""
    return not isinstance(failing.error, Stuck | LimitExceeded | UsageError)
