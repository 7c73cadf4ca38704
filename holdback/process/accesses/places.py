"""What a probe's operands say: which object is used, and with what value."""

import gc
import io
import itertools
import threading
from collections import deque
from collections.abc import MutableSet
from types import GeneratorType, ModuleType
from typing import Any

from holdback.core.summary import summary
from holdback.process.accesses.sites import Site
from holdback.process.callers import is_programs
from holdback.process.memory import owners
from holdback.process.memory.oracles import ABSENT, lookups
from holdback.process.memory.parts import Cell

_PLAIN = (dict, list, set, deque)
_WRAPPERS = {type({}.keys()), type({}.values()), type({}.items()), enumerate}


def is_container(cls: type) -> bool:
    """Whether its contents change in code that has no probes."""
    if issubclass(cls, (*_PLAIN, itertools.count, io.BytesIO, io.StringIO, GeneratorType)):
        return True
    changes = any("__setitem__" in vars(base) or base is MutableSet for base in owners.bases(cls))
    is_native = "__setitem__" in vars(cls) and not hasattr(vars(cls)["__setitem__"], "__code__")
    return changes and (is_native or not is_programs(cls))


def is_each_threads_own(cls: type) -> bool:
    return issubclass(cls, threading.local) or owners.of_class(cls) is owners.Owner.HARNESS


def behind(thing: Any, is_iterator: bool) -> Any:
    """The container that an iterator or a dict's view is over; otherwise the thing itself."""
    while type(thing) in _WRAPPERS or (is_iterator and type(thing).__name__.endswith("iterator")):
        held = [each for each in gc.get_referents(thing) if type(each) not in (type, int)]
        if not held:
            break
        thing = held[0]
    return thing


def namespace_of(thing: Any) -> Any:
    """A module's attributes are its globals."""
    return vars(thing) if type(thing) is ModuleType else thing


def value_text(site: Site, operands: tuple[Any, ...], namespace: dict[str, Any]) -> str:
    """What is about to be read or written, without running any code of the program's."""
    value, count = ABSENT, len(operands)
    if site.kind == "container":
        thing = operands[0]
        base: Any = next((each for each in _PLAIN if issubclass(type(thing), each)), None)
        if count == 3:
            value = operands[2]
        elif count == 2 and base and type(operands[1]) in (int, str):
            is_there = base is dict or (type(operands[1]) is int and abs(operands[1]) < len(thing))
            if is_there and not site.writes:
                value = dict.get(thing, operands[1], ABSENT) if base is dict else thing[operands[1]]
        elif not site.writes and type(thing) in _PLAIN:
            value = thing
    elif site.writes:
        value = operands[-1] if count > {"global": 0, "named": 2}.get(site.kind, 1) else ABSENT
    elif site.kind == "global":
        value = namespace.get(site.variable, ABSENT)
    elif site.kind == "cell":
        value = Cell(operands[0]).base.get(Cell.KEY, ABSENT)
    elif site.kind in ("attribute", "named"):
        found = lookups(operands[0], site.variable or str(operands[1]))
        value = next((each for _, each in found if each is not ABSENT), ABSENT)
    return "" if value is ABSENT or type(value) is property else summary(value)
