"""Both kinds of file lock.

``flock`` belongs to an open file, so the kernel keeps it. A POSIX lock belongs to a process, and
the kernel knows only one, so those are kept here.
"""

import errno
import fcntl
import math
import os
import struct
import sys
from typing import Any

from holdback.core import regions
from holdback.core.patching import Patch, register
from holdback.core.points import Point
from holdback.core.scheduler import Task
from holdback.process.files import access, kernel, naming
from holdback.process.files.descriptor_calls import duplicate, number_of
from holdback.process.files.disks import Disks
from holdback.process.files.dispatch import handle
from holdback.process.files.tables import Descriptor, Life, Record

# struct flock: its format, and where in it the type, whence, start, length and pid are.
_LAYOUT, _ORDER = (
    (struct.Struct("hhqqi"), (0, 1, 2, 3, 4))
    if sys.platform == "linux"
    else (struct.Struct("qqihh"), (3, 4, 0, 1, 2))
)
_KINDS = {fcntl.LOCK_SH: fcntl.F_RDLCK, fcntl.LOCK_EX: fcntl.F_WRLCK, fcntl.LOCK_UN: fcntl.F_UNLCK}
# For each command: what it does, and whether the lock is the open file's and not the process's.
_COMMANDS = {
    getattr(fcntl, f"F_{prefix}{name}"): (name, bool(prefix))
    for name in ("GETLK", "SETLK", "SETLKW")
    for prefix in ("", "OFD_")
    if hasattr(fcntl, f"F_{prefix}{name}")
}
_ANY_LOCK = (regions.whole(fcntl.flock),)


def _reach(disks: Disks, task: Task | None, verb: str, descriptor: Descriptor | None) -> None:
    if task is not None:
        # Closing a file frees locks too, so this conflicts with whatever is done to the file.
        paths = (descriptor.path,) if descriptor and not disks.has_hard_links else ()
        reads = naming.point(verb, "", paths, False, False).reads
        event = task.reach(Point("file", verb, "file", reads, _ANY_LOCK))
        event.result = naming.name_of(descriptor.path, disks.temporary) if descriptor else ""


def _flock(disks: Disks, task: Task | None, real: Any, file: Any, operation: int) -> None:
    descriptor = access.own(disks, task, number_of(file), claims=task is not None)
    _reach(disks, task, "unlock" if operation & fcntl.LOCK_UN else "lock", descriptor)
    file = descriptor.number if descriptor else file
    while True:
        try:
            real(file, operation | fcntl.LOCK_NB * (task is not None))
        except BlockingIOError:
            if task is None or operation & fcntl.LOCK_NB:
                raise
            # The machine's own code, or native code, may free it unannounced.
            task.wait("a file lock", disks.lock_waiters, timeout=1)
        else:
            disks.locks_changed()
            return


def _record(number: int, owner: object, kind: int, whence: int, start: int, length: int) -> Record:
    if kind not in _KINDS.values() or whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
        raise kernel.error(errno.EINVAL)
    start += (0, kernel.lseek(number, 0, os.SEEK_CUR), kernel.fstat(number).st_size)[whence]
    first = start + min(length, 0)
    if first < 0:
        raise kernel.error(errno.EINVAL)
    return Record(first, first + abs(length) if length else math.inf, kind == fcntl.F_WRLCK, owner)


