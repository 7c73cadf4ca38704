"""The functions of ``os`` that take a descriptor."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from holdback.core.patching import Patch, register
from holdback.core.scheduler import Task
from holdback.process.files import access, kernel
from holdback.process.files.disks import Disks
from holdback.process.files.dispatch import os_patches
from holdback.process.files.tables import Descriptor

# For each function, the verb for each of its leading arguments.
_VERBS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("read", "pread", "readv", "preadv", "readinto"), ("read",)),
    **dict.fromkeys(("write", "pwrite", "writev", "pwritev"), ("write",)),
    **dict.fromkeys(("ftruncate", "posix_fallocate"), ("truncate",)),
    **dict.fromkeys(("fsync", "fdatasync"), ("sync",)),
    **dict.fromkeys(("copy_file_range", "splice"), ("read", "write")),
    "sendfile": ("write", "read"),
    "fchmod": ("chmod",),
    "fchown": ("chown",),
}
_ATTRIBUTES = ("chmod", "chown")
WRITES = ("write", "truncate", *_ATTRIBUTES)
# Asked about descriptors that are not files'. Each gives the result, or NotImplemented.
others: list[Callable[..., Any]] = []


def _elsewhere(task: Task | None, name: str, number: int, *args: Any) -> Any:
    if task is None or task is task.scheduler.server:
        return NotImplemented
    results = (each(task, name, number, *args) for each in others)
    return next((each for each in results if each is not NotImplemented), NotImplemented)


def number_of(file: Any) -> Any:
    """Anything else is left for the real function to refuse."""
    return file.fileno() if hasattr(file, "fileno") else file


def _call(
    verbs: dict[str, str], disks: Disks, task: Task | None, real: Any, *args: Any, **kwargs: Any
) -> Any:
    given = list(args)
    for index, (keyword, verb) in enumerate(verbs.items()):
        holder: Any = given if index < len(given) else kwargs
        key = index if holder is given else keyword
        number = number_of(kwargs.get(keyword) if holder is kwargs else given[index])
        if isinstance(number, int):
            if descriptor := access.own(disks, task, number, claims=verb in _ATTRIBUTES):
                access.use(disks, task, descriptor, verb, verb in WRITES)
                holder[key] = descriptor.number
            elif (
                result := _elsewhere(task, real.__name__, number, *args[1:])
            ) is not NotImplemented:
                return result
    return real(*given, **kwargs)


def _seek(disks: Disks, task: Task | None, real: Any, number: int, offset: int, whence: int) -> Any:
    if descriptor := access.own(disks, task, number):
        number = descriptor.number
        if whence >= os.SEEK_END:  # which tells the size
            access.use(disks, task, descriptor, "seek", False)
    return real(number, offset, whence)


def _fstat(disks: Disks, task: Task | None, real: Any, fd: int) -> Any:
    descriptor = access.own(disks, task, fd)
    if descriptor is None:
        status = real(fd)
        return disks.shown(status) if kernel.key_of(status) in disks.overlay.originals else status
    access.use(disks, task, descriptor, "fstat", False)
    if descriptor.is_real:
        return real(descriptor.number)
    if task is not None:
        disks.stamp(disks.overlay.locate(descriptor.path), task.process.node)
    return disks.shown(real(descriptor.number))


def closing(disks: Disks, task: Task | None, descriptor: Descriptor) -> None:
    access.use(disks, task, descriptor, "close", not descriptor.is_real)
    disks.forget(descriptor.number)


def _close(disks: Disks, task: Task | None, real: Any, fd: int) -> None:
    descriptor = disks.descriptors.get(fd)
    if task is not None and task is not disks.scheduler.server:
        descriptor = access.own(disks, task, fd)
    if descriptor is None:
        if _elsewhere(task, "close", fd) is not NotImplemented:
            return
        disks.forget(fd)
    else:
        closing(disks, task, descriptor)
    real(descriptor.number if descriptor else fd)


def duplicate(disks: Disks, task: Task | None, real: Any, fd: int, *args: Any) -> int:
    descriptor = access.own(disks, task, fd)
    number: int = real(descriptor.number if descriptor else fd, *args)
    disks.ignored.discard(number)
    if descriptor is not None:
        disks.track(descriptor.life, number, descriptor.path).description = descriptor.description
    return number


def _dup2(
    disks: Disks, task: Task | None, real: Any, fd: int, fd2: int, inheritable: bool = True
) -> Any:
    source, target = access.own(disks, task, fd), access.own(disks, task, fd2)
    if source is not None and target is None and _is_open(fd2):
        access.refuse(task, f"puts a file in place of descriptor {fd2}", "it is the test's own")
    number = target.number if target else fd2
    if fd == fd2:
        return real(fd, fd2, inheritable)
    kernel.fstat(fd)
    disks.forget(number)
    duplicate(disks, task, real, fd, number, inheritable)
    return fd2


def _is_open(number: int) -> bool:
    try:
        return bool(kernel.fstat(number))
    except OSError:
        return False


@register("os")
def _patches() -> list[Patch]:
    def by_keyword(name: str) -> dict[str, str]:
        keywords = inspect.signature(getattr(os, name)).parameters
        return dict(zip(keywords, _VERBS[name], strict=False))

    handlers: dict[str, Any] = {
        name: functools.partial(_call, by_keyword(name)) for name in _VERBS if hasattr(os, name)
    }
    handlers |= {"lseek": _seek, "fstat": _fstat, "close": _close, "dup": duplicate, "dup2": _dup2}
    return [os_patches(handlers)]
