"""The functions of ``os`` that take a name."""

import contextlib
import errno
import functools
import os
import stat
import sys
from collections.abc import Callable
from typing import Any

from holdback.core.patching import Patch, register
from holdback.core.scheduler import Task
from holdback.process import guards
from holdback.process.files import access, kernel
from holdback.process.files.access import find, named
from holdback.process.files.disks import Disks
from holdback.process.files.dispatch import is_plain, os_patches
from holdback.process.files.overlay import is_system
from holdback.process.files.root import Root
from holdback.process.imports import is_importing

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_NEW_ONLY = os.O_CREAT | os.O_EXCL
_HARMLESS = frozenset(
    (
        *(f"/dev/{name}" for name in "null zero full tty stdout stderr fd/1 fd/2".split()),
        *("/proc/self/fd/1", "/proc/self/fd/2"),
    )
)


def _note_made(disks: Disks, path: str, location: str, is_private: bool) -> None:
    if not location.startswith(Root.prefix):
        disks.overlay.made.add(path)
        name = path.rpartition("/")[2]
        if is_private and len(name) >= 8:  # as tempfile makes them
            disks.temporary.add(name)


def _to_write(disks: Disks, task: Task | None, path: str, ending: str, flags: int) -> str:
    overlay = disks.overlay
    if overlay.owns(path):
        return overlay.locate(path)
    if is_system(path):
        if task is not None and path not in _HARMLESS:
            access.refuse(task, f"writes to {path}", "it belongs to the system")
        return path
    status = kernel.status_of(path)
    if status is None:
        if not flags & os.O_CREAT:
            raise kernel.error(errno.ENOENT)
        return access.entry_to_change(disks, task, path)
    if flags & _NEW_ONLY == _NEW_ONLY and not ending:
        raise kernel.error(errno.EEXIST)
    if stat.S_ISLNK(status.st_mode):  # with O_NOFOLLOW
        raise kernel.error(errno.ELOOP)
    if access.is_for_real(disks, task, path):
        return path
    if not kernel.access(path, os.W_OK) and flags & (_WRITING ^ os.O_CREAT):
        raise kernel.error(errno.EACCES)
    is_file = stat.S_ISREG(status.st_mode)
    if is_file and flags & os.O_TRUNC and not flags & os.O_DIRECTORY and not ending:
        with access.copying(task, path):
            return access.claim(disks, path, content=False)
    return access.file_to_change(disks, task, path)


def open_path(
    disks: Disks,
    task: Task | None,
    real: Callable[..., int],
    path: Any,
    flags: int,
    mode: int = 0o777,
    *,
    dir_fd: int | None = None,
) -> int:
    overlay, writes = disks.overlay, bool(flags & _WRITING)
    if is_plain(disks, task) and not flags & os.O_CREAT:
        number = real(path, flags, mode, dir_fd=dir_fd)
        disks.ignored.discard(number)
        return number
    follows = not flags & os.O_NOFOLLOW and flags & _NEW_ONLY != _NEW_ONLY
    try:
        [(place, ending, _)] = find(disks, task, "open", writes, (path, dir_fd, follows))
        location = _to_write(disks, task, place, ending, flags) if writes else overlay.locate(place)
        is_new = writes and not location.startswith(Root.prefix) and not overlay.status(place)
        if flags & os.O_CREAT and disks.life(task).umask is not None:
            with access.own_umask(disks, task):
                number = real(location + ending, flags, mode)
        else:
            number = real(location + ending, flags, mode)
    except OSError as error:
        raise named(error, path) from None
    disks.descriptors.pop(number, None)
    disks.ignored.discard(number)
    if is_new:
        _note_made(disks, place, location, mode == 0o600 and bool(flags & os.O_EXCL))
    if task is None or is_importing(task) or task is disks.scheduler.server:
        return number
    if is_system(place) or (not writes and access.is_unwatched(disks, task, place)):
        disks.ignored.add(number)
        return number
    disks.track(disks.life(task), number, place)
    if writes:
        disks.note_written(task, location)
        task.made_progress()
        # Here the file may be empty, which is what a crash or a reader could find.
        called = text if (text := os.fsdecode(path)).startswith(Root.prefix) else place
        disks.reach(task, "open", called, False, place, is_after=True)
    return number