def _lock(
    disks: Disks, task: Task | None, descriptor: Descriptor, command: int, kind: int, *span: int
) -> Record | None:
    """For a question, returns a lock that is in the way."""
    action, is_by_file = _COMMANDS[command]
    verb = "test lock on" if action == "GETLK" else "unlock" if kind == fcntl.F_UNLCK else "lock"
    _reach(disks, task, verb, descriptor)
    records, key = disks.records, descriptor.key
    owner = descriptor.description if is_by_file else descriptor.life
    record = _record(descriptor.number, owner, kind, *span)
    if action == "GETLK":
        return min(records.blocking(key, record), key=lambda each: each.start, default=None)
    if kind == fcntl.F_UNLCK:
        records.clear(key, owner, record.start, record.end)
    else:
        useless = os.O_RDONLY if record.is_exclusive else os.O_WRONLY
        if kernel.mode_of(descriptor.number) & os.O_ACCMODE == useless:
            raise kernel.error(errno.EBADF)
        while any(records.blocking(key, record)):
            if action == "SETLK":
                raise kernel.error(errno.EAGAIN)
            if task is None or (not is_by_file and records.would_deadlock(key, record)):
                raise kernel.error(errno.EDEADLK)
            records.wanted[task] = (key, record)
            try:
                task.wait("a file lock", disks.lock_waiters)
            finally:
                records.wanted.pop(task, None)
        records.take(key, record)
    disks.locks_changed()
    return None


def _lockable(disks: Disks, task: Task | None, file: Any) -> Descriptor | None:
    number = number_of(file)
    descriptor = access.own(disks, task, number, claims=True)
    if descriptor is None and task is not None and not task.untraced:
        kernel.fstat(number)
        access.refuse(task, f"locks descriptor {number}", "it is no file with a name")
    return descriptor


def _lockf(
    disks: Disks,
    task: Task | None,
    real: Any,
    file: Any,
    operation: int,
    length: int = 0,
    start: int = 0,
    whence: int = 0,
) -> Any:
    kind = _KINDS.get(operation & ~fcntl.LOCK_NB)
    if kind is None or (descriptor := _lockable(disks, task, file)) is None:
        return real(file, operation, length, start, whence)
    command = fcntl.F_SETLK if operation & fcntl.LOCK_NB else fcntl.F_SETLKW
    return _lock(disks, task, descriptor, command, kind, whence, start, length)


def _os_lockf(disks: Disks, task: Task | None, real: Any, fd: int, how: int, length: int) -> Any:
    ways = {
        os.F_LOCK: (fcntl.F_SETLKW, fcntl.F_WRLCK),
        os.F_TLOCK: (fcntl.F_SETLK, fcntl.F_WRLCK),
        os.F_ULOCK: (fcntl.F_SETLK, fcntl.F_UNLCK),
        os.F_TEST: (fcntl.F_GETLK, fcntl.F_RDLCK),
    }
    if how not in ways or (descriptor := _lockable(disks, task, fd)) is None:
        return real(fd, how, length)
    if _lock(disks, task, descriptor, *ways[how], os.SEEK_CUR, 0, length):
        raise kernel.error(errno.EACCES)
    return None


def _fcntl(
    disks: Disks, task: Task | None, real: Any, file: Any, command: int, arg: Any = 0
) -> Any:
    if command in (fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC):
        return duplicate(disks, task, real, number_of(file), command, arg)
    if command not in _COMMANDS or (descriptor := _lockable(disks, task, file)) is None:
        own = access.own(disks, task, number_of(file))
        return real(own.number if own else file, command, arg)
    given = bytes(arg)
    fields = list(_LAYOUT.unpack_from(given.ljust(_LAYOUT.size, b"\0")))
    other = _lock(disks, task, descriptor, command, *(fields[place] for place in _ORDER[:4]))
    if _COMMANDS[command][0] != "GETLK":
        return given
    for place, value in zip(_ORDER, _describe(other) if other else [fcntl.F_UNLCK], strict=False):
        fields[place] = value
    return (_LAYOUT.pack(*fields) + given[_LAYOUT.size :])[: len(given)]


def _describe(record: Record) -> list[int]:
    kind = fcntl.F_WRLCK if record.is_exclusive else fcntl.F_RDLCK
    length = 0 if record.end == math.inf else int(record.end) - record.start
    process = record.owner.process if isinstance(record.owner, Life) else None
    return [kind, os.SEEK_SET, record.start, length, process.pid if process else -1]


@register("fcntl")
def _patches() -> list[Patch]:
    return [
        *(handle(fcntl, "flock", _flock), handle(fcntl, "lockf", _lockf)),
        *(handle(fcntl, "fcntl", _fcntl), handle(os, "lockf", _os_lockf)),
    ]
