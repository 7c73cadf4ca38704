"""Imports made by tasks, and C methods that were bound before the simulation began."""

import sys
from datetime import datetime
from queue import SimpleQueue
from typing import Any

from holdback.core.context import is_simulating_thread
from holdback.core.patching import Patch, apply_registered, intercept, register
from holdback.core.scheduler import Task, current_task
from holdback.private import cpython, stdlib
from holdback.process import entropy


def is_importing(task: Task) -> bool:
    return bool(task.data.get(entropy.IMPORTING))


def _import(real: Any, name: str, *args: Any) -> Any:
    if not is_simulating_thread() or name in sys.modules:
        return real(name, *args)
    task = current_task()
    if task is None:
        module = real(name, *args)
    else:
        # Only the first run imports anything, so an import must leave no mark on the trace.
        task.data[entropy.IMPORTING] = task.data.get(entropy.IMPORTING, 0) + 1
        try:
            with task.untraced, entropy.unnoticed():
                module = real(name, *args)
        finally:
            task.data[entropy.IMPORTING] -= 1
    apply_registered()
    return module


@register("importlib")
def _patches() -> list[Patch]:
    return [intercept(*stdlib.IMPORT, _import)]


_patched_types: list[type] = [stdlib.Lock, stdlib.RLock, SimpleQueue]


def rebind_methods_of(*types: type) -> None:
    """For patched types written in C, whose methods a program may have bound beforehand."""
    _patched_types.extend(types)


def _needs_rebinding(method: Any) -> bool:
    owner = method.__self__
    if isinstance(owner, type):
        return issubclass(owner, datetime) and method.__name__ in ("now", "utcnow")
    return isinstance(owner, tuple(_patched_types)) and method.__name__ not in (
        "locked",
        "_at_fork_reinit",
    )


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
    """Finds the likes of ``default_factory=datetime.now`` and a Condition's ``acquire``.

    That takes a pass over the heap, so the answer is kept until there may be new ones.
    """

    def __init__(self) -> None:
        self._found_for: object = None
        self._patches: list[Patch] = []

    def patches(self, subject: object) -> list[Patch]:
        if self._found_for != (subject, len(sys.modules)):
            self._found_for = (subject, len(sys.modules))
            self._patches = []
            self._patches = [_rebind(m) for m in list(cpython.bound_builtins(_needs_rebinding))]
        return self._patches
