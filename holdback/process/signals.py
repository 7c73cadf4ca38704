"""The functions of ``signal``, and ``os.kill``. No signal reaches a real process."""

import _thread
import errno
import operator
import os
import signal
import threading
from collections.abc import Callable, Iterable
from typing import Any

from holdback.core.clock import SECOND, microseconds
from holdback.core.patching import Patch, register, simulate
from holdback.core.scheduler import Process, Task
from holdback.private import stdlib
from holdback.process import exits, threads
from holdback.process.callers import points_on
from holdback.process.guards import escape, refuse
from holdback.process.imports import is_importing
from holdback.process.signal_delivery import (
    AWAITED,
    DEFAULT,
    DIRECTED,
    IGNORE,
    MASK,
    UNCATCHABLE,
    Countdown,
    Signals,
    from_imports,
    real_handler,
    signal_name,
    signals_of,
)
from holdback.process.threads import is_own_thread

_VALID = signal.valid_signals()
_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)


def _own(task: Task) -> Signals:
    task.take_interrupts()
    return signals_of(task.scheduler, task.process)


def _in_range(number: int) -> int:
    real_handler(number)  # raises
    return operator.index(number)


def _invalid(kind: type[OSError] = OSError) -> OSError:
    return kind(errno.EINVAL, os.strerror(errno.EINVAL))


def _require_main(task: Task, function: str) -> None:
    if is_own_thread(task):
        raise ValueError(f"{function} only works in main thread of the main interpreter")


def _signal(task: Task, _: Any, number: int, handler: Any) -> Any:
    _require_main(task, "signal")
    signals, number = _own(task), _in_range(number)
    if not callable(handler):
        if not isinstance(handler, int) or handler not in (DEFAULT, IGNORE):
            raise TypeError(
                "signal handler must be signal.SIG_IGN, signal.SIG_DFL, or a callable object"
            )
        handler = IGNORE if handler else DEFAULT
    if number in UNCATCHABLE or number not in _VALID:
        raise _invalid()
    previous = signals.handler(number, task)
    signals.install(task, number, handler)
    if is_importing(task):
        from_imports[number] = handler
    return previous


def _set_wakeup_fd(task: Task, _: Any, fd: int, /, *, warn_on_full_buffer: bool = True) -> int:
    _require_main(task, "set_wakeup_fd")
    if fd != -1 and os.get_blocking(fd):
        raise ValueError(f"the fd {fd} must be in non-blocking mode")
    signals = _own(task)
    previous, signals.wakeup_fd = signals.wakeup_fd, fd
    return previous


def _getitimer(task: Task, _: Any, which: int) -> tuple[float, float]:
    if operator.index(which) not in _TIMERS:
        raise _invalid(signal.ItimerError)
    for countdown in _own(task).countdowns_of(task, which)[-1:]:
        spent = task.scheduler.clock.elapsed - countdown.began if countdown.timer else 0
        return (countdown.length - spent) / SECOND, countdown.interval / SECOND
    return 0.0, 0.0


def _setitimer(
    task: Task, _: Any, which: int, seconds: float, interval: float = 0
) -> tuple[float, float]:
    for value in (seconds, interval):
        threads.check_timeout(abs(value))
        if value < 0:
            raise _invalid(signal.ItimerError)
    previous, signals = _getitimer(task, None, which), _own(task)
    replaced = signals.countdowns_of(task, which)
    signals.cancel(replaced)
    if seconds and task.process.alive:
        owner = (replaced[-1].owner if replaced else None) if is_own_thread(task) else task
        signals.start(Countdown(which, owner, microseconds(seconds), microseconds(interval)))
    return previous


def _alarm(task: Task, _: Any, seconds: int) -> int:
    left, _interval = _setitimer(task, None, signal.ITIMER_REAL, operator.index(seconds) % 2**32)
    return max(1, int(left + 0.5)) if left else 0


def _checked(numbers: Iterable[int]) -> frozenset[int]:
    given = frozenset(map(operator.index, numbers))
    for number in given:
        if not 0 < number < signal.NSIG:
            raise ValueError(f"signal number {number} out of range [1; {signal.NSIG - 1}]")
    return (given & _VALID) - UNCATCHABLE


def _sigmask(task: Task, _: Any, how: int, numbers: Iterable[int]) -> set[int]:
    signals, given = _own(task), _checked(numbers)
    old = signals.mask(task)
    masks = {signal.SIG_BLOCK: old | given, signal.SIG_UNBLOCK: old - given}
    if how not in (*masks, signal.SIG_SETMASK):
        raise _invalid()
    signals.set_mask(task, masks.get(signal.Sigmasks(how), given))
    task.take_interrupts()
    return set(old)


