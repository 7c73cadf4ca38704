"""The real file system, whatever is patched."""

import contextlib
import fcntl as _fcntl
import os
import stat as _stat
import sys
from collections.abc import Iterator

from holdback.private.cpython import clone

access, chdir, chmod, close, dup2 = map(clone, (os.access, os.chdir, os.chmod, os.close, os.dup2))
fstat, getcwd, listdir, lseek = map(clone, (os.fstat, os.getcwd, os.listdir, os.lseek))
lstat, mkdir, open, read, readlink = map(clone, (os.lstat, os.mkdir, os.open, os.read, os.readlink))
rmdir, scandir, symlink, umask = map(clone, (os.rmdir, os.scandir, os.symlink, os.umask))
unlink, utime, write, fcntl = map(clone, (os.unlink, os.utime, os.write, _fcntl.fcntl))
mknod = clone(os.mknod)

# Tells a file from every other: its device and its inode.
Key = tuple[int, int]


def key_of(status: os.stat_result) -> Key:
    return status.st_dev, status.st_ino


def error(number: int, path: str | None = None) -> OSError:
    return OSError(number, os.strerror(number), path)


def status_of(path: str) -> os.stat_result | None:
    try:
        return lstat(path)  # type: ignore[no-any-return]
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_folder(path: str) -> bool:
    status = status_of(path)
    return status is not None and _stat.S_ISDIR(status.st_mode)


def path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        return os.fsdecode(fcntl(descriptor, _fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return str(readlink(f"/proc/self/fd/{descriptor}"))


def mode_of(descriptor: int) -> int:
    """The flags with which to open its file again."""
    return int(fcntl(descriptor, _fcntl.F_GETFL)) & (os.O_ACCMODE | os.O_APPEND)


def reopen(descriptor: int, path: str) -> int:
    """Another descriptor with the same mode and position, on that file."""
    other: int = open(path, mode_of(descriptor))
    lseek(other, lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    return other


@contextlib.contextmanager
def opened(path: str, flags: int) -> Iterator[int]:
    descriptor = open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        close(descriptor)


def copy_content(source: str, target: str) -> None:
    with opened(source, os.O_RDONLY) as old, opened(target, os.O_WRONLY | os.O_CREAT) as new:
        while block := read(old, 1 << 20):
            while block:
                block = block[write(new, block) :]


def empty(folder: str) -> None:
    """Removes what is in it, whatever its permissions. Follows no link."""
    if not access(folder, os.R_OK | os.W_OK | os.X_OK):
        chmod(folder, 0o700)
    for entry in list(scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            empty(entry.path)
            rmdir(entry.path)
        else:
            unlink(entry.path)
