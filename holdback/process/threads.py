"""Threads as tasks: starting them, joining them, and their identity."""

import _thread
import functools
import re
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from holdback.core import view
from holdback.core.addresses import hide_addresses
from holdback.core.context import acting_as
from holdback.core.frames import own_source
from holdback.core.patching import Patch, intercept, register, simulate
from holdback.core.scheduler import Scheduler, Task, current_scheduler, current_task
from holdback.core.store import Store
from holdback.core.view import wake_all
from holdback.private import stdlib
from holdback.process import thread_locals
from holdback.process.callers import caller, is_programs, task_point

_TASK, ORDER, _STRAY = "_holdback_task", "_holdback_order", "_holdback_stray"
_THREAD, _MAIN, _EXITING = "thread", "main thread", "exiting"
_NO_KEYWORDS: dict[str, Any] = {}
# Called with the parent and the child, for what a new thread inherits.
on_start: list[Callable[[Task, Task], None]] = []
# Called when all that one task has done comes before what another does next: at a start or a join.
on_order: list[Callable[[Task, Task], None]] = []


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
        self.threads: list[weakref.ref[threading.Thread]] = []

    def close(self) -> None:
        for reference in self.threads:
            if (thread := reference()) is not None:
                stdlib.forget_thread(thread)
                vars(thread).pop(_TASK, None)


def is_own_thread(task: view.Task) -> bool:
    """False for boots and calls, which stand for the process's main thread."""
    return _MAIN in task.data


def spawn_thread(task: Task, name: str, body: Callable[[], object]) -> Task:
    child = task.scheduler.spawn(task.process, name, body)
    child.data[_MAIN] = _main_thread(task)
    for inherit in on_start + on_order:
        inherit(task, child)
    if task.scheduler.detailed:
        child.origin = own_source(sys._getframe()) or task.origin
    return child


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
        except BaseException as error:
            child.stop_if_dead()
            if _THREAD in child.data and is_programs(threading.excepthook):
                details = (type(error), error, error.__traceback__, child.data[_THREAD])
                threading.excepthook(threading.ExceptHookArgs(details))
            if not isinstance(error, SystemExit):
                raise
        thread_locals.end(child)

    task.stop_if_dead()
    child = spawn_thread(task, name, body)
    return child


def _bind(thread: threading.Thread, task: Task) -> None:
    setattr(thread, _TASK, task)
    stdlib.mark_started(thread, _ident(task))
    task.scheduler.state(_Threads).threads.append(weakref.ref(thread))


def _start(real: Any, thread: threading.Thread) -> None:
    task = current_task()
    if task is None:
        if current_scheduler() is not None or is_stray():
            setattr(thread, _STRAY, True)
        real(thread)
        return
    if not stdlib.is_initialized(thread):
        raise RuntimeError("thread.__init__() not called")
    if thread.ident is not None:
        raise RuntimeError("threads can only be started once")
    target = stdlib.thread_target(thread)
    if stdlib.is_pool_worker(target):
        name = "pool"
    elif thread.name.startswith("Thread-"):
        name = name_of(target or thread)
    else:
        name = re.sub(r"[\W\d_]+", "_", hide_addresses(thread.name)).strip("_") or "thread"
    child = _spawn(task, name, stdlib.thread_body(thread))
    child.data[_THREAD] = thread
    _bind(thread, child)
    if caller():
        task.reach(task_point("Thread.start", name, is_over=True))


def is_stray() -> bool:
    """Whether this is a real thread that the machine's own code started."""
    return getattr(threading.current_thread(), _STRAY, False)


def _start_raw(task: Task, real: Any, function: Any, args: Any, kwargs: Any = _NO_KEYWORDS) -> int:
    if not (callable(function) and isinstance(args, tuple) and isinstance(kwargs, dict)):
        real(function, args, kwargs)  # raises
    return _ident(_spawn(task, name_of(function), lambda: function(*args, **kwargs)))


def _is_running(thread: threading.Thread) -> bool:
    child: Task = vars(thread)[_TASK]
    process = child.process
    if isinstance(thread, stdlib.MainThread):  # it outlasts each boot and call
        return process.alive and _EXITING not in process.data
    return process.alive and not child.finished


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not 0 <= timeout <= threading.TIMEOUT_MAX:
        threading.Lock().acquire(timeout=max(timeout, 0))  # raises what the interpreter does