def _pass_mask_on(parent: Task, child: Task) -> None:
    if Signals in parent.process.data:
        child.data[MASK] = parent.process.data[Signals].mask(parent)


def _sigpending(task: Task, _: Any) -> set[int]:
    return {*_own(task).pending, *task.data.get(DIRECTED, ())}


def _pause(task: Task, _: Any) -> None:
    signals = _own(task)
    handled = signals.handled
    while signals.handled == handled:
        task.wait("a signal", signals.waiters)


def _sigtimedwait(task: Task, _: Any, numbers: Iterable[int], timeout: float | None) -> Any:
    signals, wanted = _own(task), _checked(numbers)
    if timeout is not None and timeout < 0:
        raise ValueError("timeout must be non-negative")
    threads.check_timeout(timeout)
    clock = task.scheduler.clock
    deadline = None if timeout is None else clock.elapsed + microseconds(timeout)
    while True:
        for pending in (task.data.get(DIRECTED, {}), signals.pending):
            for number in sorted(wanted & pending.keys()):
                return signal.struct_siginfo((number, 0, 0, pending.pop(number), os.getuid(), 0, 0))
        left = None if deadline is None else (deadline - clock.elapsed) / SECOND
        if left is not None and left <= 0:
            return None
        task.data[AWAITED] = wanted
        try:
            task.wait("a signal", signals.waiters, left)
        finally:
            task.data.pop(AWAITED, None)


def _before_sending(task: Task, number: int, process: Process) -> None:
    if number not in _VALID:
        raise _invalid()
    what = f"send {signal_name(number)} to {process.node}"
    task.reach(points_on("sync", what, "", (Signals, process.pid), True)[0])


def _kill(task: Task, _: Any, pid: int, number: int) -> None:
    scheduler, pid, number = task.scheduler, operator.index(pid), operator.index(number)
    process = next((each for each in scheduler.processes if each.pid == pid), None)
    if number and process is None and pid < scheduler.processes[0].pid:
        escape(task, f"sends {signal_name(number)} to process {pid}, which is not a node")
    if number and process is not None:
        if process is task.process and number == signal.SIGKILL:
            exits.exit_at_once(task, "SIGKILL")
        _before_sending(task, number, process)
    if process is None or not process.alive:
        raise ProcessLookupError(errno.ESRCH, os.strerror(errno.ESRCH))
    if number:
        near = task if process is task.process else None
        signals_of(scheduler, process).send(number, task.process.pid, near)
        task.take_interrupts()


def _pthread_kill(task: Task, _: Any, ident: int, number: int) -> None:
    target, number = threads.task_of(task, operator.index(ident)), operator.index(number)
    if target is None:
        raise ProcessLookupError(errno.ESRCH, os.strerror(errno.ESRCH))
    if number:
        _before_sending(task, number, task.process)
        _own(task).send_to_thread(target, number, task.process.pid)
        task.take_interrupts()


def _interrupt_main(task: Task, _: Any, number: int = signal.SIGINT) -> None:
    signals = _own(task)
    if callable(signals.handler(_in_range(number), task)):
        signals.act(number, task)
        task.take_interrupts()


@register("signal")
def _patches() -> list[Patch]:
    handlers: dict[str, Callable[..., Any]] = {
        "signal": _signal,
        "getsignal": lambda task, _, number: _own(task).handler(_in_range(number), task),
        "siginterrupt": lambda task, _, number, flag: _in_range(number) and None,
        "set_wakeup_fd": _set_wakeup_fd,
        "alarm": _alarm,
        "setitimer": _setitimer,
        "getitimer": _getitimer,
        "raise_signal": lambda task, _, n: _pthread_kill(task, _, threading.get_ident(), n),
        "pthread_kill": _pthread_kill,
        "pthread_sigmask": _sigmask,
        "sigpending": _sigpending,
        "pause": _pause,
        "sigwait": lambda task, _, numbers: _sigtimedwait(task, _, numbers, None).si_signo,
        "sigwaitinfo": lambda task, _, numbers: _sigtimedwait(task, _, numbers, None),
        "sigtimedwait": _sigtimedwait,
    }
    module, use_kill = stdlib.signal_module, "Use os.kill with a node's pid."
    beyond_nodes = [(os, "killpg"), (module, "pidfd_send_signal")]
    return [
        *(simulate(module, name, each) for name, each in handlers.items() if hasattr(module, name)),
        simulate(os, "kill", _kill),
        simulate(_thread, "interrupt_main", _interrupt_main),
        *(refuse(*each, f"uses {each[1]}", use_kill) for each in beyond_nodes if hasattr(*each)),
    ]


threads.on_start.append(_pass_mask_on)
