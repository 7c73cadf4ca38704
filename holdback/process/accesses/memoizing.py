"""The standard library's caches. Each runs the program's code between a miss and its write."""

import collections
import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

from holdback.core import frames
from holdback.core.patching import Patch, simulate
from holdback.core.scheduler import Task
from holdback.private import objects
from holdback.process.accesses.sites import Site, default_site, entry_site
from holdback.process.callers import caller

Note = Callable[[Task, Site, object, str], None]


@contextlib.contextmanager
def noted(note: Note) -> Iterator[None]:
    """Within this, using a cached function or property counts as a write where its code begins."""

    def use(task: Task, function: Any, holder: object, variable: str) -> None:
        if type(function) is FunctionType:
            if frames.role_of(function.__globals__.get("__name__")) is frames.Role.PROGRAM:
                note(task, entry_site(function.__code__), holder, variable)

    def call(task: Task, real: Any, cache: Any, /, *args: Any, **kwargs: Any) -> Any:
        use(task, vars(cache).get("__wrapped__"), cache, "")
        return real(cache, *args, **kwargs)

    def get(task: Task, real: Any, cached: Any, instance: object, owner: Any = None) -> Any:
        if instance is not None:
            use(task, cached.func, instance, cached.attrname)
        return real(cached, instance, owner)

    with contextlib.ExitStack() as undo:
        for patch in (
            simulate(objects.LruCache, "__call__", call),
            simulate(functools.cached_property, "__get__", get),
        ):
            patch.apply()
            undo.callback(patch.revert)
        yield


def _runs_python(factory: Any) -> bool:
    """No thread can come between the miss and the write of any other."""
    while isinstance(factory, functools.partial):
        factory = factory.func
    parts = (factory.__new__, factory.__init__) if isinstance(factory, type) else (factory,)  # type: ignore[misc]
    return any(
        type(each) in (FunctionType, MethodType) and not frames.is_ours(each.__code__.co_filename)
        for each in parts
    )


def default_patch(note: Note, reach: Callable[[Site, tuple[Any, ...]], object]) -> Patch:
    """Makes an access of the write that a defaultdict does for a missing key."""

    def missing(task: Task, real: Any, table: Any, key: object) -> Any:
        factory = table.default_factory
        if factory is None or caller() is None:
            return real(table, key)
        frame = next(filter(frames.is_program, frames.walk(sys._getframe())), None)
        if frame is None:
            return real(table, key)
        site = default_site(frame.f_code)

        def make() -> object:
            table.default_factory = factory
            reach(site, (table, key, value := factory()))
            return value

        if _runs_python(factory):
            table.default_factory = make
        else:
            note(task, site, table, "")
        return real(table, key)

    return simulate(collections.defaultdict, "__missing__", missing)
