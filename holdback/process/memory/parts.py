"""The changeable parts of objects: how each kind is read, written back and compared."""

import _random
import array
import contextlib
import os
import warnings
from collections import OrderedDict, deque
from operator import is_
from queue import SimpleQueue
from typing import Any, ClassVar

from holdback.private import objects

# As they are before any patch.
_get_random, _set_random = _random.Random.getstate, _random.Random.setstate
_get, _put, _size = SimpleQueue.get_nowait, SimpleQueue.put, SimpleQueue.qsize
_set_class = vars(object)["__class__"].__set__
_ABSENT: Any = object()


class Part:
    """Never runs the program's code, apart from the ``__hash__`` and ``__eq__`` of keys."""

    __slots__ = ("base", "must_be_read", "original", "thing", "watched")
    # Whether every change shows in what `watched` refers to.
    shows_changes: ClassVar[bool] = True

    def __init__(self, thing: Any, *watched: object) -> None:
        self.thing, self.watched = thing, watched or (thing,)
        self.must_be_read = not self.shows_changes
        # Its state between runs, and the state that this run's processes start from.
        self.original = self.base = self.read()

    def read(self) -> Any:
        raise NotImplementedError

    def write(self, state: Any) -> None:
        raise NotImplementedError

    def same(self, one: Any, other: Any) -> bool:
        return bool(one == other)

    def merge(self, before: Any, after: Any, other: Any) -> Any:
        """``other`` with the change from ``before`` to ``after``, as far as that has a meaning."""
        return other


class Mapping(Part):
    __slots__ = ()
    kind: ClassVar[Any] = dict

    def read(self) -> dict[Any, Any]:
        thing = self.thing
        return thing.copy() if type(thing) is dict else dict(self.kind.items(thing))

    def write(self, state: dict[Any, Any]) -> None:
        # Key by key if that keeps the order: clearing a module's globals slows its code down.
        thing = self.thing
        for key in dict.keys(thing) - state.keys():
            dict.__delitem__(thing, key)
        dict.update(thing, state)
        if not all(map(is_, dict.keys(thing), state)):
            dict.clear(thing)
            dict.update(thing, state)

    def same(self, one: Any, other: Any) -> bool:
        return (
            len(one) == len(other)
            and all(map(is_, one.values(), other.values()))
            and all(map(is_, one, other))
        )

    def merge(self, before: Any, after: Any, other: Any) -> Any:
        kept = {key: value for key, value in other.items() if key in after or key not in before}
        return kept | {k: v for k, v in after.items() if before.get(k, _ABSENT) is not v}

    def with_keys_of(self, source: Any, keys: set[Any], state: Any) -> Any:
        kept = {key: value for key, value in state.items() if key in source or key not in keys}
        return kept | {key: source[key] for key in sorted(keys, key=str) if key in source}


class Namespace(Mapping):
    """The attributes of a module, an instance or a function."""

    __slots__ = ()


class Ordered(Mapping):
    __slots__ = ()
    kind = OrderedDict

    def write(self, state: dict[Any, Any]) -> None:
        OrderedDict.clear(self.thing)
        for key, value in state.items():
            OrderedDict.__setitem__(self.thing, key, value)


class Environment(Mapping):
    __slots__ = ()

    def write(self, state: dict[Any, Any]) -> None:
        # Native code reads the C library's copy.
        for name in self.thing.keys() - state.keys():
            os.unsetenv(name)
        for name, value in state.items() - self.thing.items():
            os.putenv(name, value)
        super().write(state)


class Chosen(Namespace):
    """Only some of a module's attributes."""

    __slots__ = ("_names",)
    shows_changes = False

    def __init__(self, thing: Any, *names: str) -> None:
        self._names = names
        super().__init__(thing, ())

    def read(self) -> dict[Any, Any]:
        return {name: self.thing.get(name) for name in self._names}

    def write(self, state: dict[Any, Any]) -> None:
        self.thing.update(state)


class Warnings(Namespace):
    __slots__ = ()

    def write(self, state: dict[Any, Any]) -> None:
        super().write(state)
        objects.filters_changed()


class Class(Namespace):
    __slots__ = ("cls",)

    def __init__(self, cls: type) -> None:
        self.cls = cls
        super().__init__(objects.class_dict(cls))

    def write(self, state: dict[Any, Any]) -> None:
        live = self.thing
        for name in [*live.keys() - state.keys(), *state]:
            value = state.get(name, _ABSENT)
            if live.get(name, _ABSENT) is not value and str(name).startswith("__"):
                # Only this keeps the slots behind special methods up to date.
                with contextlib.suppress(AttributeError, TypeError):
                    if value is _ABSENT:
                        type.__delattr__(self.cls, name)
                    else:
                        type.__setattr__(self.cls, name, value)
        super().write(state)
        objects.class_changed(self.cls)


