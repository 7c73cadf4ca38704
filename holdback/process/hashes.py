"""Hashes that are the same in every run, for objects that are otherwise hashed by their address.

They are slower, so a search turns to them only once two runs of the same steps have differed.
"""

import contextlib
import weakref
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from holdback.core.scheduler import Scheduler, current_scheduler, current_task
from holdback.core.store import Store
from holdback.private import cpython, objects
from holdback.process.imports import is_importing
from holdback.process.memory import owners
from holdback.process.memory.census import is_changeable
from holdback.process.memory.current import memory
from holdback.process.memory.owners import Owner

_ABSENT = object()
# By id. Each object there is alive: it is in `_kept`, or a weak reference there takes it out.
_hashes: dict[int, int] = {}
_kept: dict[int, object] = {}
# Each with the hash that it had of its own, if any.
_patched: dict[int, tuple[type, Any]] = {}


class _Numbers(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        self.counts: Counter[str] = Counter()
        self.held: list[int] = []

    def drop_references(self) -> None:
        for key in self.held:
            _forget(key)


def _forget(key: int) -> None:
    _hashes.pop(key, None)
    _kept.pop(key, None)


def _own_hash(cls: type) -> Any:
    """What it would have without the patches. A patched mixin may come before ``str``, say."""
    for base in owners.bases(cls):
        own = (
            _patched[id(base)][1]
            if id(base) in _patched
            else objects.class_dict(base).get("__hash__", _ABSENT)
        )
        if own is not _ABSENT:
            return own
    return None


def _hash(thing: object) -> int:
    key = id(thing)
    if key not in _hashes:
        if (own := _own_hash(type(thing))) is None:
            raise TypeError(f"unhashable type: {type(thing).__name__!r}")
        if own is not object.__hash__:
            return int(own(thing))
        scheduler, task, cls = current_scheduler(), current_task(), type(thing)
        _hashes[key] = object.__hash__(thing)
        _kept[key] = weakref.ref(thing, lambda _: _forget(key)) if cls.__weakrefoffset__ else thing
        if scheduler is not None and not (task and is_importing(task)):
            numbers = scheduler.state(_Numbers)
            numbers.counts[cls.__name__] += 1
            numbers.held += [key] * (not cls.__weakrefoffset__)
            # Distinct, as addresses are: some libraries compare hashes in place of identities.
            _hashes[key] = zlib.crc32(cls.__name__.encode()) << 28 | numbers.counts[cls.__name__]
    return _hashes[key]


def _by_address() -> dict[int, type]:
    """The program's classes that have the hash of ``object``."""
    classes: list[type] = [object]
    seen = {id(object)}
    for cls in classes:
        children: list[type] = type.__subclasses__(cls)
        classes += (each for each in children if id(each) not in seen)
        seen.update(map(id, children))
    return {
        id(cls): cls
        for cls in classes
        if is_changeable(cls)
        and not issubclass(cls, type)
        and _own_hash(cls) is object.__hash__
        and owners.of_class(cls) in (Owner.PROJECT, Owner.LIBRARY)
    }


def number_objects() -> bool:
    """Call this between runs. False if that has been done already."""
    if _patched:
        return False
    roots = _by_address()
    everything = cpython.every_object()
    _patched.update(
        {key: (cls, objects.class_dict(cls).get("__hash__", _ABSENT)) for key, cls in roots.items()}
    )
    _kept.update({id(each): each for each in everything if id(type(each)) in roots})
    _hashes.update({key: object.__hash__(each) for key, each in _kept.items()})
    for cls in roots.values():
        type.__setattr__(cls, "__hash__", _hash)
    memory.heap = None  # or it would take that for a change, and undo it
    return True


@contextlib.contextmanager
def session() -> Iterator[None]:
    try:
        yield
    finally:
        while _patched:
            cls, own = _patched.popitem()[1]
            if own is _ABSENT:
                type.__delattr__(cls, "__hash__")
            else:
                type.__setattr__(cls, "__hash__", own)
        _hashes.clear()
        _kept.clear()
