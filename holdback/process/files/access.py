"""From a name or a descriptor to the place where an operation is to be carried out."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import Any, NoReturn

from holdback.core.scheduler import Task
from holdback.process.files import kernel, naming
from holdback.process.files.disks import Disks
from holdback.process.files.overlay import CannotCopy, Found, is_system, join, parent_of
from holdback.process.files.root import Root
from holdback.process.files.tables import Descriptor
from holdback.process.guards import escape
from holdback.process.imports import is_importing

# A name, the descriptor of the folder that it is relative to, and whether to follow a last link.
Name = tuple[Any, int | None, bool | None]


def refuse(task: Task | None, what: str, why: object) -> NoReturn:
    if task is None:
        raise PermissionError(errno.EPERM, f"holdback cannot copy this file ({why})", what)
    escape(task, f"{what} ({why})", "Use a plain file under node.disk or world.disk.")


@contextlib.contextmanager
def copying(task: Task | None, path: str) -> Iterator[None]:
    try:
        yield
    except CannotCopy as error:
        refuse(task, f"changes {path}, which cannot be copied", error)


def working_folder(disks: Disks, task: Task | None) -> str:
    return disks.life(task).folder or str(kernel.getcwd())


def _absolute(disks: Disks, task: Task | None, given: Any, folder: int | None) -> str:
    text = os.fsdecode(given)
    if text.startswith("/"):
        return text
    if not text:
        raise kernel.error(errno.ENOENT)
    if folder is None:
        return join(working_folder(disks, task), text)
    if not stat.S_ISDIR(kernel.fstat(folder).st_mode):
        raise kernel.error(errno.ENOTDIR)
    return join(disks.overlay.path_at(kernel.path_of(folder)), text)


def is_unwatched(disks: Disks, task: Task, path: str) -> bool:
    """Whether reading it is no point."""
    if not task.process.alive:
        return task is disks.scheduler.server or not path.startswith(Root.prefix)
    if disks.overlay.is_changed(path):
        return False
    return bool(task.untraced) or naming.is_fixture(path) or naming.is_for_a_library()


def is_for_real(disks: Disks, task: Task | None, path: str) -> bool:
    """Whether a change to a real file is the test's own doing, and so stays out of the copy."""
    overlay = disks.overlay
    if task is None:
        return True
    if task is disks.scheduler.server:  # the machine's finalisers run now, with the program's
        return overlay.is_made(path)
    # A module outlives the run that imports it, and so must the new files that it relies on.
    return is_importing(task) and (
        ".pyc" in path or overlay.is_made(path) or kernel.status_of(path) is None
    )


def find(disks: Disks, task: Task | None, verb: str, writes: bool, *names: Name) -> list[Found]:
    """Passes the operation's point, which is named after the last name, then resolves the names."""
    overlay = disks.overlay
    texts = [_absolute(disks, task, given, folder) for given, folder, _ in names]

    def resolve() -> list[Found]:
        if verb == "link":  # which looks its source up first
            source = overlay.resolve(texts[0], names[0][2])
            kernel.lstat(overlay.locate(source.path) + source.ending)
        return [overlay.resolve(text, name[2]) for text, name in zip(texts, names, strict=True)]

    if task is None:
        return resolve()
    try:
        found = resolve()
        path, touched = found[-1].path, [each.path for each in found if not each.through_link]
    except OSError:
        found, path, touched = [], os.path.normpath(texts[-1]), []
    if writes:
        is_point = not is_system(path) and not (
            task is disks.scheduler.server and overlay.is_made(path)
        )
    else:
        # How deep the real folders go differs between computers, and realpath looks at each.
        is_point = not is_unwatched(disks, task, path) and (
            verb != "stat" or overlay.is_changed(path) or not kernel.is_folder(path)
        )
    if not is_point:
        return found or resolve()
    version = disks.version
    called = texts[-1] if texts[-1].startswith(Root.prefix) else path
    disks.reach(task, verb, called, writes, *touched * (len(touched) == len(names)))
    if version != disks.version:
        texts = [_absolute(disks, task, given, folder) for given, folder, _ in names]
    return found if found and version == disks.version else resolve()


def entry_to_change(disks: Disks, task: Task | None, path: str, content: bool = True) -> str:
    """The location at which to make or remove it."""
    overlay = disks.overlay
    if overlay.owns(path) or path in overlay.merged or not is_for_real(disks, task, path):
        return entry_in_copy(disks, task, path, content)
    disks.version += 1
    return path


def entry_in_copy(disks: Disks, task: Task | None, path: str, content: bool = True) -> str:
    overlay = disks.overlay
    disks.version += 1
    if overlay.owns(path):
        return overlay.locate(path)
    folder = parent_of(path)
    if not kernel.access(overlay.locate(folder), os.W_OK | os.X_OK):
        raise kernel.error(errno.EACCES)
    with copying(task, path):
        location = claim(disks, path, content)
        overlay.alter(folder)
    return location


