"""Puts probes into the program's functions, in place, and takes them out again."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from holdback.private import bytecode
from holdback.private.bytecode import Insertion
from holdback.process.accesses.sites import Site, sites_of
from holdback.process.survey import Survey

MakeInsertions = Callable[[Site], Iterator[tuple[int, Insertion]]]
_MOST_VARIANTS = 8


class Body:
    """A code object, with those of the functions that it defines. Kept from search to search."""

    def __init__(self, code: CodeType, namespace: dict[str, Any]) -> None:
        self.code, self._namespace = code, namespace
        self.inner = [Body(each, namespace) for each in code.co_consts if type(each) is CodeType]
        self._sites: list[Site] | None = None
        self._variants: dict[object, CodeType] = {}

    @property
    def sites(self) -> list[Site]:
        if self._sites is None:
            self._sites = sites_of(self.code, self._namespace)
        return self._sites

    def all(self) -> Iterator["Body"]:
        yield self
        for each in self.inner:
            yield from each.all()

    def variant(self, choose: Callable[["Body"], list[Site]], make: MakeInsertions) -> CodeType:
        """Its code, with probes at the chosen sites."""
        chosen, inner = choose(self), [each.variant(choose, make) for each in self.inner]
        if not chosen and all(new is old.code for new, old in zip(inner, self.inner, strict=True)):
            return self.code
        key = (*chosen, *map(id, inner))
        if key not in self._variants:
            insertions: dict[int, list[Insertion]] = {}
            for index, insertion in (pair for site in chosen for pair in make(site)):
                insertions.setdefault(index, []).append(insertion)
            replacing = iter(inner)
            constants = [next(replacing) if type(c) is CodeType else c for c in self.code.co_consts]
            if len(self._variants) >= _MOST_VARIANTS:
                self._variants.clear()
            self._variants[key] = bytecode.rewrite(self.code, insertions, constants)
        return self._variants[key]


_bodies: weakref.WeakKeyDictionary[FunctionType, Body] = weakref.WeakKeyDictionary()


functions = Survey(FunctionType, lambda function: function.__code__.co_filename)


def bodies_in(files: Iterable[str]) -> Iterator[tuple[FunctionType, Body]]:
    for function in [each for file in files for each in functions.members(file)]:
        code, body = bytecode.original(function.__code__), _bodies.get(function)
        if body is None or body.code is not code:
            body = Body(code, function.__globals__)
            if function.__globals__.get("__spec__"):  # or the body would keep it alive
                _bodies[function] = body
        yield function, body


def install(codes: list[tuple[FunctionType, CodeType]]) -> None:
    for function, code in codes:
        # Unless it has been patched meanwhile.
        if bytecode.original(function.__code__) is bytecode.original(code):
            function.__code__ = code
