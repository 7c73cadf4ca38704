"""Finds the live objects of one type. A pass over the heap is slow, so what it shows is kept."""

import contextlib
import gc
import operator
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from itertools import compress, repeat
from typing import Any, Generic, TypeVar

from holdback.private import cpython

T = TypeVar("T")


class Survey(Generic[T]):
    def __init__(self, kind: type[T], group: Callable[[T], Hashable]) -> None:
        """Those for which ``group`` gives something false are left out."""
        self._kind, self._group = kind, group
        self._groups: dict[Hashable, list[weakref.ref[T]]] = {}
        # How many modules there were at the last pass. 0 if a new one is due.
        self._modules = 0
        # Made as the last session ended.
        self._marker: list[None] = []

    def members(self, group: Hashable) -> list[T]:
        """Of what a session itself makes, only its imports count."""
        if self._modules != len(sys.modules):
            self._modules, self._groups = len(sys.modules), {}
            self._add(cpython.every_object())
        found = map(operator.call, self._groups.get(group, ()))
        return list({id(each): each for each in found if each is not None}.values())

    def _add(self, objects: list[Any]) -> None:
        for each in compress(objects, map(operator.is_, map(type, objects), repeat(self._kind))):
            if group := self._group(each):
                self._groups.setdefault(group, []).append(weakref.ref(each))

    @contextlib.contextmanager
    def session(self) -> Iterator[None]:
        # While the marker is young, so is all that was made after it.
        young = gc.get_objects(0) + gc.get_objects(1)
        if any(map(operator.is_, young, repeat(self._marker))):
            self._add(young)
        else:
            self._modules = 0
        del young
        try:
            yield
        finally:
            self._marker = []
