"""Runs an example's calls under every placement of up to so many holds and faults.

Invariants and plain memory can see the order of any two steps, so no two are assumed to
commute. A placement is skipped only if it is certain to run exactly as another does.
"""

import bisect
import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from holdback.core import steps as s
from holdback.core.patterns import exact_name
from holdback.core.trace import Event
from holdback.engine.machine import Definition
from holdback.engine.outcome import Outcome
from holdback.engine.playback import learn_accesses, play
from holdback.engine.run import Run
from holdback.search.coverage import Coverage
from holdback.search.searcher import Limits, is_an_artefact, is_thorough

# The budget, unless one is given.
MOST_ORDERS = 100_000
_ANY = "*: *"
_OUTLASTS_RETRIES = 10


@dataclass(frozen=True)
class _Order:
    steps: list[s.Step]
    # By the arrival that each is for.
    traps: dict[int, s.Trap] = field(default_factory=dict)
    # The next departure comes no earlier than this arrival, or this place among the steps.
    arrival: int = 0
    place: int = 0

    def inserting(self, place: int, step: s.Step) -> "_Order":
        return dataclasses.replace(self, steps=[*self.steps[:place], step, *self.steps[place:]])


@dataclass
class _Seen:
    outcome: Outcome
    nodes: list[str]
    # The arrivals where a trap can be set, and whether no other task could move then.
    alone: dict[int, bool]


class _Stop(Exception):
    pass


