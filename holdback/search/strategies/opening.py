"""Another strategy opens the run, and aimed departures take the actions that it leaves.

A budget counts runs, so none is spent on a single kind of bug.
"""

import math
from collections.abc import Sequence

from holdback.core import steps as s
from holdback.core.ready import Identity
from holdback.core.trace import Event
from holdback.engine.outcome import Outcome
from holdback.engine.run import Run
from holdback.search.strategies.aimed_departures import AimedDepartures
from holdback.search.strategy import Choices, Strategy

# Of a run's actions: with those of the opening, it is then about as long as any other.
_SHARE = 0.7


class Opening:
    def __init__(self, first: Strategy, aimed: AimedDepartures) -> None:
        self._first, self._aimed = first, aimed

    def begin(self, run: Run, most_actions: int, like: Outcome | None) -> Choices:
        first = self._first.begin(run, most_actions, like)
        return first if like else _Choices(run, first, self._aimed, most_actions)


class _Choices:
    def __init__(self, run: Run, first: Choices, aimed: AimedDepartures, most: int) -> None:
        self._run, self._aimed, self._most = run, aimed, most
        self._first = self._now = first

    def next_action(self) -> bool:
        if self._now is self._first:
            if self._first.next_action():
                return True
            run = self._run
            for placed in run.traps.held():
                run.release(placed)
            taken = sum(not isinstance(each.step, s.release) for each in run.outcome.actions)
            self._now = self._aimed.choices(run, max(0, math.ceil(self._most * _SHARE) - taken))
        return self._now.next_action()

    def next_task(self, ready: Sequence[Identity]) -> int:
        return self._now.next_task(ready)

    def next_departure(self, arrival: Event) -> s.Trap | None:
        return self._now.next_departure(arrival)
