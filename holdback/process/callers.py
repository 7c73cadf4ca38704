"""Tells the program's use of a lock, a queue or a thread from a trusted module's own."""

import dis
import functools
import sys
from types import FrameType

from holdback.core import frames, regions
from holdback.core.context import active
from holdback.core.frames import Role, role_of
from holdback.core.points import Kind, Point

_FORWARDS = dis.opmap["CALL_FUNCTION_EX"]
_TRUSTED, _PROGRAM = Role.TRUSTED, Role.PROGRAM


class _InLibrary(str):
    """The name of an installed library's function."""


def caller(depth: int = 2) -> str | None:
    """The program's function that a patched call is made for; None for a trusted module's call."""
    frame: FrameType | None = sys._getframe(depth - 1).f_back
    while frame is not None:
        role, code = role_of(frame.f_globals.get("__name__")), frame.f_code
        if role is _PROGRAM:
            return (
                _InLibrary(code.co_name) if frames.is_installed(code.co_filename) else code.co_name
            )
        if role is _TRUSTED:
            # `target(*args)` runs what it was handed, as in Thread(target=lock.release), unless
            # it is a wrapper that passes its arguments on to a method of its own name.
            if code.co_code[frame.f_lasti] != _FORWARDS or code.co_name in code.co_names:
                return None
            break
        frame = frame.f_back
    source = frames.program_source(frame)
    return source.function if source else str(active.task.name)


def is_programs(function: object) -> bool:
    """Whether a hook is the program's, and not the interpreter's, the test runner's or ours."""
    while isinstance(function, functools.partial):
        function = function.func
    return role_of(getattr(function, "__module__", None) or "builtins") is _PROGRAM


@functools.lru_cache(maxsize=4096, typed=True)
def points_on(kind: Kind, verb: str, site: str, space: object, writes: bool) -> tuple[Point, Point]:
    """Before and after an operation on one object."""
    touched = (regions.whole(space),)
    before = Point(kind, verb, "", touched * (not writes), touched * writes, site=str(site))
    before.is_routine = isinstance(site, _InLibrary)
    return before, before.at("after")


@functools.lru_cache(maxsize=4096)
def task_point(verb: str, name: str = "", is_over: bool = False) -> Point:
    return Point("task", verb, name, phase="after" if is_over else "request")
