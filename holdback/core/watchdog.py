"""Interrupts code that keeps the real thread, so that a test never hangs."""

import contextlib
import dis
import functools
import signal
import threading
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from holdback.core import frames
from holdback.core.context import active
from holdback.core.scheduler import Scheduler
from holdback.errors import Stuck
from holdback.private import cpython

# Ignored by default, and left alone by pytest-timeout and the profilers.
_SIGNAL = signal.SIGURG
_TICK = 0.02
_READS_ONLY = (
    *("LOAD_", "POP_", "JUMP", "COMPARE_OP", "IS_OP", "CONTAINS_OP", "TO_BOOL", "NOP"),
    *("UNARY_NOT", "BINARY_SUBSCR", "NOT_TAKEN", "EXTENDED_ARG"),
)


@functools.lru_cache(maxsize=256)
def _idle_loops(code: CodeType) -> list[range]:
    """Loops that only read, as ``while not self.done: pass`` does. Any turn is like any other."""
    listing = list(dis.get_instructions(code))
    loops = [range(i.argval, i.offset + 1) for i in listing if "BACKWARD" in i.opname]
    return [
        loop
        for loop in loops
        if all(i.opname.startswith(_READS_ONLY) for i in listing if i.offset in loop)
    ]


@contextlib.contextmanager
def waiting_for_real(scheduler: Scheduler) -> Iterator[None]:
    """For an adapter's own dealings with a real server, which need their own time limit."""
    scheduler.excused += 1
    try:
        yield
    finally:
        scheduler.excused -= 1
        scheduler.heartbeat += 1


class _Interrupt(Stuck):
    def __str__(self) -> str:
        return "Code kept the real thread without reaching the scheduler; see the traceback."


class Watchdog:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._overdue = False
        self._beat: object = None
        self._stop = threading.Lock()
        self._thread = threading.Thread(target=self._watch, name="holdback-watchdog", daemon=True)
        # Only the main thread handles signals. Elsewhere, loops can be ended but not system calls.
        self._signals = threading.current_thread() is threading.main_thread()
        self._previous: Any = None

    def start(self) -> None:
        if self._signals:
            self._previous = signal.signal(_SIGNAL, self._interrupt)
        self._stop.acquire()
        self._thread.start()

    def stop(self) -> None:
        self._stop.release()
        self._thread.join()
        if self._signals:
            signal.signal(_SIGNAL, self._previous or signal.SIG_DFL)

    @staticmethod
    def _pulse() -> object:
        scheduler = active.scheduler
        return (id(scheduler), scheduler.heartbeat) if scheduler and not scheduler.excused else None

    def _watch(self) -> None:
        still = 0
        while not self._stop.acquire(timeout=_TICK):
            beat = self._pulse()
            still = still + 1 if beat is not None and beat == self._beat else 0
            self._beat = beat
            self._overdue = still * _TICK >= self._seconds
            # Nudges thin out, because some system calls start over when interrupted.
            nudge = still in (1, 2, 4, 8, 16, 32) and active.task is not None
            if self._signals and (nudge or self._overdue):
                signal.pthread_kill(active.thread, _SIGNAL)
            elif self._overdue:
                still = 0
                cpython.raise_in_thread(active.thread, _Interrupt)

    def _interrupt(self, _: int, frame: FrameType | None) -> None:
        task = active.task
        if frame is None or self._pulse() != self._beat or active.scheduler is None:
            return
        if task is not None and any(frame.f_lasti in loop for loop in _idle_loops(frame.f_code)):
            task.set_aside()
            return
        if not self._overdue:
            return
        active.scheduler.heartbeat += 1
        stack = [*frames.walk(frame)][::-1]
        files = [each.f_code.co_filename for each in stack]
        if any("<frozen importlib" in file or file.endswith("bdb.py") for file in files):
            return
        who = task.label if task is not None else f"The machine's {active.scheduler.phase}"
        error = Stuck(
            f"{who} ran for {self._seconds:g} real seconds without reaching the scheduler. It is "
            "in a loop, or in a blocking call that holdback does not simulate. If it is only "
            f"slow, raise `stuck_after` on the machine class.\n{frames.format_stack(stack)}"
        )
        if task is not None and task is not task.scheduler.server:
            task.fail(error)
        raise error
