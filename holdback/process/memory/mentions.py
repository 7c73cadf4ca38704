"""What a function's code names: each variable, with the attributes that it then looks up."""

import dis
import functools
import sys
from dataclasses import dataclass, field
from types import CodeType
from typing import Literal

from holdback.private import bytecode

_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR")
_PASSING = ("EXTENDED_ARG", "COPY", "NOP")
_COMPREHENSIONS = ("<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>")
# The slot beside a function that is about to be called comes after it since 3.13.
_NULL_FOLLOWS = sys.version_info >= (3, 13)


@dataclass
class Mention:
    # A local may be a closure's. A module is one that the function imports.
    scope: Literal["global", "local", "module"]
    name: str
    offset: int
    line: int
    attributes: list[str] = field(default_factory=list)
    is_called: bool = False

    def __str__(self) -> str:
        return ".".join([self.name, *self.attributes])


@functools.lru_cache(maxsize=4096)
def mentions(code: CodeType) -> list[Mention]:
    """Not those of its lambdas and inner functions, which may well run elsewhere."""
    found: list[Mention] = []
    imported: dict[str, tuple[str, list[str]]] = {}
    current: Mention | None = None
    previous, module, member = "", "", ""
    for each in dis.get_instructions(bytecode.original(code)):
        operation, value = each.opname, each.argval
        place = (each.offset, (each.positions and each.positions.lineno) or 0)
        if operation in _PASSING:
            continue
        if operation in _ATTRIBUTE and current is not None:
            current.attributes.append(value)
            current.is_called |= operation == "LOAD_METHOD" or "NULL" in each.argrepr
        elif operation == "PUSH_NULL" and _NULL_FOLLOWS and current is not None:
            current.is_called, current = True, None
        else:
            current = None
            if operation == "IMPORT_NAME":
                module, member = value, ""
            elif operation == "IMPORT_FROM":
                member = value
            elif operation.startswith("STORE_") and previous.startswith("IMPORT_"):
                name = value[0] if isinstance(value, tuple) else value
                imported[name] = (module, [member]) if member else (module.split(".")[0], [])
            if operation in _GLOBAL:
                current = Mention("global", value, *place, is_called="NULL" in each.argrepr)
            elif operation.endswith("_DEREF") or "LOAD_FAST" in operation:
                *others, name = value if isinstance(value, tuple) else (value,)
                cells = () if "DEREF" in operation else code.co_cellvars + code.co_freevars
                if operation.startswith("LOAD"):
                    found += [Mention("local", n, *place) for n in others if n not in cells]
                if name in imported:
                    current = Mention("module", imported[name][0], *place, [*imported[name][1]])
                elif name not in cells:  # or it is only handed to an inner function
                    current = Mention("local", name, *place)
            elif isinstance(value, CodeType) and value.co_name in _COMPREHENSIONS:
                found += [
                    Mention(inner.scope, inner.name, *place, inner.attributes, inner.is_called)
                    for inner in mentions(value)
                    if inner.scope != "local" or inner.name in value.co_freevars
                ]
            if current is not None:
                current.is_called |= previous == "PUSH_NULL" and not _NULL_FOLLOWS
                found.append(current)
        previous = operation
    return found
