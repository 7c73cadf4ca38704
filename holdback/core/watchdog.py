"""Interrupts code that keeps the real thread, so that a test never hangs."""

import contextlib
import signal
import threading
import time
from pathlib import Path
from types import FrameType
from typing import Any

from holdback.core import frames, progress
from holdback.core.context import active
from holdback.core.garbage import collector
from holdback.errors import Stuck
from holdback.private import cpython

# Ignored by default, and left alone by test runners' timeouts and the profilers.
_SIGNAL = signal.SIGURG
_TICK = 0.02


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
        self._status = Path(f"/proc/self/task/{threading.get_native_id()}/stat")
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
        is_watched = scheduler is not None and not scheduler.real_waits
        return (id(scheduler), scheduler.heartbeat) if is_watched else None

    def _waits_for_a_core(self) -> bool:
        with contextlib.suppress(OSError):  # only Linux says
            return self._status.read_bytes().rpartition(b") ")[2].startswith(b"R")
        return False

    def _watch(self) -> None:
        ticks, spent, cpu = 0, 0.0, time.process_time()
        while not self._stop.acquire(timeout=_TICK):
            collector.watch_memory()
            beat, before, cpu = self._pulse(), cpu, time.process_time()
            if beat is None or beat != self._beat:
                ticks, spent = 0, 0.0
            else:
                # Time spent computing or blocked counts. Time that other programs took does not.
                is_blocked = cpu - before < _TICK / 20 and not self._waits_for_a_core()
                ticks, spent = ticks + 1, spent + (_TICK if is_blocked else cpu - before)
            self._beat, self._overdue = beat, spent >= self._seconds
            # Nudges thin out, because some system calls start over when interrupted.
            nudge = ticks.bit_count() == 1 and ticks <= 32 and active.task is not None
            if self._signals and (nudge or self._overdue):
                signal.pthread_kill(active.thread, _SIGNAL)
            elif self._overdue:
                spent = 0.0
                cpython.raise_in_thread(active.thread, _Interrupt)

    def _interrupt(self, _: int, frame: FrameType | None) -> None:
        task = active.task
        if frame is None or self._pulse() != self._beat or active.scheduler is None:
            return
        if task is not None and progress.only_reads(frame):
            task.streak.park(task)
            return
        if not self._overdue:
            return
        active.scheduler.heartbeat += 1
        stack = [*frames.walk(frame)][::-1]
        if any(frames.module_of(each) in ("importlib._bootstrap", "bdb") for each in stack):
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
