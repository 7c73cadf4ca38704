"""One run's files: the world's folders, the copy, and what each process has open."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from holdback.core.context import acting_as
from holdback.core.scheduler import Process, Scheduler, Task
from holdback.core.store import Store, Table
from holdback.core.trace import Event
from holdback.core.view import wake_all
from holdback.private.cpython import clone
from holdback.process.files import kernel, naming
from holdback.process.files.kernel import Key
from holdback.process.files.overlay import Overlay, is_within
from holdback.process.files.root import Root, make_root, world_path
from holdback.process.files.tables import Descriptor, Life, Records

_real_time = clone(time.time)


class Disks(Store):
    # Those of the run in progress.
    current: "Disks | None" = None

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.overlay = Overlay(self._make_root, self._retarget)
        self.machine = Life(None)
        # What each process starts with.
        self.start = Life(None)
        self.descriptors: dict[int, Descriptor] = {}
        # Descriptors that are known to be none of the run's business.
        self.ignored: set[int] = set()
        self.records = Records()
        self.lock_waiters: list[Task] = []
        # Files written since the clock last moved, and by which node.
        self.written: dict[str, str] = {}
        # Random names that the machine's own code has given to real files.
        self.temporary: set[str] = set()
        # Raised with each change to what a name leads to.
        self.version = 0
        self.has_hard_links = False
        # Puts back what the run has done to the real process.
        self.undo = contextlib.ExitStack()
        self._lives: dict[Process, Life] = {}
        self._folders: dict[str, Path] = {}
        self._began = _real_time() - 2
        scheduler.clock.before_moving.append(self._stamp_written)
        tempfile.gettempdir()  # the first call tries folders out, and only one run would see that
        Disks.current = self

    @contextlib.contextmanager
    def for_real(self) -> Iterator[None]:
        """Within this, files are as they are outside a simulation."""
        Disks.current = None
        try:
            with acting_as(None):
                yield
        finally:
            Disks.current = self

    def _make_root(self) -> None:
        if not Root.path:
            with self.for_real():
                make_root()

    def folder(self, name: str) -> Path:
        if name not in self._folders:
            self._make_root()
            kernel.mkdir(Root.prefix + name)
            self._folders[name] = Path(Root.prefix + name)
        return self._folders[name]

    def erase(self, name: str) -> None:
        if name in self._folders:
            with contextlib.suppress(FileExistsError):
                kernel.mkdir(self._folders[name])
            kernel.empty(str(self._folders[name]))
            self.names_changed()

    def names_changed(self) -> None:
        self.version += 1
        self.overlay.folders.clear()

    def life(self, task: Task | None) -> Life:
        if task is None:
            return self.machine
        life = self._lives.get(task.process)
        if life is None:
            life = self._lives[task.process] = Life(
                task.process, self.start.folder, self.start.umask
            )
            task.process.on_death.append(lambda: self._cut_off(life))
        return life

    def moved(self, old: str, new: str) -> None:
        """Open files and working folders go with what is renamed."""
        for descriptor in self.descriptors.values():
            if is_within(descriptor.path, old):
                descriptor.path = new + descriptor.path[len(old) :]
        for life in (self.machine, self.start, *self._lives.values()):
            if life.folder is not None and is_within(life.folder, old):
                life.folder = new + life.folder[len(old) :]

    def reach(
        self, task: Task, verb: str, path: str, writes: bool, *touched: str, is_after: bool = False
    ) -> Event:
        name = naming.name_of(path, self.temporary)
        touched = () if self.has_hard_links else touched
        return task.reach(naming.point(verb, name, touched, writes, is_after))

    def note_written(self, task: Task, location: str) -> None:
        self.written[location] = task.process.node

    def stamp(self, location: str, node: str) -> None:
        """Replaces a time that the kernel wrote with the simulated one."""
        if location.startswith(Root.prefix):
            with contextlib.suppress(OSError):
                if self._began <= kernel.lstat(location).st_mtime <= _real_time() + 2:
                    now = self.scheduler.clock.wall(node) * 1000
                    kernel.utime(location, ns=(now, now), follow_symlinks=False)

    def _stamp_written(self) -> None:
        for location, node in self.written.items():
            self.stamp(location, node)
        self.written.clear()

    def shown(self, status: os.stat_result) -> os.stat_result:
        """A file of the run's, as the program is to see it."""
        reduced: Any = status.__reduce__()
        fields, extra = reduced[1]
        device, inode = self.overlay.identity(status)
        # The change time cannot be set, so it is shown equal to the modification time.
        extra |= {"st_ctime": extra["st_mtime"], "st_ctime_ns": extra["st_mtime_ns"]}
        return os.stat_result((fields[0], inode, device, *fields[3:9], fields[8]), extra)

    def track(self, life: Life, number: int, path: str) -> Descriptor:
        key, is_real = kernel.key_of(kernel.fstat(number)), not self.overlay.is_changed(path)
        self.ignored.discard(number)
        descriptor = self.descriptors[number] = Descriptor(number, life, path, key, is_real)
        return descriptor

    def forget(self, number: int) -> None:
        """Call this just before the descriptor is closed."""
        self.ignored.discard(number)
        descriptor = self.descriptors.pop(number, None)
        if descriptor is not None and self.records.held:
            key, description = descriptor.key, descriptor.description
            self.records.clear(key, descriptor.life)
            if all(each.description is not description for each in self.descriptors.values()):
                self.records.clear(key, description)
        if descriptor is not None:
            self.locks_changed()

    def locks_changed(self) -> None:
        # A check runs whenever a waiter has tried again, so it must not wake one.
        if self.lock_waiters and self.scheduler.phase != "invariant":
            wake_all(self.lock_waiters)

    def is_open(self, descriptor: Descriptor) -> bool:
        """Native code may have closed it, and the number may have been given out again."""
        try:
            return kernel.key_of(kernel.fstat(descriptor.number)) == descriptor.key
        except OSError:
            return False

    def _point_at(self, descriptor: Descriptor, other: int) -> None:
        kernel.dup2(other, descriptor.number, inheritable=False)
        kernel.close(other)
        descriptor.key = kernel.key_of(kernel.fstat(descriptor.number))
        descriptor.is_real = False

    def _retarget(self, original: Key, location: str) -> None:
        """Whoever has a real file open goes on with its copy."""
        for descriptor in self.descriptors.values():
            if descriptor.is_real and descriptor.key == original and self.is_open(descriptor):
                self._point_at(descriptor, kernel.reopen(descriptor.number, location))

    def _cut_off(self, life: Life) -> None:
        """Points a dead process's descriptors at nothing: no buffer is flushed, no lock kept."""
        for descriptor in self.descriptors.values():
            if descriptor.life is life:
                self.records.clear(descriptor.key, life)
                self.records.clear(descriptor.key, descriptor.description)
                if self.is_open(descriptor):
                    self._point_at(descriptor, kernel.open(os.devnull, os.O_RDWR))
        wanted = self.records.wanted
        self.records.wanted = {task: wanted[task] for task in wanted if task.process.alive}
        wake_all(self.lock_waiters)

    def snapshot(self) -> dict[str, Table]:
        with acting_as(None):
            rows: list[list[object]] = [
                [world_path(path), path.stat().st_size]
                for folder in self._folders.values()
                for path in sorted(folder.rglob("*"))
                if path.is_file() and not path.name.endswith(("-journal", "-wal", "-shm"))
            ]
        return {"files": (["path", "bytes"], rows)} if rows else {}

    def close(self) -> None:
        Disks.current = None
        with self.undo:
            for descriptor in self.descriptors.values():
                file = None if descriptor.file is None else descriptor.file()
                if file is not None:
                    file.close()
                elif self.is_open(descriptor):
                    kernel.close(descriptor.number)
            for life in (self.machine, *self._lives.values()):
                life.files.clear()
        if Root.path:
            kernel.empty(Root.path)
