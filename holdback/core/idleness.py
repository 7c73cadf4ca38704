"""The one rule for a task that does not block: it is polling if it repeats an earlier state.

Such a task is looked at once in every slice of work, and goes behind the other ready tasks. While
its state is new it runs on, and no time passes. Once the state repeats, it is parked until
something else has happened. Past a long turn, its place in the code alone counts as its state.
"""

from types import FrameType
from typing import Any, Protocol

from holdback.core import frames, progress
from holdback.core.clock import SECOND, Clock

# In steps. The clock's readings are counted apart, because libraries make their own.
SLICE = 480
_GLANCE = 60
# A request takes about as long as this many other steps, and a step as this many readings.
REQUEST_COST = 8
_READINGS_PER_STEP = 4
# A parked task that may be waiting for a time wakes after this share of its wait so far.
_NAP_SHARE, _SHORTEST_NAP = 0.25, 0.0001
# Nanoseconds that a look takes once the clocks drift. No counter makes that jump with them.
_LOOK_TAKES = 7000
# Of one access to memory in a row, this many are points. At four times that, it may be polling.
MOST_ACCESSES = 50


class _Task(Protocol):
    def live_frames(self) -> list[FrameType]: ...
    def give_way(self) -> None: ...
    def spend(self, nanoseconds: int) -> None: ...
    def block(self, what: str, queue: list[Any] | None, timeout: float | None) -> bool: ...


class Idleness:
    """One run's parked tasks."""

    def __init__(self, clock: Clock, long_turn: int) -> None:
        self.clock = clock
        self.long_turn = long_turn
        self.parked: list[Any] = []
        # Raised to give every parked task a long turn, before it is said to spin.
        self.reprieves = 0


class Streak:
    """What a task has done since it last blocked, or changed a store."""

    __slots__ = (
        *("_at_access", "_began", "_drift", "_idleness", "_seen", "_spared", "_work"),
        *("is_timed", "left", "readings"),
    )

    def __init__(self, idleness: Idleness) -> None:
        self._idleness = idleness
        self._at_access: dict[str, object] = {}
        self.reset()

    def reset(self) -> None:
        # The task counts these two, and calls `look` when `left` < 0 or `readings` > SLICE.
        self.left, self.readings = SLICE, 0
        # Since its last new state it has read the clock or asked a store: time may end its wait.
        self.is_timed = False
        # None until the first look, which sets the other fields.
        self._seen: progress.History | None = None

    def look(self, task: _Task) -> None:
        idleness, clock = self._idleness, self._idleness.clock
        if self._seen is None:
            self._seen, self._work, self._spared = progress.History(), 0, 0
            self._began, self._drift = clock.elapsed, 0
        work = SLICE if self.left < 0 else SLICE // _READINGS_PER_STEP
        self.left, self.readings = SLICE, 0
        self._work += work
        task.give_way()
        if self._work < self._spared:
            return
        is_long = self._work > idleness.long_turn
        state = (progress.place if is_long else progress.state)(task.live_frames())
        if state is None:
            return
        is_new = self._seen.add(state, clock.drift)
        if clock.drift != self._drift:
            clock.drift += _LOOK_TAKES
            task.spend(_LOOK_TAKES)
        self._drift = clock.drift
        if is_new:
            self.is_timed = False
            return
        reprieves = idleness.reprieves
        self.park(task, (clock.elapsed - self._began) / SECOND)
        if idleness.reprieves != reprieves:
            self._spared = self._work + idleness.long_turn
        else:
            self.left, self.readings = _GLANCE - 1, SLICE - _GLANCE + 1

    def look_at_access(self, task: _Task, name: str, count: int, was_any_held: bool) -> None:
        """For a loop with no other point in it, such as a spin lock's."""
        if (
            count < 4 * MOST_ACCESSES
            or self.is_timed
            or (count % 8 if count < 1024 else count % 256)
        ):
            return
        stack = [frame for frame in task.live_frames() if frames.is_program(frame)]
        # Without a hold, only what the watchdog would park: probes must not change a run.
        if stack and (was_any_held or progress.only_reads(stack[-1])):
            state, earlier = progress.state(stack), self._at_access.get(name)
            self._at_access[name] = state
            if state is not None and state == earlier:
                self.park(task)

    def park(self, task: _Task, waited: float | None = None) -> None:
        nap = (
            max(_SHORTEST_NAP, waited * _NAP_SHARE)
            if self.is_timed and waited is not None
            else None
        )
        clock = self._idleness.clock
        began = clock.elapsed
        task.block("something to change, polling", self._idleness.parked, nap)
        task.spend((clock.elapsed - began) * 1000)  # the program believes that it ran
