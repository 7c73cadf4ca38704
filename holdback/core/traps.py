"""Holds and request faults: which point each one catches, and what is held now."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from holdback.core.patterns import pattern
from holdback.core.steps import RequestFault, Trap, hold, land_late, release
from holdback.core.task import Process, Task
from holdback.core.trace import Event

if TYPE_CHECKING:
    from holdback.core.scheduler import Scheduler


@dataclass(eq=False)
class Placed:
    """A trap in a run."""

    step: Trap
    seen: int = 0
    # Once it has caught a point: that point, and its place among all arrivals.
    point: Event | None = None
    arrival: int = -1
    task: Task | None = None
    hits: int = 0
    released: bool = False
    # It matched only after its release, and so changed nothing.
    missed: bool = False
    # Applies a request whose caller is gone.
    land: Callable[[], None] | None = None


class Traps:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.arrivals: list[Event] = []
        self.armed: list[Placed] = []
        self.fired: list[Placed] = []
        # Holds and late requests that no release has named yet, oldest first.
        self.open: list[Placed] = []
        # How many live tasks are held.
        self.holding = 0
        # In a search: asked at each point for a trap to spring there.
        self.improvise: Callable[[Event], Trap | None] | None = None
        self._repeats: dict[Task, Placed] = {}
        # Arrivals that a repeated fault took, which no other fault counts.
        self.repeated: set[int] = set()

    def arm(self, step: Trap) -> Placed:
        placed = Placed(step)
        self.armed.append(placed)
        if isinstance(step, hold | land_late):
            self.open.append(placed)
        return placed

    def arrive(self, task: Task, point: Event) -> bool:
        """Sets the task's fault, if one applies here, and says whether to hold it."""
        self.arrivals.append(point)
        if self._repeats and point.faults:
            self._repeat(task, point)
        if self.improvise is not None and task.fault is None:
            step = self.improvise(point)
            if step is not None:
                self.arm(step)
        if not self.armed:
            return False
        held = caught_by_hold = False
        for placed in self.armed[:]:
            step = placed.step
            if isinstance(step, RequestFault):
                if task.fault is not None or step.variety not in point.faults:
                    continue
            elif caught_by_hold:
                continue
            if not pattern(step.target).matches(point):
                continue
            placed.seen += 1
            if placed.seen < step.nth:
                continue
            self.armed.remove(placed)
            self.fired.append(placed)
            placed.point, placed.task, placed.hits = point, task, 1
            placed.missed = placed.released and isinstance(step, hold)
            placed.arrival = len(self.arrivals) - 1
            if isinstance(step, RequestFault):
                task.fault = step
                if step.times > 1:
                    self._repeats[task] = placed
            else:
                # A hold that a fix delayed past its release has matched, and stops nothing.
                caught_by_hold, held = True, not placed.released
        self.holding += held
        return held

    def _repeat(self, task: Task, point: Event) -> None:
        placed = self._repeats.pop(task, None)
        if placed is not None and placed.point is not None and placed.point.what == point.what:
            assert isinstance(placed.step, RequestFault)
            task.fault = placed.step
            placed.hits += 1
            self.repeated.add(len(self.arrivals) - 1)
            if placed.hits < placed.step.times:
                self._repeats[task] = placed

    def detach(self, task: Task, land: Callable[[], None]) -> None:
        """Keeps the request that ``land_late`` just caught, until its release."""
        placed = next(p for p in reversed(self.fired) if p.task is task and p.step is task.fault)
        earlier = placed.land
        if placed.released:
            placed.missed = True
            land()
        elif earlier is None:
            placed.land = land
        else:

            def land_both() -> None:
                earlier()
                land()

            placed.land = land_both

    def named_by(self, step: release) -> Placed | None:
        if step.tag is not None:
            return next((placed for placed in self.open if placed.step.tag == step.tag), None)
        named = [placed for placed in self.open if placed.step.target == step.target] or [
            placed
            for placed in self.open
            if placed.point is not None and pattern(step.target).matches(placed.point)
        ]
        return named[step.nth - 1] if len(named) >= step.nth else None

    def release(self, placed: Placed) -> None:
        self.open.remove(placed)
        placed.released = True
        task = placed.task
        if placed.land is not None:
            placed.land()
        elif task is not None and task.process.alive and isinstance(placed.step, hold):
            self.holding -= 1
            self._scheduler.ready.append(task)

    def process_died(self, process: Process) -> None:
        for placed in self.open:
            task = placed.task
            if task is not None and task.process is process and isinstance(placed.step, hold):
                self.holding -= 1
                # A request that was on its way outlives its sender.
                placed.land = task.data.get(IN_FLIGHT)


IN_FLIGHT = "in flight"
