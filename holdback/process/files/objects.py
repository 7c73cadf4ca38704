"""File objects. The points are in the raw file, which is where the kernel is reached.

A file object that a process inherited, such as a log opened at import, passes each call on to one
of the process's own. So each has a buffer to itself, and the real file and position are left alone.
"""

import contextlib
import functools
import io
import os
import weakref
from typing import Any

from holdback.core.context import active
from holdback.core.patching import Patch, register, replace
from holdback.core.scheduler import Task
from holdback.core.view import wake_all
from holdback.private.files import is_being_finalised
from holdback.process.files import access, kernel
from holdback.process.files.descriptor_calls import WRITES, closing
from holdback.process.files.disks import Disks
from holdback.process.files.dispatch import during_runs, handle
from holdback.process.files.path_calls import open_path

_fileno = io.FileIO.fileno
_BUFFERS = (io.BufferedReader, io.BufferedWriter, io.BufferedRandom)
_RAW = {"read": "read", "readall": "read", "readinto": "read", "write": "write"}
_RAW |= {"truncate": "truncate", "close": "close", "seek": "seek", "tell": "", "fileno": ""}
_BUFFERED = "read read1 readinto readinto1 readline peek __next__ seek tell "
_BUFFERED += "write flush truncate close"
_TEXT = "read readline __next__ write flush"


def _open(
    disks: Disks,
    task: Task | None,
    real: Any,
    raw: Any,
    file: Any,
    mode: str = "r",
    closefd: bool = True,
    opener: Any = None,
) -> None:
    opened: list[int] = []

    def open_descriptor(name: Any, flags: int) -> int:
        if opener is None:
            opened.append(open_path(disks, task, kernel.open, name, flags, 0o666))
        else:
            opened.append(opener(name, flags))
        return opened[0]

    try:
        real(raw, file, mode, closefd, open_descriptor)
    except OSError:
        for number in opened:  # it was a folder, and has been closed
            disks.forget(number)
        raise
    if closefd and (descriptor := disks.descriptors.get(_fileno(raw))):
        descriptor.file = weakref.ref(raw)


def _number(raw: Any) -> int | None:
    return _fileno(raw) if isinstance(raw, io.FileIO) and not raw.closed else None


def _counterpart(disks: Disks, task: Task | None, file: Any, number: int) -> Any:
    """The process's own file object for one that it inherited, if it is to have one."""
    life = disks.life(task)
    if id(file) in life.files:
        return life.files[id(file)][1]
    descriptor = None if is_being_finalised(file) else access.own(disks, task, number, file=file)
    if descriptor is None:
        return None
    closes = descriptor.file is None and getattr(file, "raw", file).closefd
    with disks.for_real():
        own: Any = io.FileIO(descriptor.number, file.mode, closefd=closes)
        if closes:
            descriptor.file = weakref.ref(own)
        if isinstance(file, io.BufferedReader):  # which has read ahead
            own.seek(file.tell())
        for kind in _BUFFERS:
            own = kind(own) if isinstance(file, kind) else own
    life.files[id(file)] = (file, own)
    return own


def _on_raw(
    name: str, verb: str, disks: Disks, task: Task | None, real: Any, raw: Any, *args: Any
) -> Any:
    number = _number(raw)
    if number is None:
        return real(raw, *args)
    descriptor = disks.descriptors.get(number)
    if descriptor is None or descriptor.life is not disks.life(task):
        own = _counterpart(disks, task, raw, number)
        if own is not None:
            return getattr(own, name)(*args)
        if verb == "close" and raw.closefd:
            disks.forget(number)
    elif verb == "close":
        if raw.closefd:
            closing(disks, task, descriptor)
    elif verb and (verb != "seek" or args[1:] == (os.SEEK_END,)):
        access.use(disks, task, descriptor, verb, verb in WRITES)
    return real(raw, *args)


def _on_buffer(name: str, disks: Disks, task: Task | None, real: Any, file: Any, *args: Any) -> Any:
    number = _number(file.raw)
    if number is None or number in disks.ignored:
        return real(file, *args)
    descriptor = disks.descriptors.get(number)
    if descriptor is None or descriptor.life is not disks.life(task):
        own = _counterpart(disks, task, file, number)
        return real(file, *args) if own is None else getattr(own, name)(*args)
    if task is None or descriptor.user is task:
        return real(file, *args)
    # The buffer's own lock cannot tell one task from another.
    while descriptor.user is not None and task.process.alive:
        task.wait("another thread's use of a file", descriptor.waiters)
    descriptor.user = task
    try:
        return real(file, *args)
    finally:
        descriptor.user = None
        if descriptor.waiters:
            wake_all(descriptor.waiters)


def _on_text(disks: Disks, task: Task | None, real: Any, text: Any, *args: Any) -> Any:
    """An inherited one stays in use, and is made to hold nothing back from its buffer."""
    buffer = text.buffer
    number = _number(getattr(buffer, "raw", buffer))
    if number is None or number in disks.ignored or id(text) in disks.machine.files:
        return real(text, *args)
    descriptor = disks.descriptors.get(number)
    if descriptor is None or descriptor.life is not disks.life(task):
        if not is_being_finalised(text) and access.own(disks, task, number, file=text):
            disks.machine.files[id(text)] = (text, None)
            with disks.for_real(), contextlib.suppress(OSError, RuntimeError):
                disks.undo.callback(_restore, text, text.write_through, None)
                text.reconfigure(write_through=True)
                disks.undo.callback(_restore, text, True, text.tell())
    return real(text, *args)


def _restore(text: Any, write_through: bool, position: int | None) -> None:
    with contextlib.suppress(ValueError, OSError):  # the machine has closed it
        text.reconfigure(write_through=write_through)
        if position is not None:
            text.seek(position)


def _patch(kind: type, name: str, handler: Any) -> Patch:
    """Checks read files at every step, so theirs go straight through while nothing is copied."""

    def make(real: Any) -> Any:
        handled = during_runs(handler, real)

        def method(file: Any, /, *args: Any, **kwargs: Any) -> Any:
            disks = Disks.current
            if disks is None or not (
                active.task or disks.overlay.merged or disks.machine.descriptors
            ):
                return real(file, *args, **kwargs)
            return handled(file, *args, **kwargs)

        return handled if (kind, name) == (io.FileIO, "close") else method

    return replace(kind, name, make)


@register("io")
def _patches() -> list[Patch]:
    bind = functools.partial
    return [
        handle(io.FileIO, "__init__", _open),
        *(_patch(io.FileIO, name, bind(_on_raw, name, verb)) for name, verb in _RAW.items()),
        *(
            _patch(kind, name, bind(_on_buffer, name))
            for kind in _BUFFERS
            for name in _BUFFERED.split()
            if name in vars(kind)
        ),
        *(_patch(io.TextIOWrapper, name, _on_text) for name in _TEXT.split()),
    ]
