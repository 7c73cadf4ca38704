"""Threads as tasks: starting them, joining them, and their identity."""

import _thread
import functools
import re
import sys
import threading
from typing import Any

from holdback.core import view
from holdback.core.addresses import hide_addresses
from holdback.core.context import acting_as
from holdback.core.frames import program_source
from holdback.core.patching import Patch, intercept, register, simulate
from holdback.core.scheduler import Scheduler, Task, current_scheduler, current_task
from holdback.core.store import Store
from holdback.private import stdlib
from holdback.process.callers import caller, task_point

_TASK, ORDER, _STRAY = "_holdback_task", "_holdback_order", "_holdback_stray"
_THREAD, _OWN_THREAD = "thread", "own thread"


def name_of(function: Any) -> str:
    """A name for a task that stays the same from run to run."""
    while isinstance(function, functools.partial):
        runs_in_context = getattr(function.func, "__qualname__", "") == "Context.run"
        function = function.args[0] if runs_in_context else function.func
    name = getattr(function, "__name__", None) or type(function).__name__
    return re.sub(r"\W", "", name)


class _Threads(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        self.count = 0
        self.threads: list[threading.Thread] = []

    def close(self) -> None:
        for thread in self.threads:
            stdlib.forget_pool_thread(thread)
            vars(thread).pop(_TASK, None)


def is_own_thread(task: view.Task) -> bool:
    """False for boots and calls, which stand for the process's main thread."""
    return _OWN_THREAD in task.data


def _ident(task: Task, _: Any = None) -> int:
    return 1000 + task.id


def numbered(task: Task, real: Any, instance: Any, /, *args: Any, **kwargs: Any) -> None:
    state = task.scheduler.state(_Threads)
    state.count += 1
    setattr(instance, ORDER, state.count)
    real(instance, *args, **kwargs)


def hash_by_order(real: Any, instance: Any) -> int:
    # Sets of futures and threads would otherwise be ordered by memory address.
    order: int | None = vars(instance).get(ORDER)
    return real(instance) if order is None else order


def new_name(task: Task, _: Any, template: str) -> str:
    count: int = task.process.data.get(template, 0) + 1
    task.process.data[template] = count
    return template % count


def _spawn(task: Task, name: str, run: Any) -> Task:
    def body() -> None:
        child.reach(task_point("start", name))
        try:
            run()
        except SystemExit:
            pass

    task.stop_if_dead()
    child = task.scheduler.spawn(task.process, name, body)
    child.data[_OWN_THREAD] = True
    if task.scheduler.detailed:
        child.origin = program_source(sys._getframe()) or task.origin
    return child


def _start(real: Any, thread: threading.Thread) -> None:
    task = current_task()
    if task is None:
        if current_scheduler() is not None or is_stray():
            setattr(thread, _STRAY, True)
        real(thread)
        return
    if thread.ident is not None:
        raise RuntimeError("threads can only be started once")
    target = stdlib.thread_target(thread)
    if stdlib.is_pool_worker(target):
        name = "pool"
    elif thread.name.startswith("Thread-"):
        name = name_of(target or thread)
    else:
        name = re.sub(r"[\W\d_]+", "_", hide_addresses(thread.name)).strip("_") or "thread"
    child = _spawn(task, name, thread.run)
    child.data[_THREAD] = thread
    setattr(thread, _TASK, child)
    stdlib.set_thread_ident(thread, _ident(child))
    task.scheduler.state(_Threads).threads.append(thread)
    if caller():
        task.reach(task_point("Thread.start", name, is_over=True))


def is_stray() -> bool:
    """Whether this is a real thread that the machine's own code started."""
    return getattr(threading.current_thread(), _STRAY, False)


def _start_raw(task: Task, _: Any, function: Any, args: Any, kwargs: Any = None) -> int:
    return _ident(_spawn(task, name_of(function), lambda: function(*args, **(kwargs or {}))))


def _is_running(child: Task) -> bool:
    return not child.finished and child.process.alive


def _join(real: Any, thread: threading.Thread, timeout: float | None = None) -> None:
    child: Task | None = vars(thread).get(_TASK)
    task = current_task()
    if child is None:
        real(thread, timeout)
    elif child is task:
        raise RuntimeError("cannot join current thread")
    elif task is not None:
        if caller():
            task.reach(task_point("Thread.join", child.name))
        if _is_running(child):
            edge = [(child, "has not finished")]
            task.wait(f"the thread {child.name}", child.joiners, timeout, lambda: edge)


def _is_alive(real: Any, thread: threading.Thread) -> bool:
    child: Task | None = vars(thread).get(_TASK)
    if child is None:
        return bool(real(thread))
    if (task := current_task()) is not None and caller():
        task.reach(task_point("Thread.is_alive", child.name))
    return _is_running(child)


def _current_thread(task: Task, _: Any = None) -> threading.Thread:
    thread: threading.Thread | None = task.data.get(_THREAD)
    if thread is None:
        with acting_as(None):
            thread = task.data[_THREAD] = threading.Thread(name=task.name, daemon=False)
        setattr(thread, _TASK, task)
        stdlib.set_thread_ident(thread, _ident(task))
    return thread


def _enumerate(task: Task, _: Any = None) -> list[threading.Thread]:
    return [_current_thread(each) for each in task.process.tasks]


@register("threading")
def _patches() -> list[Patch]:
    thread = threading.Thread
    return [
        simulate(thread, "__init__", numbered),
        intercept(thread, "__hash__", hash_by_order),
        intercept(thread, "start", _start),
        intercept(thread, "join", _join),
        intercept(thread, "is_alive", _is_alive),
        simulate(*stdlib.THREAD_NAME, new_name),
        simulate(_thread, "start_new_thread", _start_raw),
        simulate(_thread, "get_ident", _ident),
        simulate(_thread, "get_native_id", _ident),
        simulate(threading, "current_thread", _current_thread),
        simulate(threading, "enumerate", _enumerate),
        simulate(threading, "active_count", lambda task, _: len(task.process.tasks)),
    ]
