"""Simulated time, in whole microseconds, and the timers that wait for it.

Work takes time too, but only on the clocks that a program reads: those are ahead of the
scheduler's by a drift. The drift never shrinks, or a sleep would seem to have ended early.
"""

import heapq
import math
from collections.abc import Callable

# 2026-01-01 00:00 UTC. In the past, so a real file time is never taken for a simulated one.
EPOCH = 1_767_225_600
SECOND = 1_000_000
NANOSECONDS = 1_000_000_000
# Just over the gap between two floats that hold a time of day.
FLOAT_STEP = 240


def microseconds(seconds: float) -> int:
    """Rounds up, so that no sleep ends early, but not for the float error in 0.1 * 1e6."""
    return max(1, math.ceil(min(seconds, 1e12) * SECOND - 1e-3)) if seconds > 0 else 0


def _may_be_time_left(seconds: float) -> bool:
    """A difference of two readings lacks the last bits that a random delay has."""
    return math.ldexp(seconds, 43).is_integer() or round(seconds, 6) == seconds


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
        # In nanoseconds.
        self.drift = 0
        self.skews: dict[str, int] = {}
        self.was_read = False
        self.before_moving: list[Callable[[], None]] = []
        self._timers: list[tuple[int, int, Timer]] = []
        self._count = 0

    @property
    def now(self) -> float:
        return self.wall_ns() / NANOSECONDS

    def wall(self, node: str = "") -> int:
        """What the node believes the time to be, in microseconds since 1970."""
        return EPOCH * SECOND + self.elapsed + self.skews.get(node, 0) + self.drift // 1000

    def wall_ns(self, node: str = "") -> int:
        return (EPOCH * SECOND + self.elapsed + self.skews.get(node, 0)) * 1000 + self.drift

    def work(self) -> int:
        """Drifts to the next microsecond, whatever was read since the last, and says how far."""
        taken = 1000 - self.drift % 1000
        self.drift += taken
        return taken

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        timer = Timer(callback)
        self._count += 1
        heapq.heappush(self._timers, (self.elapsed + self._delay(seconds), self._count, timer))
        return timer

    def _delay(self, seconds: float) -> int:
        """Keeps the drift out of ``deadline - now``, where it would reorder timers that tie."""
        delay = microseconds(seconds)
        if not (delay % 1000 and self.drift and seconds > 1e-3 and _may_be_time_left(seconds)):
            return delay
        if seconds * NANOSECONDS - (delay - 1) * 1000 < FLOAT_STEP:
            # Only the error of a float, which the drift makes up for.
            delay -= 1
            self.drift += FLOAT_STEP
        short = min(-delay % 1000, -(self.elapsed + delay) % 1000)
        return delay + short if short <= self.drift // 1000 + 1 else delay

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
