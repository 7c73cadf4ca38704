"""Sends calls to their handlers here, during a run."""

import functools
import os
from collections.abc import Callable
from typing import Any

from holdback.core.context import active
from holdback.core.patching import Patch, replace
from holdback.core.scheduler import Task
from holdback.private.cpython import real_get_ident
from holdback.process.files.disks import Disks


def during_runs(handler: Callable[..., Any], real: Any) -> Callable[..., Any]:
    """Calls ``handler(disks, task, real, *args)`` during a run, and ``real`` at any other time.

    The task is None for the machine's own code, and for a store's.
    """

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        disks = Disks.current
        if disks is None or real_get_ident() != active.thread:
            return real(*args, **kwargs)
        task = active.task
        if task is disks.scheduler.server and task.process.alive:
            task = None
        trace = disks.scheduler.trace
        steps = len(trace)
        try:
            return handler(disks, task, real, *args, **kwargs)
        except OSError as error:
            if len(trace) > steps and trace[-1].point.kind == "file" and not trace[-1].result:
                trace[-1].result = error.strerror or type(error).__name__
            raise

    return dispatch


def handle(owner: Any, name: str, handler: Callable[..., Any]) -> Patch:
    return replace(owner, name, functools.partial(during_runs, handler))


class _KeepCapabilities:
    """A redirected function hashes differently, and shutil looks for these in os's sets."""

    _SETS = (
        *(os.supports_fd, os.supports_dir_fd),
        *(os.supports_follow_symlinks, os.supports_effective_ids),
    )

    def __init__(self, patches: list[Patch]) -> None:
        self._patches = patches

    def _rehash(self) -> None:
        for functions in self._SETS:
            members = list(functions)
            functions.clear()
            functions.update(members)

    def apply(self) -> None:
        for patch in self._patches:
            patch.apply()
        self._rehash()

    def revert(self) -> None:
        for patch in self._patches:
            patch.revert()
        self._rehash()


def os_patches(handlers: dict[str, Any]) -> Patch:
    return _KeepCapabilities([handle(os, name, handler) for name, handler in handlers.items()])


def is_plain(disks: Disks, task: Task | None) -> bool:
    """Whether this is the machine's own code, and the real files are all that it can see."""
    return task is None and not disks.overlay.merged and disks.machine.folder is None
