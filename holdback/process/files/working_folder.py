"""The working folder and the umask, which each process has to itself."""

import errno
import functools
import os
from typing import Any

from holdback.core.patching import Patch, register
from holdback.core.scheduler import Task
from holdback.process.files import kernel
from holdback.process.files.access import find, named
from holdback.process.files.disks import Disks
from holdback.process.files.dispatch import os_patches


def _is_set_up(disks: Disks, task: Task | None) -> bool:
    return disks.scheduler.is_preparing or (task is None and disks.scheduler.phase == "__init__")


def _chdir(disks: Disks, task: Task | None, real: Any, path: Any = None, fd: Any = None) -> None:
    overlay, path = disks.overlay, fd if path is None else path
    if not isinstance(path, str | bytes | os.PathLike):
        path = path if isinstance(path, int) else path.fileno()
    name = (".", path, True) if isinstance(path, int) else (path, None, True)
    try:
        [(place, _, _)] = find(disks, task, "stat", False, name)
        kernel.lstat(overlay.locate(place) + "/.")
    except OSError as error:
        raise named(error, path) from None
    if task is None:  # for the sake of the machine's subprocesses and native code
        disks.start.folder = disks.start.folder or kernel.getcwd()
        disks.undo.callback(_return_to, kernel.open(".", os.O_RDONLY))
        kernel.chdir(overlay.locate(place) if overlay.owns(place) else place)
    disks.life(task).folder = place
    if _is_set_up(disks, task):
        disks.start.folder = disks.machine.folder = place


def _return_to(folder: int) -> None:
    kernel.chdir(folder)
    kernel.close(folder)


def _getcwd(convert: Any, disks: Disks, task: Task | None, real: Any) -> Any:
    folder = disks.life(task).folder
    if folder is None:
        return real()
    if not kernel.is_folder(disks.overlay.locate(folder)):
        raise kernel.error(errno.ENOENT)
    return convert(folder)


def _umask(disks: Disks, task: Task | None, real: Any, mask: int) -> int:
    actual: int = real(mask)
    real(actual)
    life = disks.life(task)
    old, life.umask = life.umask, mask & 0o777
    if _is_set_up(disks, task):
        disks.start.umask = disks.machine.umask = life.umask
    return actual if old is None else old


@register("os")
def _patches() -> list[Patch]:
    handlers: dict[str, Any] = {"chdir": _chdir, "fchdir": _chdir, "umask": _umask}
    handlers["getcwd"] = functools.partial(_getcwd, str)
    handlers["getcwdb"] = functools.partial(_getcwd, os.fsencode)
    return [os_patches(handlers)]
