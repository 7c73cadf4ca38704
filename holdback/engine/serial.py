"""``reference = "serial"``: the program's own calls, run one at a time, say what is allowed.

Each order that is tried is a run of its own. Orders that got furthest are varied first.
"""

import heapq
import itertools
from collections.abc import Callable
from typing import cast

from holdback.core import steps as s
from holdback.core.clock import SECOND
from holdback.engine.history import Operation, Undecided, may_come_next, violation
from holdback.engine.outcome import Outcome
from holdback.engine.run import Run

# A search's runs are kept short, since the orders of a long one are too many.
MOST_ACTIONS = 20
# That a call may wait for, before it is taken to wait for another call.
_MOST_TIMERS = 1000
_Moments = dict[Operation, tuple[int, int]]
Execute = Callable[[Callable[[Run], None]], Outcome]


def check(outcome: Outcome, execute: Execute, budget: int) -> None:
    """Raises if no order gives the same results. ``budget`` is how many may be tried."""
    history = [each for each in outcome.history if each.action is not None]
    if not any(each.is_known for each in history):
        return
    numbers, moments = itertools.count(), _moments(outcome, history)
    queue: list[tuple[int, int, int, list[Operation]]] = [(0, 0, 0, [])]
    trials: list[_Trial] = []
    while queue:
        if len(trials) == budget:
            raise Undecided
        _, changes, _, start = heapq.heappop(queue)
        trials.append(trial := _Trial(outcome, history, moments, start))
        if (error := execute(trial.direct).error) is not None:
            trial.instead = f"it raises {type(error).__name__}"
        elif trial.is_complete:
            return
        for place in range(len(start), len(trial.order)):
            before = trial.order[:place]
            for other in may_come_next([e for e in _may_have_run(history) if e not in before]):
                if other is not trial.order[place]:
                    entry = (-trial.explained, changes + 1, -next(numbers), [*before, other])
                    heapq.heappush(queue, entry)
    best = max(trials, key=lambda each: (each.explained, -len(each.order)))
    works = [each for each in best.order[:-1] if each.label]
    error = violation(works, dict.fromkeys(best.order[-1:], best.instead), "after those")
    error.add_note("If results hold times or random ids, leave those out of what the calls return.")
    raise error


def _moments(outcome: Outcome, history: list[Operation]) -> _Moments:
    """When each call seems to have taken effect: at its last write, or else at its first read."""
    writes: dict[int | None, tuple[int, int]] = {}
    reads: dict[int | None, tuple[int, int]] = {}
    ends: dict[int | None, tuple[int, int]] = {}
    for index, event in enumerate(outcome.trace):
        point, moment = event.point, (event.time, index)
        ends[event.lane] = moment
        if point.store and event.kind != "held" and event.fate not in ("failed", "delayed"):
            reads.setdefault(event.lane, moment)
            if point.writes:
                writes[event.lane] = moment
    known = ends | reads | writes
    moments = {each: writes[each.lane] for each in history if each.lane in writes}
    for each in history:
        if each.is_known:
            moments[each] = known[each.lane] if each.label else (cast(int, each.value), -1)
    return moments


def _may_have_run(history: list[Operation]) -> list[Operation]:
    return [each for each in history if each.is_known or each.lane is not None]


class _Trial:
    """Rules run in their own order, each when the first of its calls, or a later one, is due."""

    def __init__(
        self, given: Outcome, history: list[Operation], moments: _Moments, start: list[Operation]
    ) -> None:
        self._given, self._history, self._start = given, history, start
        self._moments = moments
        self.order: list[Operation] = []
        self.instead, self.is_complete = "", False

    @property
    def explained(self) -> int:
        return sum(each.is_known for each in self.order[:-1])

    def _likeliest(self, pending: list[Operation]) -> Operation:
        """An unknown call only if it wrote, and has not been passed over."""
        moments = self._moments
        latest = max((moments[each] for each in self.order if each in moments), default=(-1, -1))
        likely = (
            each
            for each in may_come_next(pending)
            if each.is_known or (each in moments and moments[each] > latest)
        )
        return min(likely, key=moments.__getitem__)

    def direct(self, run: Run) -> None:
        self.order, pending = [], _may_have_run(self._history)
        calls = [each for each in self._history if each.label]
        run.scheduler.invariants, run.ledger.deferred, taken = None, [], 0
        deferred = run.ledger.deferred
        while any(each.is_known for each in pending):
            given = self._start[len(self.order) :]
            wanted = given[0] if given else self._likeliest(pending)
            self.order.append(wanted)
            pending.remove(wanted)
            assert wanted.action is not None
            for action in self._given.actions[taken : wanted.action + 1]:
                _take(run, action.step)
            taken = max(taken, wanted.action + 1)
            if not wanted.label:
                assert isinstance(wanted.value, int)
                run.advance(max(0, wanted.value - run.clock.elapsed) / SECOND)
                continue
            place = calls.index(wanted)
            if place >= len(deferred) or deferred[place][0].label != wanted.label:
                self.instead = "its rule does not make that call"
                return
            made, deliver = deferred[place]
            _finish(run, made, deliver)
            if wanted.is_known and not (made.is_known and made.value == wanted.value):
                self.instead = f"it gives {made.text}" if made.is_known else "it does not return"
                return
        self.is_complete = True


def _take(run: Run, step: s.Step) -> None:
    if isinstance(step, s.call):
        run.boot()
        run.call(step)
    elif isinstance(step, s.reseed | s.skew):
        run.disturb(step)


def _finish(run: Run, operation: Operation, deliver: Callable[[], None]) -> None:
    deliver()
    run.settle()
    for _ in range(_MOST_TIMERS):
        if operation.over < float("inf") or (due := run.clock.next_due()) is None:
            return
        run.clock.move_to(due)
        run.settle()
