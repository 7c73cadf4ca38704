"""Holds and request faults: which point each one catches, and what is held now."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from holdback.core.patterns import pattern
from holdback.core.steps import RequestFault, Trap, hold, land_late, release
from holdback.core.trace import Event
from holdback.core.view import Process


class Task(Protocol):
    @property
    def process(self) -> Process: ...
    def end_hold(self) -> None: ...


@dataclass(eq=False)
class Placed:
    """A trap in a run. Firing sets ``event``, ``arrival`` and ``task``, all at once."""

    step: Trap
    # Matching points so far.
    seen: int = 0
    event: Event | None = None
    # The event's place among all arrivals.
    arrival: int = -1
    task: Task | None = None
    # How many attempts in a row it has caught.
    hits: int = 0
    released: bool = False
    # It fired only after its release, and so delayed nothing.
    missed: bool = False
    # The effects of requests that are on their way. They land at its release, unless they
    # belong to a held task that is alive, which sends its own.
    in_flight: list[Callable[[], None]] = field(default_factory=list)

    @property
    def is_holding(self) -> bool:
        caught = self.task is not None and self.task.process.alive and not self.released
        return caught and isinstance(self.step, hold)

    @property
    def is_pending(self) -> bool:
        """Whether releasing it would let a task go on, or a request land."""
        return self.task is not None and (self.task.process.alive or bool(self.in_flight))


class Traps:
    def __init__(self) -> None:
        # Every point reached so far, held or not, in order.
        self.arrivals: list[Event] = []
        # Each trap is in exactly one of these two. `fired` is in order of arrival.
        self.armed: list[Placed] = []
        self.fired: list[Placed] = []
        # Holds and late requests, fired or not, that no release has named yet. Oldest first.
        self.open: list[Placed] = []
        # How many of `open` are holding a task.
        self.holding = 0
        # Arrivals that a repeated fault took, which no other fault counts.
        self.repeated: set[int] = set()
        # In a search: asked at each point for a trap to set there.
        self.next_departure: Callable[[Event], Trap | None] | None = None
        # False once nothing can, so that libraries' many accesses need not be arrivals.
        self.may_hold_memory = True
        # The faults that will hit a task's next attempt too, by lane.
        self.repeats: dict[int, Placed] = {}

    def arm(self, step: Trap) -> Placed:
        placed = Placed(step)
        self.armed.append(placed)
        if isinstance(step, hold | land_late):
            self.open.append(placed)
        return placed

    def catch(self, task: Task, event: Event) -> tuple[Placed | None, Placed | None] | None:
        """For the last arrival: the hold that stops the task, and its request's fault, if any."""
        fault = self._repeat(event) if self.repeats and event.point.faults else None
        if self.next_departure is not None and fault is None:
            step = self.next_departure(event)
            if step is not None:
                self.arm(step)
        if not self.armed:
            return (None, fault) if fault else None
        held = None
        for placed in self.armed[:]:
            step = placed.step
            if isinstance(step, RequestFault):
                if fault is None and step.applies_to(event.point) and self._fires(placed, event):
                    fault, placed.task = placed, task
                    if step.times > 1:
                        self.repeats[event.lane] = placed
            elif held is None and self._fires(placed, event):
                # A hold that a fix delayed past its release has matched, and stops nothing.
                held, placed.task, placed.missed = placed, task, placed.released
        if held is None or held.missed:
            return (None, fault) if fault else None
        self.holding += 1
        return held, fault

    def _fires(self, placed: Placed, event: Event) -> bool:
        if not pattern(placed.step.target).matches(event):
            return False
        placed.seen += 1
        if placed.seen < placed.step.nth:
            return False
        self.armed.remove(placed)
        self.fired.append(placed)
        placed.event, placed.arrival, placed.hits = event, len(self.arrivals) - 1, 1
        return True

    def _repeat(self, event: Event) -> Placed | None:
        placed = self.repeats.pop(event.lane, None)
        if placed is None or placed.event is None or placed.event.what != event.what:
            if placed is not None and event.point.is_routine:  # such as connecting again
                self.repeats[event.lane] = placed
            return None
        assert isinstance(placed.step, RequestFault)
        placed.hits += 1
        self.repeated.add(len(self.arrivals) - 1)
        if placed.hits < placed.step.times:
            self.repeats[event.lane] = placed
        return placed

    def held(self) -> list[Placed]:
        return [placed for placed in self.open if placed.is_holding]

    def named_by(self, step: release) -> Placed | None:
        if step.tag is not None:
            return next((placed for placed in self.open if placed.step.tag == step.tag), None)
        named = [placed for placed in self.open if placed.step.target == step.target] or [
            placed
            for placed in self.open
            if placed.event is not None and pattern(step.target).matches(placed.event)
        ]
        return named[step.nth - 1] if len(named) >= step.nth else None

    def release(self, placed: Placed) -> None:
        was_holding, placed.released = placed.is_holding, True
        self.open.remove(placed)
        if was_holding and placed.task is not None:
            self.holding -= 1
            placed.task.end_hold()
        else:
            for land in placed.in_flight:
                land()

    def process_dies(self, process: Process) -> None:
        """Call this while it still counts as alive."""
        self.holding -= sum(
            placed.is_holding and placed.task is not None and placed.task.process is process
            for placed in self.open
        )
