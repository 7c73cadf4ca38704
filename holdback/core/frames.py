"""Tells the tested program's stack frames from holdback's and from trusted modules'."""

import enum
import inspect
import linecache
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, TracebackType
from typing import Any, NamedTuple

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Role(enum.Enum):
    PROGRAM = enum.auto()
    # Its own locks are not explored, and its lines say less than the line that called it.
    TRUSTED = enum.auto()
    # It only acts for its caller, as holdback's patches and ExitStack do.
    RELAY = enum.auto()


class _Roles(dict[object, Role]):
    """By module name, so that it does not matter where a package is installed."""

    trusted: Sequence[str] = ()

    def __missing__(self, module: object) -> Role:
        package = str(module).partition(".")[0]
        if package in ("holdback", "contextlib"):
            self[module] = Role.RELAY
        elif package.startswith("namedtuple_"):  # the code that collections generates
            self[module] = Role.TRUSTED
        elif package in sys.stdlib_module_names or any(
            f"{module}.".startswith(f"{name}.") for name in self.trusted
        ):
            self[module] = Role.TRUSTED
        else:
            self[module] = Role.PROGRAM
        return self[module]


_roles = _Roles()
role_of = _roles.__getitem__


def trust(modules: Sequence[str]) -> None:
    """From now on these, their submodules and the standard library are the trusted ones."""
    if modules != _roles.trusted:
        _roles.trusted = modules
        _roles.clear()


def is_trusted(module: str) -> bool:
    return _roles[module] is Role.TRUSTED


def module_of(frame: FrameType) -> object:
    return frame.f_globals.get("__name__")


class Source(NamedTuple):
    file: str
    line: int
    function: str

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    @property
    def path(self) -> str:
        here = os.getcwd() + os.sep
        return self.file.removeprefix(here).rpartition(f"site-packages{os.sep}")[2]

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


def is_ours(file: str) -> bool:
    return file.startswith(_OURS)


def is_program(frame: FrameType) -> bool:
    # A redirected function runs code of ours among its own module's globals.
    return _roles[module_of(frame)] is Role.PROGRAM and not is_ours(frame.f_code.co_filename)


def variables(frame: FrameType) -> dict[str, Any]:
    found = frame.f_locals
    copy = dict(found)
    if type(found) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        found.clear()  # before 3.13 the frame keeps this snapshot, and it the values
    return copy


def attributes(instance: object) -> dict[str, Any]:
    """Those in its ``__dict__`` and its slots, whatever its class does about ``getattr``."""
    state: Any = object.__getstate__(instance)
    own, slots = state if isinstance(state, tuple) else (state, None)
    return (own or {}) | (slots or {})


def walk(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def source_of(frame: FrameType) -> Source:
    return Source(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def program_source(frame: FrameType | None) -> Source | None:
    """The innermost line of the tested program at or above ``frame``."""
    return next((source_of(f) for f in walk(frame) if is_program(f)), None)


def is_installed(file: str) -> bool:
    return "-packages" in file


def own_source(frame: FrameType | None) -> Source | None:
    """Likewise, but the project's own line comes before any installed library's."""
    own = (f for f in walk(frame) if is_program(f) and not is_installed(f.f_code.co_filename))
    return next(map(source_of, own), None) or program_source(frame)


def format_stack(stack: list[FrameType], indent: str = "    ") -> str:
    frames = [f for f in stack if not is_ours(f.f_code.co_filename)]
    shown = [f for f in frames if is_program(f)] or frames
    sources = [source_of(f) for f in shown[-12:]]
    return "\n".join(f"{indent}{s} in {s.function}: {s.text}" for s in sources)


def traceback_of(stack: list[FrameType]) -> TracebackType | None:
    """A traceback for a stack that is still suspended."""
    traceback = None
    for each in reversed(stack):
        traceback = TracebackType(traceback, each, each.f_lasti, each.f_lineno)
    return traceback


def without(
    traceback: TracebackType | None, is_hidden: Callable[[FrameType], bool]
) -> TracebackType | None:
    """Leaves those frames in only if they are all there is: then the fault is in them."""
    whole, kept = traceback, []
    while traceback is not None:
        if not is_hidden(traceback.tb_frame):
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback or whole
