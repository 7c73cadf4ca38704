"""How a node's process ends by itself: at once, or in order as the interpreter does."""

import atexit
import functools
import os
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from holdback.core.context import acting_as
from holdback.core.patching import Patch, register, simulate
from holdback.core.scheduler import Process, Scheduler, Task
from holdback.process.callers import caller
from holdback.process.guards import escape
from holdback.process.imports import is_importing
from holdback.process.memory.current import memory
from holdback.process.threads import wait_for_threads

_AT_EXIT = "atexit"


def exit_at_once(task: Task, cause: str) -> NoReturn:
    process = task.process
    if process.on_exit is None or not process.alive:
        escape(task, f"ends its process ({cause}) outside a node")
    process.on_exit(cause)
    task.suspend()
    task.die()


def end_from_outside(scheduler: Scheduler, process: Process, cause: str) -> None:
    if process.on_exit is not None:
        with acting_as(Task(scheduler, process, "signal", None)):
            process.on_exit(cause)


def exit_in_order(task: Task, cause: str) -> NoReturn:
    wait_for_threads(task)
    functions = _exit_functions(task)
    while functions:
        functions.pop()()
    exit_at_once(task, cause)


def _exit_functions(task: Task) -> list[functools.partial[Any]]:
    functions: list[functools.partial[Any]] = task.process.data.setdefault(_AT_EXIT, [])
    return functions


def _at_exit(
    task: Task, real: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    # At the real exit there is no simulation for the program's function to run in.
    if not caller() or is_importing(task):
        return real(function, *args, **kwargs)
    _exit_functions(task).append(functools.partial(function, *args, **kwargs))
    return function


def _not_at_exit(task: Task, real: Any, function: Any) -> None:
    functions = _exit_functions(task)
    functions[:] = [each for each in functions if each.func != function]
    if not caller():
        real(function)


def _finalize(
    task: Task, real: Any, finalizer: Any, thing: object, /, *args: Any, **kw: Any
) -> None:
    real(finalizer, thing, *args, **kw)
    # For an object from before the run, it would wait for the real exit.
    if memory.heap and id(thing) in memory.heap.census.seen and not is_importing(task):
        task.process.on_death.append(finalizer.detach)


@register("os")
def _patches() -> list[Patch]:
    return [
        simulate(os, "_exit", lambda task, _, status: exit_at_once(task, f"os._exit({status})")),
        simulate(os, "abort", lambda task, _: exit_at_once(task, "os.abort()")),
        simulate(atexit, "register", _at_exit),
        simulate(atexit, "unregister", _not_at_exit),
        simulate(weakref.finalize, "__init__", _finalize),
    ]