def _wait_for(task: Task, thread: threading.Thread, timeout: float | None) -> None:
    child: Task = vars(thread)[_TASK]
    is_main = isinstance(thread, stdlib.MainThread)
    queue = task.process.data.setdefault(_MAIN, []) if is_main else child.joiners
    clock, edge = task.scheduler.clock, [(child, "has not finished")]
    deadline = None if timeout is None else clock.now + timeout
    while _is_running(thread):
        if not task.wait(f"the thread {child.name}", queue, timeout, lambda: edge):
            return
        timeout = None if deadline is None else deadline - clock.now


def wait_for_threads(task: Task) -> None:
    """What the interpreter does once its main thread is through."""
    process = task.process
    process.data[_EXITING] = True
    wake_all(process.data.get(_MAIN, []))
    while threads := [t for t in _enumerate(task)[1:] if not t.daemon]:
        for thread in threads:
            if (pool := stdlib.pool_of(thread)) is not None:
                pool.shutdown(wait=False)
        for thread in threads:
            _wait_for(task, thread, None)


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
        if _is_running(thread):
            check_timeout(timeout)
            _wait_for(task, thread, timeout)
        for note in on_order if timeout is None else ():
            note(child, task)


def _is_alive(real: Any, thread: threading.Thread) -> bool:
    child: Task | None = vars(thread).get(_TASK)
    if child is None:
        return bool(real(thread))
    if (task := current_task()) is not None and caller():
        task.reach(task_point("Thread.is_alive", child.name))
    return _is_running(thread)


def _repr(real: Any, thread: threading.Thread) -> str:
    text: str = real(thread)
    has_stopped = _TASK in vars(thread) and not _is_running(thread)
    return ", stopped".join(text.rsplit(", started", 1)) if has_stopped else text


def _stand_in(task: Task, is_main: bool) -> threading.Thread:
    """For a task that no Thread started."""
    with acting_as(None):
        thread = threading.Thread(name="MainThread" if is_main else task.name, daemon=not is_main)
    if is_main:
        stdlib.make_main(thread)
    _bind(thread, task)
    return thread


def _current_thread(task: Task, _: Any = None) -> threading.Thread:
    if _THREAD not in task.data:
        task.data[_THREAD] = _stand_in(task, not is_own_thread(task))
    thread: threading.Thread = task.data[_THREAD]
    return thread


def _main_thread(task: Task, _: Any = None) -> threading.Thread:
    """For a thread, that is the boot or the call from which it descends."""
    return task.data[_MAIN] if is_own_thread(task) else _current_thread(task)


def _enumerate(task: Task, _: Any = None) -> list[threading.Thread]:
    started = (each for each in task.process.tasks if is_own_thread(each))
    return [_main_thread(task), *(each.data[_THREAD] for each in started if _THREAD in each.data)]


def task_of(task: Task, ident: int) -> Task | None:
    """The thread of the task's process that has this identity."""
    main: Task = vars(_main_thread(task))[_TASK]
    return next((each for each in (main, *task.process.tasks) if _ident(each) == ident), None)


@register("threading")
def _patches() -> list[Patch]:
    thread = threading.Thread
    return [
        simulate(thread, "__init__", numbered),
        intercept(thread, "__hash__", hash_by_order),
        intercept(thread, "start", _start),
        intercept(thread, "join", _join),
        intercept(thread, "is_alive", _is_alive),
        intercept(thread, "__repr__", _repr),
        simulate(*stdlib.THREAD_NAME, new_name),
        simulate(*stdlib.THREAD_COUNT, lambda task, _: sum(map(is_own_thread, task.process.tasks))),
        simulate(_thread, "start_new_thread", _start_raw),
        simulate(_thread, "start_new", _start_raw),
        simulate(_thread, "get_ident", _ident),
        simulate(_thread, "get_native_id", _ident),
        simulate(threading, "current_thread", _current_thread),
        simulate(threading, "main_thread", _main_thread),
        simulate(threading, "enumerate", _enumerate),
        simulate(threading, "active_count", lambda task, _: len(_enumerate(task))),
    ]
