"""Refuses what the scheduler cannot control, so that nothing real is touched."""

import os
import subprocess
import sys
from typing import Any, NoReturn

from holdback.core import view
from holdback.core.frames import own_source
from holdback.core.patching import Patch, register, simulate
from holdback.core.scheduler import Task, current_scheduler
from holdback.errors import Escape, UsageError
from holdback.private import stdlib
from holdback.process.threads import is_stray

_FAKE_IT = "Replace it with a fake in the test, or write an adapter for it."


def escape(task: view.Task, what: str, remedy: str = _FAKE_IT) -> NoReturn:
    source = own_source(sys._getframe())
    where = f" at {source}\n    {source.text}\n" if source else ". "
    task.fail(Escape(f"{task.label} {what}{where}holdback does not simulate that. {remedy}"))


def refuse_outside_tasks(what: str, reading: str) -> None:
    """For a store's client that the machine's own code calls. Other code is left alone."""
    scheduler = current_scheduler()
    if scheduler is None and not is_stray():
        return
    place = f"the machine's {scheduler.phase}" if scheduler else "a thread started by the machine"
    error = UsageError(
        f"{what} is used directly in {place}, where it is not simulated. Use one of:\n"
        "    self.node.call(lambda app: ...)   # an operation of the program\n"
        "    self.world.prepare(lambda: ...)   # set-up\n"
        f"    {reading}   # a check"
    )
    if scheduler is not None:
        scheduler.fail(error)
    raise error


def refuse(owner: Any, name: str, what: str, remedy: str = _FAKE_IT) -> Patch:
    return simulate(owner, name, lambda task, *_, **__: escape(task, what, remedy))


def _unnamed_semaphore(_: Task, real: Any, *args: Any, ctx: Any) -> None:
    real(*args, ctx=sys.modules["multiprocessing"].get_context("fork"))


@register("multiprocessing.synchronize")
def _semaphore_patches() -> list[Patch]:
    """Only one for forked children loses its name at once. Any other would outlive the test."""
    semaphore = sys.modules["multiprocessing.synchronize"].SemLock
    return [simulate(semaphore, "__init__", _unnamed_semaphore)]


@register("subprocess")
def _patches() -> list[Patch]:
    spawns = "fork forkpty system posix_spawn posix_spawnp execv execve".split()
    return [
        *(refuse(os, name, f"starts a process (os.{name})") for name in spawns),
        refuse(*stdlib.FORK_EXEC, "starts a process", "Make each process a node."),
        *(
            refuse(*place, "starts a real thread", "Use threading.Thread, which is.")
            for place in [stdlib.JOINABLE_THREAD]
            if hasattr(*place)
        ),
        refuse(subprocess.Popen, "__init__", "starts a subprocess"),
    ]
