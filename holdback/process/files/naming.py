"""Which operations on files are points, and what their steps are called."""

import functools
import os
import re
import site
import sys

from holdback.core import frames, regions
from holdback.core.points import Point
from holdback.process.files.overlay import is_system
from holdback.process.files.root import world_path

_SPACE = "files"
_INSTALLED = (
    *{os.path.realpath(os.path.dirname(os.__file__)) + "/"},
    *(os.path.realpath(each) + "/" for each in site.getsitepackages()),
    *("/usr/share/", "/usr/lib/", "/usr/local/share/", "/etc/"),
)
_CODE = (".py", ".pyc", ".so")
# These read a file once and remember it, so a later run would not have the step.
_REMEMBERING = frozenset(
    "gettext importlib inspect linecache mimetypes pkgutil platform sysconfig warnings "
    "traceback zipimport zoneinfo _frozen_importlib _frozen_importlib_external".split()
)
_RANDOM = re.compile(r"(?<=tmp)[a-z0-9_]{8}|[0-9a-f]{8}(?:-?[0-9a-f]{4,})*|\d{4,}")


def is_fixture(path: str) -> bool:
    """Whether it is code or installed data, which a program reads and nobody changes."""
    return (
        path.endswith(_CODE)
        or path.startswith(_INSTALLED)
        or "/site-packages/" in path
        or is_system(path)
    )


def is_for_a_library() -> bool:
    """Whether the running operation is a trusted module's own, and not done for the program."""
    for frame in frames.walk(sys._getframe(1)):
        module = frames.module_of(frame)
        role, package = frames.role_of(module), str(module).partition(".")[0]
        if role is frames.Role.PROGRAM:
            break
        is_standard = package in sys.stdlib_module_names
        if package in _REMEMBERING or (role is frames.Role.TRUSTED and not is_standard):
            return True
    return False


def name_of(path: str, temporary: set[str]) -> str:
    """Outside the world, folders and random parts differ between runs and between computers."""
    if (inside := world_path(path)) is not None:
        return inside
    name = path.rpartition("/")[2]
    for each in sorted(temporary):
        name = name.replace(each, "tmp#")
    return ".../" + _RANDOM.sub("#", name)


@functools.lru_cache(maxsize=4096)
def point(verb: str, name: str, paths: tuple[str, ...], writes: bool, is_after: bool) -> Point:
    """Whatever is under a folder counts as touched with it. No paths stands for any."""
    touched = tuple(
        region
        for path in paths
        for region in (regions.key(_SPACE, path), regions.prefix(_SPACE, path.rstrip("/") + "/"))
    ) or (regions.whole(_SPACE),)
    made = Point("file", verb, name, touched * (not writes), touched * writes)
    return made.at("after") if is_after else made
