"""Sees which keys of a model a call uses, where the model is a dict or an object of dicts."""

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

WHOLE = object()
_BY_KEY = ("__getitem__", "__setitem__", "__delitem__", "__contains__", "get", "pop", "setdefault")
_AS_A_WHOLE = "__iter__ __len__ __eq__ __ne__ __or__ __ror__ __ior__ __repr__ __reversed__".split()
_AS_A_WHOLE += "keys values items clear copy popitem".split()


class Watched:
    def __init__(self, make_model: Callable[[], Any]) -> None:
        self._make = make_model
        self._used: set[Hashable] = set()

        def by_key(name: str) -> Any:
            def method(table: Any, key: Any, *args: Any) -> Any:
                self._used.add(key)
                return getattr(dict, name)(table, key, *args)

            return method

        def as_a_whole(name: str) -> Any:
            def method(table: Any, *args: Any) -> Any:
                self._used.add(WHOLE)
                return getattr(dict, name)(table, *args)

            return method

        def update(table: Any, /, *args: Any, **named: Any) -> None:
            for key, value in dict(*args, **named).items():
                table[key] = value

        methods = {name: by_key(name) for name in _BY_KEY} | {"update": update, "__slots__": ()}
        self._table = type("dict", (dict,), methods | {n: as_a_whole(n) for n in _AS_A_WHOLE})

    def new(self) -> Any:
        model = self._make()
        if type(model) is dict and _is_flat(model):
            return self._table(model)
        fields = _fields(model)
        if all(type(each) is dict and _is_flat(each) for each in fields.values()):
            fields.update({name: self._table(each) for name, each in fields.items()})
        return model

    @contextlib.contextmanager
    def noting(self, model: Any) -> Iterator[set[Hashable]]:
        used = self._used = set()
        before = list(_fields(model).values())
        try:
            yield used
        finally:
            self._used = set()
            after = list(_fields(model).values())
            tables = after or [model]
            is_keyed = all(type(each) is self._table for each in tables)
            if not is_keyed or list(map(id, before)) != list(map(id, after)):
                used.add(WHOLE)


def _fields(model: object) -> dict[str, Any]:
    """Empty unless they are all of its state."""
    is_plain = all(
        "__slots__" not in vars(cls) and cls.__module__ != "builtins"
        for cls in type(model).__mro__[:-1]
    )
    return vars(model) if is_plain and hasattr(model, "__dict__") else {}


def _is_flat(table: dict[Any, Any]) -> bool:
    """Or two keys might lead to one object."""
    return all(isinstance(each, int | float | str | bytes | None) for each in table.values())