def claim(disks: Disks, path: str, content: bool) -> str:
    is_open = any(each.path == path for each in disks.descriptors.values())
    return disks.overlay.claim(path, content or is_open)


def file_to_change(disks: Disks, task: Task | None, path: str) -> str:
    """The location at which to change the content or the attributes of what is there."""
    overlay = disks.overlay
    if overlay.is_changed(path) or is_for_real(disks, task, path):
        return overlay.locate(path)
    kernel.lstat(path)
    with copying(task, path):
        return overlay.alter(path)


def named(error: OSError, first: Any, second: Any = None) -> OSError:
    """The error, about the names that the program gave."""
    error.filename = first if isinstance(first, int) else os.fspath(first)
    if second is not None:
        error.filename2 = os.fspath(second)
    return error


@contextlib.contextmanager
def own_umask(disks: Disks, task: Task | None) -> Iterator[None]:
    mask = disks.life(task).umask
    if mask is None:
        yield
        return
    saved = kernel.umask(mask)
    try:
        yield
    finally:
        kernel.umask(saved)


def own(
    disks: Disks, task: Task | None, number: int, claims: bool = False, file: Any = None
) -> Descriptor | None:
    """The process's own descriptor for that number, or None if it is to be used as it is.

    One that was inherited is opened again, so that its file can be a copy, and so that its
    position and its locks are each process's own. ``claims`` is for a lock or a new attribute.
    ``file`` is the object through which it is used.
    """
    life, descriptor = disks.life(task), disks.descriptors.get(number)
    if descriptor is None or descriptor.life is not life:
        if number in disks.ignored and not claims:
            return None
        if task is None and not claims and not (disks.overlay.merged or life.descriptors):
            return None
        descriptor = _inherit(disks, task, number, claims, file)
    if claims and descriptor is not None and descriptor.is_real:
        if kernel.fstat(descriptor.number).st_nlink:
            with copying(task, descriptor.path):
                disks.overlay.alter(descriptor.path)
    return descriptor


def _is_a_plain_file(number: int, status: os.stat_result) -> bool:
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)) or not status.st_nlink:
        return False
    for stream in (0, 1, 2):
        with contextlib.suppress(OSError):
            if number == stream or os.path.samestat(status, kernel.fstat(stream)):
                return False
    return True


def _inherit(
    disks: Disks, task: Task | None, number: int, claims: bool, file: Any
) -> Descriptor | None:
    overlay, life = disks.overlay, disks.life(task)
    try:
        if task is None and not (claims or life.descriptors):
            if not overlay.is_claimed(kernel.path_of(number)):
                return None
        status = kernel.fstat(number)
    except OSError:
        return None
    key = overlay.identity(status)
    known = life.descriptors.get((number, key))
    if known is not None and disks.descriptors.get(known.number) is known:
        return known
    location = kernel.path_of(number) if _is_a_plain_file(number, status) else None
    if location is None or is_system(location):
        disks.ignored.add(number)
        return None
    path, is_ours = overlay.path_at(location), location.startswith(Root.prefix)
    writes = claims or kernel.mode_of(number) & os.O_ACCMODE != os.O_RDONLY
    if task is None:
        if not (claims and (is_ours or overlay.merged)) and (is_ours or not overlay.owns(path)):
            return None
    elif is_ours and (is_importing(task) or task is disks.scheduler.server):
        return None
    elif not overlay.owns(path):
        if is_for_real(disks, task, path) if writes else is_unwatched(disks, task, path):
            return None
    if task is not None:
        task.stop_if_dead()
    if file is not None:
        # What the test has written so far belongs in the real file, and in the copy.
        with disks.for_real(), contextlib.suppress(RuntimeError):  # a held task is using it
            file.flush()
    if is_ours:
        twin = kernel.reopen(number, location)
    elif stat.S_ISDIR(status.st_mode) or not overlay.owns(path):
        with copying(task, path):
            twin = kernel.reopen(number, overlay.alter(path) if writes else overlay.locate(path))
    elif (moved := overlay.follow(path, key)) is not None:
        twin = kernel.reopen(number, overlay.locate(path := moved))
    else:
        kernel.copy_content(location, removed := Root.prefix + "(removed)")
        twin = kernel.reopen(number, removed)
        kernel.unlink(removed)
    life.descriptors[number, key] = disks.track(life, twin, path)
    return life.descriptors[number, key]


def use(disks: Disks, task: Task | None, descriptor: Descriptor, verb: str, writes: bool) -> None:
    """Passes the point of an operation on an open file."""
    if task is None or not task.process.alive:  # a dead process's descriptors lead nowhere
        return
    if descriptor.is_real and verb == "read":
        if descriptor.was_read:  # a long data file is one step
            return
        descriptor.was_read = True
    path = descriptor.path
    disks.reach(task, verb, path, writes, path)
    if verb in ("write", "truncate"):
        disks.note_written(task, disks.overlay.locate(descriptor.path))
        task.made_progress()
