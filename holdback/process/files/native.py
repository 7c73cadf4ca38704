"""For libraries that open files in native code, and so must be told where those are."""

import functools
import os
import sys
from typing import Any

from holdback.core.context import active
from holdback.core.patching import Patch, register
from holdback.core.scheduler import Task, current_task, running_task
from holdback.process.files import access, kernel
from holdback.process.files.disks import Disks
from holdback.process.files.dispatch import handle
from holdback.process.files.root import Root


def native_path(name: Any, writes: bool, companions: tuple[str, ...] = ()) -> str:
    """Where the library is to open that file. This is no point.

    ``companions`` are the endings of the files that it keeps beside that one.
    """
    disks, task = Disks.current, current_task()
    assert disks is not None
    overlay = disks.overlay
    text = os.path.join(access.working_folder(disks, task), os.fsdecode(name))
    try:
        path = overlay.resolve(text, True).path
    except OSError:
        return os.path.join(os.devnull, "missing")  # the library will raise its own error
    if path.startswith(Root.prefix):
        return path
    if overlay.owns(path) or (writes and not access.is_for_real(disks, task, path)):
        with access.copying(task, path):
            for ending in ("", *companions):
                overlay.claim(path + ending)
        disks.version += 1
    elif writes and kernel.status_of(path) is None:
        overlay.made.add(path)
    return overlay.locate(path)


def is_real(location: str) -> bool:
    """Whether it is outside both the world's folders and the copy."""
    return not location.startswith(Root.prefix)


def may_change(path: str) -> bool:
    """Whether the running code may change this real file: the machine may, and a task may not."""
    disks = Disks.current
    return disks is None or access.is_for_real(disks, current_task(), path)


def is_copied(path: str) -> bool:
    """Whether the run has changed this real file, so that it is out of date."""
    disks = Disks.current
    return disks is not None and is_real(path) and disks.overlay.owns(path)


def note_written(path: str) -> None:
    """For a store that writes to a file by itself: its time is to be the simulated one."""
    task = running_task()
    task.scheduler.state(Disks).note_written(task, path)


def _open_dbm(
    disks: Disks, task: Task | None, real: Any, name: Any, flag: str = "r", *args: Any
) -> Any:
    writes = not flag.startswith("r")
    access.find(disks, task, "open", writes, (name, None, True))
    return real(native_path(name, writes, (".db", ".dir", ".pag")), flag, *args)


def _dbm_patches(module: str) -> list[Patch]:
    return [handle(sys.modules[module], "open", _open_dbm)]


for _module in ("dbm.gnu", "dbm.ndbm"):
    register(_module)(functools.partial(_dbm_patches, _module))


def store_folder(name: str) -> str:
    """A folder of the world's, for a store's own files."""
    return str(active.scheduler.state(Disks).folder(f"({name})"))
