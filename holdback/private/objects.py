"""Reads and writes the insides of objects that offer no way to do it.

Importing this finds each field in an object of its own, by reading alone, and then tries it there.
"""

import ctypes
import functools
import gc
import itertools
import struct
import warnings
from typing import Any

from holdback.private.checks import PYTHON, checking, expect

_WORD = struct.calcsize("P")
_api = ctypes.PyDLL(None)

with checking(PYTHON):
    _get_dict = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_void_p)(
        ("PyObject_GenericGetDict", _api)
    )
    _set_dict = ctypes.PYFUNCTYPE(
        ctypes.c_int, ctypes.py_object, ctypes.py_object, ctypes.c_void_p
    )(("PyObject_GenericSetDict", _api))
    _type_modified = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", _api))
    _memcmp = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
        ("memcmp", _api)
    )
    LruCache: Any = type(functools.cache(len))
    filters_changed = vars(warnings)["_filters_mutated"]
_class_view = vars(type)["__dict__"].__get__


def instance_dict(instance: object) -> dict[str, Any]:
    """Whatever its class does about ``__dict__``, as a proxy's does."""
    found: dict[str, Any] = _get_dict(ctypes.py_object(instance), None)
    return found


def set_instance_dict(instance: object, attributes: object) -> None:
    _set_dict(ctypes.py_object(instance), ctypes.py_object(attributes), None)


def class_dict(cls: type) -> dict[str, Any]:
    """The dict behind ``vars(cls)``. Call ``class_changed`` after writing to it."""
    found: dict[str, Any] = gc.get_referents(_class_view(cls))[0]
    return found


def class_changed(cls: type) -> None:
    _type_modified(ctypes.py_object(cls))


def _field(thing: object, place: int) -> ctypes.c_ssize_t:
    return ctypes.c_ssize_t.from_address(id(thing) + place * _WORD)


def _place_of(value: int, thing: object) -> int:
    words = range(object.__basicsize__ // _WORD, type(thing).__basicsize__ // _WORD)
    places = [place for place in words if _field(thing, place).value == value]
    expect(len(places) == 1, f"a {type(thing).__name__} has another layout in memory")
    return places[0]


def _probe_cache() -> tuple[int, int, int, object]:
    cache = functools.lru_cache(maxsize=9)(max)
    for number in (1, 2, 3, 4, 5, 5, 5, 5):
        cache((number,))
    places = _place_of(id(max), cache), _place_of(3, cache), _place_of(5, cache)
    return *places, next(each for each in gc.get_referents(cache) if type(each) is object)


with checking(PYTHON):
    _COUNT = _place_of(12345, itertools.count(12345))
    _FUNCTION, _HITS, _MISSES, _KEYWORDS_FOLLOW = _probe_cache()
    _ITEMS = object.__basicsize__ // _WORD + 1
    expect(list.__basicsize__ == (_ITEMS + 2) * _WORD, "a list has another layout in memory")


def same_items(one: list[Any], other: list[Any]) -> bool:
    """By identity, and ten times as fast as any loop."""
    return len(one) == len(other) and not (
        one and _memcmp(_field(one, _ITEMS).value, _field(other, _ITEMS).value, len(one) * _WORD)
    )


def is_plain_count(count: object) -> bool:
    """Whether it counts in ones, and so keeps its number in a machine word."""
    return type(count) is itertools.count and repr(count) == f"count({read_count(count)})"


def read_count(count: object) -> int:
    return _field(count, _COUNT).value


def write_count(count: object, number: int) -> None:
    _field(count, _COUNT).value = number


def cache_entries(cache: Any) -> list[Any]:
    """An ``lru_cache``'s keys and results, in turns, the least recently used first."""
    held = gc.get_referents(cache)
    mark = next(place for place in range(len(held))[::-1] if held[place] is _KEYWORDS_FOLLOW)
    table = held[mark - 2]
    if cache.cache_info().maxsize is None:
        return [*itertools.chain.from_iterable(table.items())]
    return [each for at in range(1, mark - 2, 3) for each in held[at : at + 2]]


def fill_cache(cache: Any, entries: list[Any], hits: int, misses: int) -> None:
    """Calls it again with each key, while its function is one that gives the old results."""
    is_typed, results = cache.cache_parameters()["typed"], iter(entries[1::2])

    def recall(*_: Any, **__: Any) -> Any:
        return next(results)

    LruCache.cache_clear(cache)
    function = _field(cache, _FUNCTION)
    own, function.value = function.value, id(recall)
    try:
        for key in entries[::2]:
            args, kwargs = _arguments(key, is_typed)
            cache(*args, **kwargs)
    finally:
        function.value = own
    _field(cache, _HITS).value, _field(cache, _MISSES).value = hits, misses


def _arguments(key: Any, is_typed: bool) -> tuple[Any, dict[str, Any]]:
    if type(key) is not tuple:
        return (key,), {}
    mark = next((place for place, each in enumerate(key) if each is _KEYWORDS_FOLLOW), None)
    if mark is None:
        return key[: len(key) // (1 + is_typed)], {}
    # A typed key ends with the type of each argument.
    count = (len(key) - mark - 1 - mark * is_typed) // (2 + is_typed)
    named = key[mark + 1 : mark + 1 + 2 * count]
    return key[:mark], dict(zip(named[::2], named[1::2], strict=True))


def _check() -> None:
    expect(same_items([id, len], [id, len]), "lists cannot be compared in place")
    expect(not same_items([id, len], [id, id]), "lists cannot be compared in place")
    for size, is_typed in ((None, False), (4, True)):
        cache = functools.lru_cache(size, is_typed)(lambda *args, **kwargs: [args, kwargs])
        results = [cache(1), cache(2, key=3)]
        entries = cache_entries(cache)
        expect(same_items(entries[1::2], results), "lru_cache keeps its entries elsewhere")
        fill_cache(cache, entries, 7, 8)
        is_refilled = cache(2, key=3) is results[1] and cache.cache_info()[:2] == (8, 8)
        expect(is_refilled, "an lru_cache cannot be refilled")


with checking(PYTHON):
    _check()
