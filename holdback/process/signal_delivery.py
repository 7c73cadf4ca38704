"""What a signal does to one life of a node.

A handler runs in a task that stands for the main thread, and breaks off its wait. Calls overlap as
a real main thread's work cannot, so each has the alarm and the mask to itself while it runs.
"""

import contextlib
import functools
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from holdback.core import frames
from holdback.core.clock import SECOND, Timer
from holdback.core.scheduler import Process, Scheduler, Task, current_task, running_task
from holdback.core.view import wake_all
from holdback.errors import Escape
from holdback.private import cpython, stdlib
from holdback.process import exits
from holdback.process.callers import is_programs
from holdback.process.threads import is_own_thread

T = TypeVar("T")

# As the C module has them, which `signal` turns into enums.
DEFAULT, IGNORE = stdlib.signal_module.SIG_DFL, stdlib.signal_module.SIG_IGN
_AT_START: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGPIPE: IGNORE,
    signal.SIGXFSZ: IGNORE,
}
UNCATCHABLE = {signal.SIGKILL, signal.SIGSTOP}
_HARMLESS = {signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH}
_STOPPING = {signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
MASK, AWAITED, DIRECTED = "signal mask", "awaited signals", "signals for this thread"
real_handler = cpython.clone(stdlib.signal_module.getsignal)
# Set by modules that a task imported. That happens once, and every later process inherits them.
from_imports: dict[int, Any] = {}


class _OfMainThread(Generic[T]):
    """A setting that a boot or a call has to itself, and leaves to the process when it ends."""

    def __init__(self, value: T) -> None:
        self._left = value
        self._own: dict[Task, T] = {}

    def get(self, task: Task | None) -> T:
        """For another thread, or for nobody, it is the one set last."""
        for each in [each for each in self._own if each.finished]:
            self._left = self._own.pop(each)
        if task is None or is_own_thread(task):
            return next(reversed(self._own.values()), self._left)
        return self._own.get(task, self._left)

    def set(self, task: Task, value: T) -> None:
        self._own.pop(task, None)
        self._own[task] = value


@dataclass(slots=True, eq=False)
class Countdown:
    which: int
    owner: Task | None
    # In microseconds.
    length: int
    interval: int
    began: int = 0
    # Only ITIMER_REAL has one. The others count CPU time, and computing takes none here.
    timer: Timer | None = None


class Signals:
    """One process's handlers, timers and pending signals."""

    def __init__(self, scheduler: Scheduler, process: Process) -> None:
        self._scheduler, self._process = scheduler, process
        self._handlers: dict[int, Any] = {}
        self._installers: dict[int, Task] = {}
        self._alarm_handler = _OfMainThread(_inherited(signal.SIGALRM))
        self._main_mask = _OfMainThread[frozenset[int]](frozenset())
        self.countdowns: list[Countdown] = []
        # Blocked signals, each with its sender's pid.
        self.pending: dict[int, int] = {}
        self.waiters: list[Task] = []
        self.handled = 0
        self._in_handler: list[Task] = []
        self._is_interrupted = False
        # Both are told of each signal that has a handler, as it arrives.
        self.wakeup_fd = -1
        self.listeners: dict[object, Callable[[int], None]] = {}
        process.on_death.append(lambda: self.cancel(self.countdowns[:]))

    def handler(self, number: int, task: Task | None) -> Any:
        if number == signal.SIGALRM:
            return self._alarm_handler.get(task)
        return self._handlers[number] if number in self._handlers else _inherited(number)

    def install(self, task: Task, number: int, handler: Any) -> None:
        if number == signal.SIGALRM:
            self._alarm_handler.set(task, handler)
        self._handlers[number], self._installers[number] = handler, task
        if handler is IGNORE:
            self.pending.pop(number, None)

    def is_handling(self, task: Task) -> bool:
        return task in self._in_handler

    def mask(self, task: Task | None) -> frozenset[int]:
        if task is None or not is_own_thread(task):
            return self._main_mask.get(task)
        mask: frozenset[int] = task.data.get(MASK, frozenset())
        return mask

    def set_mask(self, task: Task, mask: frozenset[int]) -> None:
        if is_own_thread(task):
            task.data[MASK] = mask
        else:
            self._main_mask.set(task, mask)
        for pending in (task.data.get(DIRECTED, {}), self.pending):
            for number in sorted(pending.keys() - mask):
                del pending[number]
                self.act(number, task)

    def send(self, number: int, sender: int, near: Task | None = None) -> None:
        """To the process. ``near`` is the task of it that caused the signal."""
        tasks = self._process.tasks
        waiter = next((each for each in tasks if number in each.data.get(AWAITED, ())), None)
        takers = (self._main_for(number, near), *filter(is_own_thread, tasks))
        if waiter is not None:
            self.send_to_thread(waiter, number, sender)
        elif all(number in self.mask(each) for each in takers):
            self.pending.setdefault(number, sender)
        else:
            self.act(number, near)

    def send_to_thread(self, task: Task, number: int, sender: int) -> None:
        if number in self.mask(task) or number in task.data.get(AWAITED, ()):
            if task.finished:  # the main thread, between calls
                self.pending.setdefault(number, sender)
            else:
                task.data.setdefault(DIRECTED, {}).setdefault(number, sender)
            task.data.pop(AWAITED, None)
            wake_all(self.waiters)
        else:
            self.act(number, task)

    def _main_for(self, number: int, near: Task | None) -> Task | None:
        """Which of the tasks that stand for the main thread gets the signal, if any runs."""
        installer = self._installers.get(number)
        # An alarm is for whoever set it. Any other signal is for whoever asked to hear of it.
        first = (near, installer) if number == signal.SIGALRM else (installer, near)
        rest = sorted(self._process.tasks, key=lambda each: each.loop_frames is not None)
        for task in (*first, *self.waiters, *rest):
            if task and not (task.finished or is_own_thread(task) or task.awaited_frames):
                return task
        return None

    def act(self, number: int, near: Task | None) -> None:
        main = self._main_for(number, near)
        handler = self.handler(number, main)
        if callable(handler):
            for listener in self.listeners.values():
                listener(number)
            if self.wakeup_fd != -1:
                with contextlib.suppress(OSError):  # full or closed, which CPython only reports
                    os.write(self.wakeup_fd, bytes([number]))
            if main is None:
                main = self._scheduler.spawn(self._process, "signal", lambda: None)
            if not any(getattr(each, "args", ())[:1] == (number,) for each in main.interrupts):
                main.interrupt(functools.partial(self._handle, number, handler))
        elif handler is DEFAULT and number not in _HARMLESS:
            self._end(number)

    def _end(self, number: int) -> None:
        task, name = current_task(), signal_name(number)
        if number in _STOPPING:
            error = Escape(
                f"{self._process.node} is stopped by {name}. holdback does not simulate that. "
                "Pause its tasks with a hold."
            )
            (task or self._scheduler).fail(error)
        elif task is not None and task.process is self._process:
            exits.exit_at_once(task, name)
        else:
            exits.end_from_outside(self._scheduler, self._process, name)

    def _handle(self, number: int, handler: Any) -> None:
        task = running_task()
        task.record("signal", f"handles {signal_name(number)}")
        self.handled += 1
        wake_all(self.waiters)
        self._is_interrupted |= number == signal.SIGINT
        if self._process.on_exit is not None:
            self._process.on_stop = self._stop
        frame = sys._getframe()
        while frame.f_back is not None and frames.is_ours(frame.f_code.co_filename):
            frame = frame.f_back
        self._in_handler.append(task)
        try:
            handler(number, frame)
        except KeyboardInterrupt:
            self._is_interrupted = True
            raise
        finally:
            self._in_handler.remove(task)

    def _stop(self, task: Task, stop: BaseException) -> None:
        """After a signal, the main thread's exit is the program's answer to it, and no failure."""
        # Any other KeyboardInterrupt is from whoever runs the tests.
        if not is_own_thread(task) and (isinstance(stop, SystemExit) or self._is_interrupted):
            exits.exit_in_order(task, type(stop).__name__)

    def countdowns_of(self, task: Task, which: int) -> list[Countdown]:
        """Those that the task's next setting replaces, the latest last."""
        found = [each for each in self.countdowns if each.which == which]
        if is_own_thread(task):
            return found[-1:]
        return [c for c in found if c.owner is None or c.owner is task or c.owner.finished]

    def start(self, countdown: Countdown) -> None:
        clock = self._scheduler.clock
        self.countdowns.append(countdown)
        countdown.began = clock.elapsed
        if countdown.which == signal.ITIMER_REAL:
            ring = functools.partial(self._ring, countdown)
            countdown.timer = clock.call_later(countdown.length / SECOND, ring)

    def cancel(self, countdowns: list[Countdown]) -> None:
        for countdown in countdowns:
            self.countdowns.remove(countdown)
            if countdown.timer is not None:
                countdown.timer.cancel()

    def _ring(self, countdown: Countdown) -> None:
        self.countdowns.remove(countdown)
        if countdown.interval:
            countdown.length = countdown.interval
            self.start(countdown)
        self.send(signal.SIGALRM, 0, countdown.owner)


def signals_of(scheduler: Scheduler, process: Process) -> Signals:
    if Signals not in process.data:
        process.data[Signals] = Signals(scheduler, process)
    found: Signals = process.data[Signals]
    return found


def _inherited(number: int) -> Any:
    """What the program set up before the run, as after a fork; not what the test runner did."""
    if number in from_imports:
        return from_imports[number]
    real = real_handler(number)
    return real if callable(real) and is_programs(real) else _AT_START.get(number, DEFAULT)


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