def _stat(
    follows: bool,
    disks: Disks,
    task: Task | None,
    real: Any,
    path: Any,
    *,
    dir_fd: int | None = None,
    **options: Any,
) -> Any:
    if is_plain(disks, task):
        return real(path, dir_fd=dir_fd, **options)
    if isinstance(path, int):
        return os.fstat(path)
    name = (path, dir_fd, options.get("follow_symlinks", follows))
    try:
        [(place, ending, _)] = find(disks, task, "stat", False, name)
        location = disks.overlay.locate(place)
        if task is not None:
            disks.stamp(location, task.process.node)
        status = real(location + ending, **options)
    except OSError as error:
        raise named(error, path) from None
    return disks.shown(status) if location.startswith(Root.prefix) else status


def _on_attributes(
    verb: str,
    writes: bool,
    follows: bool,
    disks: Disks,
    task: Task | None,
    real: Any,
    path: Any = None,
    *args: Any,
    **options: Any,
) -> Any:
    """For a function that looks at one file or changes it, and leaves its name alone."""
    if is_plain(disks, task):
        return real(path, *args, **options)
    if isinstance(path, int):
        if descriptor := access.own(disks, task, path, claims=writes):
            access.use(disks, task, descriptor, verb, writes)
        return real(descriptor.number if descriptor else path, *args, **options)
    path = "." if path is None and verb == "attributes of" else path
    name = (path, options.pop("dir_fd", None), options.get("follow_symlinks", follows))
    try:
        [(place, ending, _)] = find(disks, task, verb, writes, name)
        location = disks.overlay.locate(place)
        if writes:
            if verb == "truncate" and not kernel.access(location, os.W_OK):
                kernel.lstat(location)
                raise kernel.error(errno.EACCES)
            location = access.file_to_change(disks, task, place)
            if task is not None:
                disks.note_written(task, location)
        is_bytes = isinstance(os.fspath(path), bytes)
        location += ending
        return real(os.fsencode(location) if is_bytes else location, *args, **options)
    except OSError as error:
        if verb == "access":
            return False
        if verb == "set time of" and sys.version_info < (3, 13):  # whose errors name no file
            raise kernel.error(error.errno or 0) from None
        raise named(error, path) from None


def _to_make(disks: Disks, task: Task | None, path: str) -> str:
    if disks.overlay.status(path) is not None:
        raise kernel.error(errno.EEXIST)
    return access.entry_to_change(disks, task, path)


def _mkdir(
    disks: Disks,
    task: Task | None,
    real: Any,
    path: Any,
    mode: int = 0o777,
    *,
    dir_fd: int | None = None,
) -> None:
    try:
        [(place, ending, _)] = find(disks, task, "mkdir", True, (path, dir_fd, None))
        location = _to_make(disks, task, place)
        with access.own_umask(disks, task):
            real(location + ending, mode)
    except OSError as error:
        raise named(error, path) from None
    _note_made(disks, place, location, mode == 0o700)
    if task is not None:
        disks.note_written(task, location)


def _symlink(
    disks: Disks,
    task: Task | None,
    real: Any,
    src: Any,
    dst: Any,
    target_is_directory: bool = False,
    *,
    dir_fd: int | None = None,
) -> None:
    try:
        [(place, ending, _)] = find(disks, task, "symlink", True, (dst, dir_fd, None))
        real(src, _to_make(disks, task, place) + ending)
    except OSError as error:
        raise named(error, src, dst) from None


def _remove(
    is_folder: bool,
    disks: Disks,
    task: Task | None,
    real: Any,
    path: Any,
    *,
    dir_fd: int | None = None,
) -> None:
    overlay, verb = disks.overlay, "rmdir" if is_folder else "remove"
    try:
        [(place, ending, _)] = find(disks, task, verb, True, (path, dir_fd, None))
        if not overlay.owns(place):  # so that nothing is copied for an operation that fails
            if stat.S_ISDIR(kernel.lstat(overlay.locate(place)).st_mode) != is_folder:
                raise kernel.error(errno.ENOTDIR if is_folder else errno.EISDIR)
            if is_folder and ending != "/." and overlay.entries(place):
                raise kernel.error(errno.ENOTEMPTY)
            if ending == "/." or (ending and not is_folder):
                raise kernel.error(errno.EINVAL if is_folder else errno.ENOTDIR)
        location = access.entry_to_change(disks, task, place, content=False)
        real(location + ending)
    except OSError as error:
        raise named(error, path) from None
    if is_folder:
        disks.names_changed()
    if location != place and (task is None or task is disks.scheduler.server):
        _remove_original(disks, place, is_folder)


