"""Simulated time, in whole microseconds, and the timers that wait for it."""

import heapq
import math
from collections.abc import Callable

# 2026-01-01 00:00 UTC. In the past, so a real file time is never taken for a simulated one.
EPOCH = 1_767_225_600
SECOND = 1_000_000


def microseconds(seconds: float) -> int:
    """Rounds up, so that no sleep ends early, but not for the float error in 0.1 * 1e6."""
    return max(1, math.ceil(min(seconds, 1e12) * SECOND - 1e-3)) if seconds > 0 else 0


class Timer:
    __slots__ = ("callback",)

    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback: Callable[[], object] | None = callback

    def cancel(self) -> None:
        self.callback = None


class Clock:
    def __init__(self) -> None:
        # Never goes back, and never passes a timer that has not fired.
        self.elapsed = 0
        self.skews: dict[str, int] = {}
        self.was_read = False
        self.before_moving: list[Callable[[], None]] = []
        self._timers: list[tuple[int, int, Timer]] = []
        self._count = 0

    @property
    def now(self) -> float:
        return EPOCH + self.elapsed / SECOND

    def wall(self, node: str = "") -> int:
        """What the node believes the time to be, in microseconds since 1970."""
        return EPOCH * SECOND + self.elapsed + self.skews.get(node, 0)

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        timer = Timer(callback)
        self._count += 1
        heapq.heappush(self._timers, (self.elapsed + microseconds(seconds), self._count, timer))
        return timer

    def next_due(self) -> int | None:
        timers = self._timers
        while timers and timers[0][2].callback is None:
            heapq.heappop(timers)
        return timers[0][0] if timers else None

    def pending(self) -> list[int]:
        return sorted({due for due, _, timer in self._timers if timer.callback is not None})

    def move_to(self, instant: int) -> None:
        """Fires what is due then. The caller passes no timer by."""
        if instant > self.elapsed:
            for callback in self.before_moving:
                callback()
            self.elapsed = instant
        timers = self._timers
        while timers and timers[0][0] <= instant:
            due = heapq.heappop(timers)[2].callback
            if due is not None:
                due()
