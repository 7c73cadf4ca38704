"""Memory maps of files. A read or a write through one is a point."""

import functools
import mmap
import weakref
from typing import Any

from holdback.core.patching import Patch, register
from holdback.core.scheduler import Task
from holdback.private.files import InheritedMethodPatch
from holdback.process.files import access
from holdback.process.files.disks import Disks
from holdback.process.files.dispatch import during_runs, handle
from holdback.process.imports import is_importing

_VERBS = dict.fromkeys("read read_byte readline find rfind __getitem__".split(), "read")
_VERBS |= dict.fromkeys("write write_byte move resize __setitem__".split(), "write")
_VERBS["flush"] = "sync"
# For each map that was made during a run: its path, and whether it is of the real file.
# None for one that no other process can see.
_mapped: weakref.WeakKeyDictionary[mmap.mmap, tuple[str, bool] | None] = weakref.WeakKeyDictionary()


def _map(
    disks: Disks, task: Task | None, _: Any, mapped: mmap.mmap, *args: Any, **kwargs: Any
) -> None:
    options = (
        dict(zip(("fileno", "length", "flags", "prot", "access"), args, strict=False)) | kwargs
    )
    number = options["fileno"]
    if task is None or is_importing(task):
        return
    is_private = options.get("access") == mmap.ACCESS_COPY or (
        options.get("flags", 0) & mmap.MAP_PRIVATE
    )
    descriptor = None if number == -1 or is_private else access.own(disks, task, number)
    if descriptor is not None and descriptor.number != number:
        access.refuse(task, f"maps {descriptor.path}", "its descriptor was inherited")
    _mapped[mapped] = (descriptor.path, descriptor.is_real) if descriptor else None


def _has_a_file(mapped: mmap.mmap) -> bool:
    try:
        return mapped.size() >= 0
    except (OSError, ValueError):
        return False


def _use(
    verb: str, disks: Disks, task: Task | None, real: Any, mapped: Any, *args: Any, **kwargs: Any
) -> Any:
    if task is None:
        pass
    elif mapped not in _mapped:
        if verb == "write" and _has_a_file(mapped):
            access.refuse(task, "writes to a memory map", "it was made outside the nodes")
    elif (known := _mapped[mapped]) is not None:
        path, is_real = known
        if not is_real:
            disks.reach(task, verb, path, verb == "write", path)
            if verb == "write":
                disks.note_written(task, disks.overlay.locate(path))
                task.made_progress()
        elif disks.overlay.owns(path):
            access.refuse(task, f"reads a map of {path}", "the file has been copied since")
    return real(mapped, *args, **kwargs)


@register("mmap")
def _patches() -> list[Patch]:
    uses = (handle(mmap.mmap, name, functools.partial(_use, verb)) for name, verb in _VERBS.items())
    made = during_runs(_map, lambda *_, **__: None)
    return [InheritedMethodPatch(mmap.mmap, "__init__", made), *uses]
