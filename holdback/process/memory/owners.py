"""Whose a module, a class or an object is, as far as memory goes."""

import asyncio
import concurrent.futures
import enum
import io
import random
import sys
import threading
import types
from typing import Any, TypeVar

from holdback.private import objects

T = TypeVar("T")

# The test's own tools. Stores add the libraries that they run on.
_UNSEPARATED = {"holdback", "hypothesis", "_pytest", "pluggy", "coverage", "xdist", "execnet"}
_UNSEPARATED |= {"greenlet", "_hypothesis_pytestplugin", "_hypothesis_globals"}
# Simulated in other ways, or with nothing in them that could be put back.
_CLOSED_TYPES = (
    *(io.IOBase.__base__, threading.local, random.SystemRandom, concurrent.futures.Executor),
    *(asyncio.AbstractEventLoop, asyncio.Future, types.FrameType, types.TracebackType),
    *(types.GeneratorType, types.CoroutineType, types.AsyncGeneratorType),
)
_FOR_CHECKS = "_holdback_for_checks"
_bases_of = vars(type)["__mro__"].__get__


class Owner(enum.Enum):
    HARNESS = enum.auto()
    STANDARD_LIBRARY = enum.auto()
    LIBRARY = enum.auto()
    PROJECT = enum.auto()


def leave_shared(*packages: str) -> None:
    """For the libraries that a store runs on: their state is not any node's."""
    _UNSEPARATED.update(packages)


def is_harness(module: object) -> bool:
    return str(module).partition(".")[0] in _UNSEPARATED


def for_checks(client: T) -> T:
    """Marks a client that a store has made for checks. It keeps nothing of any process's."""
    attributes(client)[_FOR_CHECKS] = True
    return client


def is_for_checks(thing: object) -> bool:
    return _FOR_CHECKS in attributes(thing)


def of_namespace(namespace: dict[str, Any]) -> Owner:
    package = str(namespace.get("__name__")).partition(".")[0]
    file = str(namespace.get("__file__") or namespace.get("__path__"))
    is_installed = "-packages" in file
    if package in _UNSEPARATED or (is_installed and package.startswith("pytest")):
        return Owner.HARNESS
    if is_installed:
        return Owner.LIBRARY
    return Owner.STANDARD_LIBRARY if package in sys.stdlib_module_names else Owner.PROJECT


def of_module(name: object) -> Owner:
    module = sys.modules.get(name) if isinstance(name, str) else None
    return of_namespace({"__name__": name} if module is None else attributes(module))


def attributes(thing: object) -> dict[str, Any]:
    return objects.instance_dict(thing) if type(thing).__dictoffset__ else {}


def bases(cls: type) -> tuple[type, ...]:
    found: tuple[type, ...] = _bases_of(cls) or ()  # None for a C type that is not ready
    return found


def module_of(cls: type) -> str:
    try:
        return str(vars(type)["__module__"].__get__(cls))
    except AttributeError:
        return "builtins"


def of_class(cls: type) -> Owner:
    """A machine is the harness's, and so is a strategy that a user wrote."""
    if any(module_of(base).startswith("hypothesis.") for base in bases(cls)):
        return Owner.HARNESS
    return of_module(module_of(cls))


def is_closed(cls: type) -> bool:
    """Whether its instances are not looked into."""
    return of_class(cls) is Owner.HARNESS or any(
        base is closed for base in bases(cls) for closed in _CLOSED_TYPES
    )
