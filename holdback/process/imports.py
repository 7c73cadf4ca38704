"""Imports made by tasks, and C methods that were bound before the simulation began."""

import builtins
import contextlib
import sys
from collections.abc import Iterator
from datetime import datetime
from queue import SimpleQueue
from types import BuiltinFunctionType
from typing import Any

from holdback.core.context import is_simulating_thread
from holdback.core.patching import Patch, apply_registered, intercept, rebind, register
from holdback.core.scheduler import Task, current_task
from holdback.private import cpython, stdlib
from holdback.process import entropy
from holdback.process.memory import importing, owners
from holdback.process.memory.current import memory
from holdback.process.survey import Survey


def is_importing(task: Task) -> bool:
    return bool(task.data.get(entropy.IMPORTING))


@contextlib.contextmanager
def _unseen(task: Task) -> Iterator[None]:
    """Only some runs import anything, so an import must leave no mark on the trace."""
    task.data[entropy.IMPORTING] = task.data.get(entropy.IMPORTING, 0) + 1
    try:
        with task.untraced, entropy.unnoticed():
            yield
    finally:
        task.data[entropy.IMPORTING] -= 1


def _import(real: Any, name: str, *args: Any) -> Any:
    if not is_simulating_thread():
        return real(name, *args)
    heap = memory.heap
    if name in sys.modules:
        if heap is not None:
            importing.use(heap, memory.views, sys.modules[name])
        return real(name, *args)
    with contextlib.ExitStack() as stack:
        if (task := current_task()) is not None:
            stack.enter_context(_unseen(task))
        if heap is not None:
            stack.enter_context(importing.first_import(heap, memory.views, name))
        module = real(name, *args)
        apply_registered()
        return module


def _import_statement(real: Any) -> Any:
    def __import__(*args: Any, **kwargs: Any) -> Any:
        module = real(*args, **kwargs)
        importer = sys._getframe(1).f_globals.get("__name__")
        if memory.heap is not None and is_simulating_thread() and not owners.is_harness(importer):
            importing.use(memory.heap, memory.views, module)
        return module

    return __import__


@register("importlib")
def _patches() -> list[Patch]:
    return [intercept(*stdlib.IMPORT, _import), rebind(builtins, "__import__", _import_statement)]


_patched_types: tuple[type, ...] = (stdlib.Lock, stdlib.RLock, SimpleQueue)


def rebind_methods_of(*types: type) -> None:
    """For patched types written in C, whose methods a program may have bound beforehand."""
    global _patched_types
    _patched_types += types


def _needs_rebinding(method: Any) -> bool:
    kind = type(owner := method.__self__)
    if issubclass(kind, type):
        return issubclass(owner, datetime) and method.__name__ in ("now", "utcnow")
    return issubclass(kind, _patched_types) and method.__name__ not in ("locked", "_at_fork_reinit")


def _rebind(method: Any) -> Patch:
    """Makes the method look its function up afresh, and so find the patched one."""
    owner, name = method.__self__, method.__name__
    if isinstance(owner, type):
        return cpython.BuiltinRedirect(
            method,
            lambda *args, **kwargs: vars(datetime)[name].__get__(None, owner)(*args, **kwargs),
        )
    base = next(cls for cls in _patched_types if isinstance(owner, cls))
    return cpython.BuiltinRedirect(
        method, lambda *args, **kwargs: getattr(base, name)(owner, *args, **kwargs)
    )


class EarlyBindings:
    """Finds the likes of ``default_factory=datetime.now`` and a Condition's ``acquire``."""

    def __init__(self) -> None:
        self._survey = Survey(BuiltinFunctionType, _needs_rebinding)
        # Kept past the session, since a real thread may still be in one.
        self._patches: list[Patch] = []

    @contextlib.contextmanager
    def session(self) -> Iterator[list[Patch]]:
        self._patches = []
        with self._survey.session():
            self._patches = list(map(_rebind, self._survey.members(True)))
            yield self._patches
