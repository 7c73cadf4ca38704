"""Listing a folder, part of which may be real and part in the copy."""

import os
import stat
from collections.abc import Iterator
from typing import Any, Self

from holdback.core.patching import Patch, register
from holdback.core.scheduler import Task
from holdback.process.files.access import find, named
from holdback.process.files.disks import Disks
from holdback.process.files.dispatch import is_plain, os_patches


class Entry:
    """An ``os.DirEntry`` that looks at its file through the run's view."""

    def __init__(self, real: Any, name: Any, folder: Any) -> None:
        self.name = name
        self._folder = folder if isinstance(folder, int) else None
        self.path = os.path.join(folder, name) if self._folder is None else name
        self._real = real
        self._statuses: dict[bool, os.stat_result] = {}

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return os.DirEntry

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        follows = follow_symlinks and self.is_symlink()
        if follows not in self._statuses:
            self._statuses[follows] = os.stat(
                self.path, dir_fd=self._folder, follow_symlinks=follows
            )
        return self._statuses[follows]

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_symlink(self) -> bool:
        return bool(self._real.is_symlink())

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        if follow_symlinks and self.is_symlink():
            return self._leads_to(stat.S_IFDIR)
        return bool(self._real.is_dir(follow_symlinks=False))

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        if follow_symlinks and self.is_symlink():
            return self._leads_to(stat.S_IFREG)
        return bool(self._real.is_file(follow_symlinks=False))

    def _leads_to(self, kind: int) -> bool:
        try:
            return stat.S_IFMT(self.stat().st_mode) == kind
        except FileNotFoundError:
            return False


class Scan:
    def __init__(self, entries: list[Entry]) -> None:
        self._left: Iterator[Entry] = iter(entries)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Entry:
        return next(self._left)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._left = iter(())


def _entries(disks: Disks, task: Task | None, path: Any) -> list[tuple[Any, Any]]:
    """Sorted, because the kernel's order differs between file systems."""
    name = (".", path, True) if isinstance(path, int) else (path, None, True)
    try:
        [found] = find(disks, task, "list", False, name)
        entries = disks.overlay.entries(found.path)
    except OSError as error:
        raise named(error, path) from None
    convert: Any = os.fsencode if isinstance(os.fspath(name[0]), bytes) else str
    return [(convert(each), entries[each]) for each in sorted(entries)]


def _listdir(disks: Disks, task: Task | None, real: Any, path: Any = None) -> Any:
    if is_plain(disks, task):
        return real(path)
    return [name for name, _ in _entries(disks, task, "." if path is None else path)]


def _scandir(disks: Disks, task: Task | None, real: Any, path: Any = None) -> Any:
    if is_plain(disks, task):
        return real(path)
    path = "." if path is None else path
    return Scan([Entry(entry, name, path) for name, entry in _entries(disks, task, path)])


@register("os")
def _patches() -> list[Patch]:
    return [os_patches({"listdir": _listdir, "scandir": _scandir})]
