"""The world's folders: operations on them are points, and their times are simulated."""

import contextlib
import errno
import fcntl
import functools
import io
import os
import shutil
import tempfile
import time
import weakref
from pathlib import Path
from typing import Any

from holdback.core import regions
from holdback.core.context import acting_as
from holdback.core.patching import Patch, register, simulate
from holdback.core.points import Point
from holdback.core.scheduler import Process, Scheduler, Task, running_task
from holdback.core.store import Store, Table
from holdback.core.view import wake_all
from holdback.private import cpython

_real_stat = cpython.clone(os.stat)
_real_time = cpython.clone(time.time)
_MEMORY = "/dev/shm"
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT


class _Root:
    """One folder for a whole search, so that paths are the same in each of its runs."""

    path: str | None = None


def scratch_parent() -> str | None:
    """Memory, where there is room: a database's syncs would otherwise be most of a run."""
    roomy = os.access(_MEMORY, os.W_OK) and shutil.disk_usage(_MEMORY).free > 1 << 30
    return _MEMORY if roomy else None


def _make_root() -> str:
    return os.path.realpath(tempfile.mkdtemp(prefix="holdback-", dir=scratch_parent()))


def remove_root() -> None:
    if _Root.path is not None:
        shutil.rmtree(_Root.path, ignore_errors=True)
        _Root.path = None


