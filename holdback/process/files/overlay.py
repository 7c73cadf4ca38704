"""The file system as a run sees it: the real one, under a copy of whatever the run has changed.

A *path* is absolute, has no links in it, and is what the program would call the file. Its
*location* is where the kernel finds that file: at the path itself, or in the copy.
"""

import errno
import os
import stat
from collections.abc import Callable
from typing import Any, NamedTuple

from holdback.process.files import kernel
from holdback.process.files.kernel import Key
from holdback.process.files.root import COPY, Root

_MOST_LINKS = 40
_SYSTEM = ("/dev/", "/proc/", "/sys/")
_NOT_NAMES = ("", ".", "..")


class CannotCopy(Exception):
    pass


class Found(NamedTuple):
    path: str
    # A final "/" or "/.", of which the kernel makes what it will.
    ending: str = ""
    through_link: bool = False


def is_system(path: str) -> bool:
    """Devices and the kernel's own files, which have no copy."""
    return path.startswith(_SYSTEM) and not f"{path}/".startswith("/dev/shm/")


def parent_of(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def join(folder: str, name: str) -> str:
    return f"/{name}" if folder == "/" else f"{folder}/{name}"


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(join(folder, ""))


def _is_among(path: str, tops: set[str]) -> bool:
    while tops and path:
        if path in tops:
            return True
        path = path.rpartition("/")[0]
    return False


class Overlay:
    def __init__(self, make_root: Callable[[], None], on_copy: Callable[[Key, str], None]) -> None:
        self._make_root, self._on_copy = make_root, on_copy
        # The copy alone says what is at and under each of these, be it nothing.
        self._claimed: set[str] = set()
        # Real folders that have a counterpart in the copy, with the names claimed in each.
        self.merged: dict[str, set[str]] = {}
        # Those of them whose mode and times are the counterpart's.
        self._altered: set[str] = set()
        # What the machine's own code has really made in this run.
        self.made: set[str] = set()
        # What each copy stands for.
        self.originals: dict[Key, os.stat_result] = {}
        # Paths that are known to be folders. Clear it when one may have gone.
        self.folders: set[str] = set()

    def owns(self, path: str) -> bool:
        """Whether changing it changes nothing real."""
        return path.startswith(Root.prefix) or _is_among(path, self._claimed)

    def is_claimed(self, path: str) -> bool:
        return _is_among(path, self._claimed)

    def is_changed(self, path: str) -> bool:
        return path in self._altered or self.owns(path)

    def is_made(self, path: str) -> bool:
        return _is_among(path, self.made)

    def _in_copy(self, path: str) -> str:
        return Root.prefix + COPY + path

    def locate(self, path: str) -> str:
        if self.merged and (path in self._altered or _is_among(path, self._claimed)):
            return self._in_copy(path)
        return path

    def path_at(self, location: str) -> str:
        return location.removeprefix(self._in_copy("")) or "/"

    def resolve(self, text: str, follows: bool | None) -> Found:
        """Walks an absolute name as the kernel would. Only its last part may be missing.

        With None for ``follows``, a last link is not followed even if a slash comes after it.
        """
        folder, _, name = text.rpartition("/")
        if folder in self.folders and name not in _NOT_NAMES and not (follows and self._link(text)):
            return Found(text)
        left, here, links = text.split("/")[::-1], "/", 0
        ending = ""
        while left:
            name = left.pop()
            if name in _NOT_NAMES:
                here = parent_of(here) if name == ".." else here
                ending = "/." if name else ending or "/"
                continue
            path, ending = join(here, name), ""
            if is_system(path):
                rest = os.path.normpath("/".join([path, *left[::-1]]))
                return Found(rest) if is_system(rest) else self.resolve(rest, follows)
            is_last = not any(left)
            if is_last and not (follows or (left and follows is not None)):
                here = path
            elif path not in self.folders and (target := self._link(path)):
                if (links := links + 1) > _MOST_LINKS:
                    raise kernel.error(errno.ELOOP)
                here = "/" if target.startswith("/") else here
                left += target.split("/")[::-1]
            else:
                if not is_last and path not in self.folders:
                    if not stat.S_ISDIR(kernel.lstat(self.locate(path)).st_mode):
                        raise kernel.error(errno.ENOTDIR)
                    if not is_system(path + "/"):
                        self.folders.add(path)
                here = path
        return Found(here, ending, links > 0)

    def _link(self, path: str) -> str | None:
        try:
            return str(kernel.readlink(self.locate(path)))
        except OSError:
            return None

    def status(self, path: str) -> os.stat_result | None:
        return kernel.status_of(self.locate(path))

    def entries(self, path: str) -> dict[str, Any]:
        """The kernel's entry for each name in the folder."""
        if path not in self.merged or self.owns(path):
            return {entry.name: entry for entry in kernel.scandir(self.locate(path))}
        claimed = self.merged[path]
        real = kernel.scandir(path) if kernel.is_folder(path) else ()
        found = {entry.name: entry for entry in real if entry.name not in claimed}
        return found | {e.name: e for e in kernel.scandir(self._in_copy(path)) if e.name in claimed}

    def claim(self, path: str, content: bool = True) -> str:
        """Moves it into the copy, with all that is under it, and returns its new location."""
        if not self.owns(path):
            if is_system(path) or is_system(path + "/") or is_within(Root.path or "/", path):
                raise CannotCopy("it belongs to the system")
            try:
                self._merge(parent_of(path))
                self._copy(path, content)
            except OSError as error:
                raise CannotCopy(f"{error.strerror}: {error.filename or path}") from None
            self._claimed.add(path)
            self.merged[parent_of(path)].add(path.rpartition("/")[2])
        return self.locate(path)

    def alter(self, path: str) -> str:
        """``claim``, for a change to its attributes: what is in a folder stays where it is."""
        if self.is_changed(path):
            return self.locate(path)
        if not kernel.is_folder(path) or is_system(path) or is_system(path + "/"):
            return self.claim(path)
        self._merge(path)
        self._altered.add(path)
        self._finish(path, kernel.lstat(path))
        return self.locate(path)

    def _merge(self, folder: str) -> None:
        if folder not in self.merged:
            if folder == "/":
                self._make_root()
            else:
                self._merge(parent_of(folder))
            kernel.mkdir(self._in_copy(folder), 0o700)
            self.merged[folder] = set()

    def _copy(self, path: str, content: bool) -> None:
        status, target = kernel.status_of(path), self._in_copy(path)
        if status is None:
            return
        if stat.S_ISDIR(status.st_mode):
            self._merge(path)
            for name in set(kernel.listdir(path)) - self.merged[path]:
                self._copy(join(path, name), True)
            if path in self._altered:
                return
        elif stat.S_ISLNK(status.st_mode):
            kernel.symlink(kernel.readlink(path), target)
        elif not content:
            kernel.close(kernel.open(target, os.O_CREAT | os.O_EXCL, 0o600))
        elif stat.S_ISREG(status.st_mode):
            kernel.copy_content(path, target)
        else:
            raise CannotCopy(f"{path} is a pipe, a socket or a device")
        self._finish(path, status)

    def _finish(self, path: str, original: os.stat_result) -> None:
        target = self._in_copy(path)
        if not stat.S_ISLNK(original.st_mode):
            # A folder must go on taking copies of its files.
            open_to_us = stat.S_IRWXU * stat.S_ISDIR(original.st_mode)
            kernel.chmod(target, stat.S_IMODE(original.st_mode) | open_to_us)
        times = (original.st_atime_ns, original.st_mtime_ns)
        kernel.utime(target, ns=times, follow_symlinks=False)
        self.originals[kernel.key_of(kernel.lstat(target))] = original
        self._on_copy(kernel.key_of(original), target)

    def identity(self, status: os.stat_result) -> Key:
        """A file's key, which is the same before and after it is copied."""
        return kernel.key_of(self.originals.get(kernel.key_of(status), status))

    def follow(self, path: str, key: Key) -> str | None:
        """Where the real file that was at ``path`` is now, if the run has not removed it."""
        status = self.status(path)
        if status is not None and self.identity(status) == key:
            return path
        folders = [Root.path]
        while folders:
            for entry in list(kernel.scandir(folders.pop())):
                status = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode):
                    folders.append(entry.path)
                elif self.identity(status) == key:
                    return self.path_at(entry.path)
        return None