def _remove_original(disks: Disks, path: str, is_folder: bool) -> None:
    """What the machine tidies away is to be gone from the real folder too."""
    with contextlib.suppress(OSError):
        # A link that the run has replaced may lead anywhere.
        if _has_no_link(path if is_folder else os.path.dirname(path)):
            if is_folder and disks.overlay.is_made(path):
                kernel.empty(path)
            (kernel.rmdir if is_folder else kernel.unlink)(path)


def _has_no_link(folder: str) -> bool:
    return folder == "/" or (kernel.is_folder(folder) and _has_no_link(os.path.dirname(folder)))


def _relink(
    verb: str,
    disks: Disks,
    task: Task | None,
    real: Any,
    src: Any,
    dst: Any,
    *,
    src_dir_fd: int | None = None,
    dst_dir_fd: int | None = None,
    **options: Any,
) -> None:
    overlay, is_link = disks.overlay, verb == "link"
    follows = bool(options.get("follow_symlinks")) if is_link else None
    try:
        old, new = find(
            disks, task, verb, True, (src, src_dir_fd, follows), (dst, dst_dir_fd, None)
        )
        if not is_link and "/." in (old.ending, new.ending):
            raise kernel.error(errno.EBUSY)
        if not overlay.owns(old.path) and overlay.status(old.path) is None:
            raise kernel.error(errno.ENOENT)
        paths = (old.path, new.path)
        is_real = all(
            access.is_for_real(disks, task, path)
            and (path.startswith(Root.prefix) or not overlay.owns(path))
            and path not in overlay.merged
            for path in paths
        )
        if is_real:
            source, target = paths
        else:
            source, target = (access.entry_in_copy(disks, task, path) for path in paths)
        real(source + old.ending, target + new.ending, **options)
    except OSError as error:
        raise named(error, src, dst) from None
    if is_link:
        disks.has_hard_links = True
    else:
        disks.names_changed()
        disks.moved(*paths)
        if source in disks.written:
            disks.written[target] = disks.written.pop(source)
    if is_real and overlay.is_made(old.path):
        _note_made(disks, new.path, target, False)


_LOOKS = {"access": "access", "readlink": "readlink", "statvfs": "statvfs", "pathconf": "statvfs"}
_LOOKS |= dict.fromkeys(("getxattr", "listxattr"), "attributes of")
_CHANGES = {"utime": "set time of", "truncate": "truncate"}
_CHANGES |= {prefix + verb: verb for verb in ("chmod", "chown", "chflags") for prefix in ("", "l")}
_CHANGES |= dict.fromkeys(("setxattr", "removexattr"), "set attributes of")
_NOT_FOLLOWING = ("readlink", "lchmod", "lchown", "lchflags")


@register("os")
def _patches() -> list[Patch]:
    bind = functools.partial
    handlers: dict[str, Any] = {
        name: bind(_on_attributes, verb, name in _CHANGES, name not in _NOT_FOLLOWING)
        for name, verb in (_LOOKS | _CHANGES).items()
        if hasattr(os, name)
    }
    handlers |= {"stat": bind(_stat, True), "lstat": bind(_stat, False), "open": open_path}
    handlers |= {"mkdir": _mkdir, "rmdir": bind(_remove, True), "symlink": _symlink}
    handlers |= dict.fromkeys(("remove", "unlink"), bind(_remove, False))
    handlers |= dict.fromkeys(("rename", "replace"), bind(_relink, "rename"))
    handlers["link"] = bind(_relink, "link")
    refused = {"mkfifo": "makes a named pipe", "mknod": "makes a device", "chroot": "calls chroot"}
    return [os_patches(handlers), *(guards.refuse(os, *each) for each in refused.items())]