class Disks(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        self._clock = scheduler.clock
        self._folders: dict[str, Path] = {}
        self._began = _real_time() - 2
        # Files written since the clock last moved, and by which node.
        self.written: dict[str, str] = {}
        self.open_files: weakref.WeakKeyDictionary[Any, tuple[Process, str]]
        self.open_files = weakref.WeakKeyDictionary()
        self.descriptors: dict[int, tuple[Process, os.stat_result]] = {}
        self.lock_waiters: list[Task] = []
        scheduler.clock.before_moving.append(self._stamp_written)

    def folder(self, name: str) -> Path:
        if name not in self._folders:
            with acting_as(None):
                _Root.path = _Root.path or _make_root()
                self._folders[name] = Path(_Root.path, name)
                self._folders[name].mkdir()
        return self._folders[name]

    def erase(self, name: str) -> None:
        if name in self._folders:
            shutil.rmtree(self._folders[name])
            self._folders[name].mkdir()

    def stamp(self, path: Any, node: str) -> None:
        """Replaces a time that the kernel wrote with the simulated one."""
        with contextlib.suppress(OSError):
            if self._began <= _real_stat(path).st_mtime <= _real_time() + 2:
                now = self._clock.wall(node) * 1000
                os.utime(path, ns=(now, now))

    def _stamp_written(self) -> None:
        for path, node in self.written.items():
            self.stamp(path, node)
        self.written.clear()
        for file, (process, _) in list(self.open_files.items()):
            if not file.closed:
                self.stamp(file.fileno(), process.node)

    def watch(self, process: Process) -> None:
        if Disks not in process.data:
            process.data[Disks] = True
            process.on_death.append(lambda: self._cut_off(process))

    def _cut_off(self, process: Process) -> None:
        """Points a dead process's descriptors at nothing: no buffer is flushed, no lock kept."""
        owned = [
            f.fileno() for f, (p, _) in self.open_files.items() if p is process and not f.closed
        ]
        for descriptor in owned + self._raw_descriptors(process):
            nothing = os.open(os.devnull, os.O_RDWR)
            os.dup2(nothing, descriptor, inheritable=False)
            if descriptor in self.descriptors:
                self.descriptors[descriptor] = (process, os.fstat(nothing))
            os.close(nothing)
        wake_all(self.lock_waiters)

    def _raw_descriptors(self, process: Process | None) -> list[int]:
        found = []
        for descriptor, (owner, opened) in self.descriptors.items():
            with contextlib.suppress(OSError):
                if process in (None, owner) and os.path.samestat(opened, os.fstat(descriptor)):
                    found.append(descriptor)
        return found

    def snapshot(self) -> dict[str, Table]:
        rows: list[list[object]] = [
            [world_path(path), path.stat().st_size]
            for folder in self._folders.values()
            for path in sorted(folder.rglob("*"))
            if path.is_file() and not path.name.endswith(("-journal", "-wal", "-shm"))
        ]
        return {"files": (["path", "bytes"], rows)} if rows else {}

    def close(self) -> None:
        for file in list(self.open_files):
            file.close()
        for descriptor in self._raw_descriptors(None):
            os.close(descriptor)
        for folder in self._folders.values():
            shutil.rmtree(folder, ignore_errors=True)


def world_path(path: Any) -> str | None:
    """The path from the world's root, or None for one outside it."""
    root = _Root.path
    if root is None or isinstance(path, int):
        return None
    try:
        text = os.fsdecode(path)
    except TypeError:
        return None
    return text[len(root) + 1 :] if text.startswith(root + os.sep) else None


def note_written(path: str) -> None:
    """For a store that writes to a file by itself: its time is to be the simulated one."""
    task = running_task()
    task.scheduler.state(Disks).written[path] = task.process.node


def _point(verb: str, name: str, writes: bool = False, *others: str) -> Point:
    """Whatever is under a folder counts as touched with it."""
    touched = tuple(
        region
        for each in (name, *others)
        for region in (regions.key(Disks, each), regions.prefix(Disks, each + os.sep))
    )
    return Point("file", verb, name, touched * (not writes), touched * writes)


def _opened(task: Task, name: str, path: Any, writes: bool) -> None:
    disks = task.scheduler.state(Disks)
    disks.watch(task.process)
    if writes:
        disks.written[os.fsdecode(path)] = task.process.node
        task.made_progress()
        # Here the file may be empty, which is what a crash or a reader could find.
        task.reach(_point("open", name).at("after"))


def _open(task: Task, real: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    name, writes = world_path(file), not set(mode).isdisjoint("wax+")
    if writes and not task.process.alive:
        task.die()
    if name is not None:
        task.reach(_point("open", name, writes))
    handle = real(file, mode, *args, **kwargs)
    disks = task.scheduler.state(Disks)
    if disks.descriptors.pop(handle.fileno(), None) or name is not None:
        disks.open_files[handle] = (task.process, name or "")
    if name is not None:
        _opened(task, name, file, writes)
    return handle


def _os_open(task: Task, real: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> int:
    name, writes = world_path(path), bool(flags & _WRITING)
    if name is not None:
        task.reach(_point("open", name, writes))
    descriptor: int = real(path, flags, *args, **kwargs)
    if name is not None:
        task.scheduler.state(Disks).descriptors[descriptor] = (task.process, _real_stat(descriptor))
        _opened(task, name, path, writes)
    return descriptor


def _os_close(task: Task, real: Any, descriptor: int) -> None:
    task.scheduler.state(Disks).descriptors.pop(descriptor, None)
    real(descriptor)


def _change(verb: str, task: Task, real: Any, /, *args: Any, **kwargs: Any) -> Any:
    paths = [*args, *kwargs.values()][: 2 if verb in ("rename", "link") else 1]
    name = world_path(paths[-1]) if paths else None
    if name is not None or not task.process.alive:
        task.reach(_point(verb, name or "", True, *filter(None, map(world_path, paths[:-1]))))
        task.scheduler.state(Disks).written[os.fsdecode(paths[-1])] = task.process.node
    return real(*args, **kwargs)


def _stat(task: Task, real: Any, path: Any, **kwargs: Any) -> Any:
    name, disks = world_path(path), task.scheduler.state(Disks)
    if name is not None:
        task.reach(_point("stat", name))
    elif not isinstance(path, int) or not (
        path in disks.descriptors
        or any(not f.closed and f.fileno() == path for f in disks.open_files)
    ):
        return real(path, **kwargs)
    disks.stamp(path, task.process.node)
    kind, (fields, extra) = real(path, **kwargs).__reduce__()
    # The change time cannot be set, so it is shown equal to the modification time.
    extra |= {"st_ctime": extra["st_mtime"], "st_ctime_ns": extra["st_mtime_ns"]}
    return kind((*fields[:9], fields[8]), extra)


def _listdir(task: Task, real: Any, path: Any = ".") -> Any:
    name = world_path(path)
    if name is None:
        return real(path)
    task.reach(_point("list", name))
    return sorted(real(path))


def _scandir(task: Task, real: Any, path: Any = ".") -> Any:
    if world_path(path) is not None:
        for entry in os.listdir(path):
            task.scheduler.state(Disks).stamp(os.path.join(path, entry), task.process.node)
    return real(path)


def _utime(task: Task, real: Any, path: Any, *args: Any, **kwargs: Any) -> None:
    name = world_path(path)
    if name is not None or not task.process.alive:
        task.reach(_point("set time of", name or "", True))
    real(path, *args, **kwargs)
    if name is not None:
        task.scheduler.state(Disks).written[os.fsdecode(path)] = task.process.node


def _flock(task: Task, real: Any, file: Any, operation: int) -> None:
    waiters = task.scheduler.state(Disks).lock_waiters
    verb = "unlock" if operation & fcntl.LOCK_UN else "lock"
    task.reach(Point("file", verb, "file", writes=(regions.whole(fcntl.flock),)))
    while True:
        try:
            real(file, operation | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno != errno.EWOULDBLOCK or operation & fcntl.LOCK_NB:
                raise
            # Closing a file frees its lock unannounced, so look again now and then.
            task.wait("a file lock", waiters, timeout=1)
        else:
            wake_all(waiters)
            return


class _KeepCapabilities:
    """A redirected function hashes differently, and shutil looks for these in os's sets."""

    _SETS = (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks)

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


@register("os")
def _patches() -> list[Patch]:
    verbs = {"replace": "rename", "unlink": "remove"}
    changes = ("rename", "replace", "remove", "unlink", "mkdir", "rmdir", "link", "truncate")
    on_os = [
        *(
            simulate(os, name, functools.partial(_change, verbs.get(name, name)))
            for name in changes
        ),
        *(simulate(os, name, _stat) for name in ("stat", "lstat", "fstat")),
        simulate(os, "open", _os_open),
        simulate(os, "close", _os_close),
        simulate(os, "listdir", _listdir),
        simulate(os, "scandir", _scandir),
        simulate(os, "utime", _utime),
    ]
    return [_KeepCapabilities(on_os), simulate(io, "open", _open), simulate(fcntl, "flock", _flock)]