class Exhaustive:
    def __init__(
        self,
        definition: Definition,
        limits: Limits,
        progress: Callable[[str], None] = lambda _: None,
        skips: bool = True,
    ) -> None:
        self._definition, self._progress, self._skips = definition, progress, skips
        self._is_spent = limits.start()
        self.orders = self.skipped = 0
        # Every order with up to this many departures has passed.
        self.finished = -1
        self.failing: Outcome | None = None
        self.coverage = Coverage.of(definition)

    def run(self, example: list[s.Step], departures: int) -> None:
        plain = _Order(
            [step for step in example if not isinstance(step, s.Trap | s.release | s.prefer)]
        )
        learn_accesses(self._definition, plain.steps)
        with contextlib.suppress(_Stop):
            # Level by level, so that the first failure is one with the fewest departures.
            for depth in range(departures + 1):
                self._visit(plain, depth)
                self.finished = depth

    def _play(self, order: _Order) -> _Seen:
        alone: dict[int, bool] = {}
        nodes: list[str] = []

        @contextlib.contextmanager
        def watch(run: Run) -> Iterator[None]:
            def next_departure(event: Event) -> s.Trap | None:
                arrival = len(run.traps.arrivals) - 1
                alone[arrival] = not (run.scheduler.ready or run.scheduler.idleness.parked)
                trap = order.traps.get(arrival)
                return trap and dataclasses.replace(trap, target=exact_name(event), tag=arrival)

            alone.clear()
            run.traps.next_departure = next_departure
            yield
            nodes[:] = run.world.mortal

        thorough = is_thorough(self.coverage.runs)
        outcome = play(self._definition, order.steps, watch=watch, thorough=thorough)
        if outcome.error is not None and is_an_artefact(self._definition, outcome):
            return self._play(order)
        return _Seen(outcome, nodes, alone)

    def _visit(self, order: _Order, depth: int) -> Outcome:
        if self._is_spent(self.orders):
            raise _Stop
        seen = self._play(order)
        outcome = seen.outcome
        # A hold across one of the example's pauses is a stall, which may be off.
        stalls = "stall" in outcome.faults and "stall" not in self._definition.faults
        if stalls or outcome.rejected:
            return outcome
        self.orders += depth == 0
        self.coverage.add(outcome)
        self._progress(f"{self.orders:,} orders")
        if outcome.error is not None:
            self.failing = outcome
            raise _Stop
        if depth:
            for arrival in seen.alone:
                if arrival >= order.arrival:
                    self._depart_at(order, seen, arrival, depth - 1)
            for child in self._disturbances(order, seen):
                self._visit(child, depth - 1)
        return outcome

    def _is_skipped(self, is_equivalent: bool, depth: int) -> bool:
        self.skipped += is_equivalent and self._skips and depth == 0
        return is_equivalent and self._skips

    def _depart_at(self, order: _Order, seen: _Seen, arrival: int, depth: int) -> None:
        outcome, faults = seen.outcome, self._definition.faults
        event, soonest = outcome.arrivals[arrival], bisect.bisect_right(outcome.starts, arrival)
        point = event.point
        release = s.release(_ANY, tag=arrival)

        def with_trap(trap: s.Trap) -> _Order:
            return _Order(order.steps, order.traps | {arrival: trap}, arrival + 1, soonest)

        def released(caught: _Order, first: int) -> None:
            for place in range(first, len(caught.steps) + 1):
                self._visit(caught.inserting(place, release), depth)

        # Held and released with nothing in between, a task goes on as if it had not been.
        in_one_go = soonest > 0 and not isinstance(order.steps[soonest - 1], s.advance)
        is_idle = seen.alone[arrival] and in_one_go and not outcome.delayed
        released(with_trap(s.hold(_ANY)), soonest + self._is_skipped(is_idle, depth))
        can_crash = event.node in seen.nodes and point.kind != "memory"  # memory dies with it
        for restart in self._restarts([event.node] * can_crash):
            crashed = with_trap(s.hold(_ANY)).inserting(soonest, restart)
            crashed = dataclasses.replace(crashed, place=soonest + 1)
            self._visit(crashed, depth)
            if "late_effect" in faults and "late_effect" in point.faults:
                if not self._is_skipped(not point.writes, depth):
                    released(crashed, soonest + 1)
        ways = [("error", error) for error in point.errors]
        for fault, error in ways + [(fault, "") for fault in point.faults if fault != "error"]:
            if fault == "late_effect" and fault in faults:
                # Whether and when a read lands makes no difference, once nobody is listening.
                if not self._is_skipped(not point.writes and "lost_reply" in faults, depth):
                    released(with_trap(s.land_late(_ANY)), soonest)
            elif fault in faults:
                trap = s.fail(_ANY, error) if error else s.FAULT_STEPS[fault](_ANY)
                once = self._visit(with_trap(trap), depth)
                is_retried = any(e.what == event.what for e in once.arrivals[arrival + 1 :])
                if not self._is_skipped(not is_retried and not depth, depth):
                    lasting = dataclasses.replace(trap, times=_OUTLASTS_RETRIES)
                    self._visit(with_trap(lasting), depth)

    def _restarts(self, nodes: list[str]) -> list[s.restart]:
        kinds = [kind for kind in ("crash", "disk_loss") if kind in self._definition.faults]
        return [s.restart(node, kind == "disk_loss") for node in nodes for kind in kinds]

    def _disturbances(self, order: _Order, seen: _Seen) -> Iterator[_Order]:
        """Restarts, outages and partitions between two steps."""
        outcome = seen.outcome
        requests, faults = [e for e in outcome.arrivals if e.point.faults], self._definition.faults
        cuts: list[s.Step] = []
        if "outage" in faults and requests:
            cuts += map(s.outage, [None, *seen.nodes * (len(seen.nodes) > 1)])
        if "partition" in faults:
            links = {(e.node, e.point.store) for e in requests}
            pairs = itertools.combinations(seen.nodes, 2)
            cuts += [s.partition(*pair) for pair in pairs if links & {pair, pair[::-1]}]
        for place in range(order.place, len(order.steps) + 1):
            arrival = max(order.arrival, [*outcome.starts, outcome.end][place])
            later = _Order(order.steps, order.traps, arrival, place + 1)
            yield from (later.inserting(place, step) for step in self._restarts(seen.nodes))
            for cut, end in itertools.product(cuts, range(place + 2, len(order.steps) + 2)):
                yield later.inserting(place, cut).inserting(end, s.heal())
