"""Pools of threads: their own code, with named tasks and repeatable orders."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from holdback.core.injected import is_injected
from holdback.core.patching import Patch, intercept, register, simulate, simulate_function
from holdback.core.scheduler import Process, Scheduler, Task, current_scheduler, current_task
from holdback.core.store import Store
from holdback.private import stdlib
from holdback.process.callers import caller, points_on, task_point
from holdback.process.guards import escape
from holdback.process.imports import is_importing
from holdback.process.locks import TAKEN
from holdback.process.threads import (
    ORDER,
    hash_by_order,
    is_own_thread,
    name_of,
    new_name,
    numbered,
)

# Python's default depends on the host's cores; an example must not.
_DEFAULT_SIZE = 8
_IMPORTED = "_holdback_imported"


class _Futures(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        self.unseen_errors: dict[Future[Any], tuple[BaseException, Process]] = {}

    def finish(self) -> None:
        for error, process in self.unseen_errors.values():
            if process.alive:  # or a crash may have come before the asking
                error.add_note("This ended work in a thread pool, and nobody asked for the result.")
                raise error


def _own_pool(task: Task, pool: ThreadPoolExecutor) -> ThreadPoolExecutor:
    """A pool made at import time outlives the run, so each process works with a copy."""
    if hasattr(pool, ORDER):
        return pool
    if pool not in task.process.data:
        task.process.data[pool] = stdlib.pool_like(pool)
    copy: ThreadPoolExecutor = task.process.data[pool]
    return copy


def _new_pool(
    task: Task,
    real: Any,
    pool: Any,
    max_workers: int | None = None,
    thread_name_prefix: str = "",
    *args: Any,
    **kwargs: Any,
) -> None:
    size = _DEFAULT_SIZE if max_workers is None else max_workers
    prefix = thread_name_prefix or new_name(task, None, "ThreadPoolExecutor-%d")
    if task.untraced:
        real(pool, size, prefix, *args, **kwargs)
    else:
        numbered(task, real, pool, size, prefix, *args, **kwargs)


def _submit(task: Task, real: Any, pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    own = pool if task.untraced else _own_pool(task, pool)
    future = real(own, function, *args, **kwargs)
    if caller():
        task.reach(task_point("submit", name_of(function), is_over=True))
    return future


def _shutdown(task: Task, real: Any, pool: Any, *args: Any, **kwargs: Any) -> None:
    real(_own_pool(task, pool), *args, **kwargs)


def _run_work(task: Task, real: Any, item: Any, *args: Any) -> None:
    idle_name, task.name = task.name, name_of(stdlib.work_function(item))
    task.data[TAKEN] = task.data.get(TAKEN, 0) + 1
    task.reach(task_point("start", task.name))
    real(item, *args)
    task.name = idle_name


def _set_exception(task: Task, real: Any, future: Future[Any], error: BaseException) -> None:
    task.stop_if_dead()
    if is_own_thread(task) and isinstance(error, Exception) and not is_injected(error):
        task.scheduler.state(_Futures).unseen_errors[future] = (error, task.process)
    real(future, error)


def _outcome(real: Any, future: Future[Any], timeout: float | None = None) -> Any:
    scheduler, task = current_scheduler(), current_task()
    if task is not None and (site := caller()):
        task.reach(
            points_on("sync", "Future.result", site, task.scheduler.identify(future), False)[0]
        )
    try:
        return real(future, timeout)
    finally:
        if scheduler is not None:
            scheduler.state(_Futures).unseen_errors.pop(future, None)


@register("concurrent.futures")
def _patches() -> list[Patch]:
    return [
        simulate(Future, "__init__", numbered),
        intercept(Future, "__hash__", hash_by_order),
        intercept(Future, "result", _outcome),
        intercept(Future, "exception", _outcome),
        simulate(Future, "set_exception", _set_exception),
        simulate(ThreadPoolExecutor, "__init__", _new_pool),
        simulate(ThreadPoolExecutor, "submit", _submit),
        simulate(ThreadPoolExecutor, "shutdown", _shutdown),
        simulate(stdlib.WorkItem, "run", _run_work),
    ]


@register("multiprocessing.pool")
def _multiprocessing_patches() -> list[Patch]:
    from holdback.private import multiprocessing as private  # only for programs that use it

    def start(
        task: Task,
        _: Any,
        pool: Any,
        processes: int | None = None,
        initializer: Any = None,
        initargs: Any = (),
    ) -> None:
        size = _DEFAULT_SIZE if processes is None else processes
        private.start_without_pipes(pool, size, initializer, initargs)
        if is_importing(task):
            vars(pool)[_IMPORTED] = True

    def use(task: Task, real: Any, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(pool, private.ThreadPool):
            escape(task, "uses a pool of processes", "Make each process a node.")
        if private.has_pipes(pool) or _IMPORTED in vars(pool):  # its threads are not this run's
            if pool not in task.process.data:
                task.process.data[pool] = private.pool_like(pool)
            pool = task.process.data[pool]
        return real(pool, *args, **kwargs)

    methods = "apply_async map map_async starmap starmap_async imap imap_unordered"
    return [
        simulate(private.ThreadPool, "__init__", start),
        simulate_function(private.WAIT_FOR_UPDATES, lambda _, __, *a: private.wait_for_updates(*a)),
        *(simulate(private.Pool, name, use) for name in f"{methods} close terminate join".split()),
    ]
