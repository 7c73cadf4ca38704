"""What a function's result may depend on, apart from its own process and the stores."""

import types
from collections.abc import Hashable
from typing import Any

from holdback.process.memory import owners
from holdback.process.memory.mentions import mentions
from holdback.process.memory.oracles import ABSENT, Scope, lookups, root_of
from holdback.process.memory.owners import Owner

_PLAIN = {int, float, str, bytes, bool, type(None)}
_MOST_ITEMS = 50


class _Unknown(Exception):
    pass


def inputs_of(function: object) -> Any:
    """Equal only if it would do the same again. None where that cannot be told."""
    try:
        return _key(function, set())
    except _Unknown:
        return None


def _key(value: Any, seen: set[int]) -> Any:
    kind = type(value)
    if kind in _PLAIN:
        return (kind, value)
    if kind in (tuple, list) and len(value) <= _MOST_ITEMS:
        return (kind, *(_key(each, seen) for each in value))
    if kind is types.FunctionType and owners.of_namespace(value.__globals__) is Owner.PROJECT:
        if id(value) in seen:
            return value.__code__
        seen.add(id(value))
        scope = Scope.of(value)
        return (value.__code__, _key(value.__defaults__, seen), *_named(scope, seen))
    is_code = callable(value) and kind is not types.MethodType and not _is_the_projects(kind)
    if value is ABSENT or is_code or issubclass(kind, type | types.ModuleType):
        return id(value)
    raise _Unknown


def _is_the_projects(kind: type) -> bool:
    return owners.of_class(kind) is not Owner.LIBRARY and kind.__module__ != "builtins"


def _named(scope: Scope, seen: set[int]) -> list[Hashable]:
    found = []
    for mention in mentions(scope.code):
        value = root_of(scope, mention)[2]
        for name in mention.attributes:
            if owners.of_class(type(value)) is Owner.LIBRARY or issubclass(type(value), type):
                value = ABSENT  # each process has its own of what is behind these
            if value is ABSENT or type(value) in _PLAIN:
                break
            holder, kind = value, type(value)
            value = next((each for _, each in lookups(holder, name) if each is not ABSENT), ABSENT)
            is_bound = hasattr(type(value), "__get__") and kind is not types.ModuleType
            if value is ABSENT or is_bound:
                raise _Unknown
        is_librarys = owners.of_class(type(value)) is Owner.LIBRARY
        found.append(id(value) if is_librarys else _key(value, seen))
    for inner in scope.code.co_consts:
        if isinstance(inner, types.CodeType):
            found += _named(Scope(inner, scope.globals, scope.locals, scope.cells), seen)
    return found