class Cell(Namespace):
    __slots__ = ()
    KEY = "cell_contents"

    def read(self) -> dict[Any, Any]:
        try:
            return {self.KEY: self.thing.cell_contents}
        except ValueError:
            return {}

    def write(self, state: dict[Any, Any]) -> None:
        if state:
            self.thing.cell_contents = state[self.KEY]
        else:
            del self.thing.cell_contents


class Instance(Namespace):
    """Its class, its slots, and which dict it has."""

    __slots__ = ("_has_dict", "_slots")

    def __init__(self, thing: Any, slots: dict[str, Any], has_dict: bool) -> None:
        self._slots, self._has_dict = slots, has_dict
        super().__init__(thing)

    def read(self) -> dict[Any, Any]:
        thing = self.thing
        state: dict[str, Any] = {"__class__": type(thing)}
        if self._has_dict:
            state["__dict__"] = objects.instance_dict(thing)
        for name, slot in self._slots.items():
            try:
                state[name] = slot.__get__(thing)
            except AttributeError:
                continue
        return state

    def write(self, state: dict[Any, Any]) -> None:
        thing, live = self.thing, self.read()
        if live["__class__"] is not state["__class__"]:
            _set_class(thing, state["__class__"])
        if live.get("__dict__") is not state.get("__dict__"):
            objects.set_instance_dict(thing, state["__dict__"])
        for name, slot in self._slots.items():
            if name in state:
                slot.__set__(thing, state[name])
            elif name in live:
                slot.__delete__(thing)


class Sequence(Part):
    __slots__ = ()
    kind: ClassVar[Any] = list

    def read(self) -> list[Any]:
        return list(self.kind.__iter__(self.thing))

    def write(self, state: list[Any]) -> None:
        self.kind.clear(self.thing)
        self.kind.extend(self.thing, state)
        if self.thing is warnings.filters:
            objects.filters_changed()

    def same(self, one: Any, other: Any) -> bool:
        return len(one) == len(other) and all(map(is_, one, other))

    def merge(self, before: Any, after: Any, other: Any) -> Any:
        had, has = set(map(id, before)), set(map(id, after))
        kept = [each for each in other if id(each) in has or id(each) not in had]
        return kept + [each for each in after if id(each) not in had]


class Deque(Sequence):
    __slots__ = ()
    kind = deque


class Fifo(Sequence):
    __slots__ = ()
    shows_changes = False

    def read(self) -> list[Any]:
        items = [_get(self.thing) for _ in range(_size(self.thing))]
        self.write(items)
        return items

    def write(self, state: list[Any]) -> None:
        while _size(self.thing):
            _get(self.thing)
        for item in state:
            _put(self.thing, item)


class Set(Part):
    __slots__ = ()

    def read(self) -> set[Any]:
        return set(self.thing)

    def write(self, state: set[Any]) -> None:
        set.clear(self.thing)
        set.update(self.thing, state)

    def same(self, one: Any, other: Any) -> bool:
        return len(one) == len(other) and set(map(id, one)) == set(map(id, other))

    def merge(self, before: Any, after: Any, other: Any) -> Any:
        return other - (before - after) | (after - before)


class Buffer(Part):
    __slots__ = ()
    shows_changes = False

    def read(self) -> Any:
        return self.thing[:]

    def write(self, state: Any) -> None:
        self.thing[:] = state

    def same(self, one: Any, other: Any) -> bool:
        return bytes(one) == bytes(other)


class Count(Part):
    __slots__ = ()
    shows_changes = False

    def read(self) -> int:
        return objects.read_count(self.thing)

    def write(self, state: int) -> None:
        objects.write_count(self.thing, state)

    def merge(self, before: Any, after: Any, other: Any) -> Any:
        return max(after, other)


class Generator(Part):
    """Of random numbers."""

    __slots__ = ()
    shows_changes = False

    def read(self) -> Any:
        return _get_random(self.thing)

    def write(self, state: Any) -> None:
        _set_random(self.thing, state)


class Cache(Part):
    __slots__ = ()
    shows_changes = False

    def read(self) -> Any:
        hits, misses, _, size = objects.LruCache.cache_info(self.thing)
        return (hits, misses, *(objects.cache_entries(self.thing) if size else ()))

    def write(self, state: Any) -> None:
        hits, misses, *entries = state
        objects.fill_cache(self.thing, entries, hits, misses)

    def same(self, one: Any, other: Any) -> bool:
        # Filling it makes its keys anew, so only the results keep their identity.
        return (
            one[:2] == other[:2]
            and len(one) == len(other)
            and all(map(is_, one[3::2], other[3::2]))
        )


def members(state: Any) -> list[object]:
    """The objects that a part's state refers to."""
    if isinstance(state, dict):
        return [*state, *state.values()]
    return [*state] if isinstance(state, list | set | tuple) else []


# The most particular type first.
CONTENTS: tuple[tuple[type, type[Part]], ...] = (
    *((OrderedDict, Ordered), (dict, Mapping), (list, Sequence), (set, Set), (deque, Deque)),
    *((bytearray, Buffer), (array.array, Buffer), (SimpleQueue, Fifo)),
    *((_random.Random, Generator), (objects.LruCache, Cache)),
)
