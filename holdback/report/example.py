"""Writes steps as an ``@example`` that can be pasted above the machine."""

import dataclasses
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from holdback.core.steps import Step, call, quote
from holdback.engine.arguments import drawn, draws, ref


@dataclass
class Snippet:
    code: str = ""
    # Each is (module, name), or (module, None) for the module itself.
    imports: set[tuple[str, str | None]] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


def import_lines(imports: set[tuple[str, str | None]]) -> list[str]:
    lines = [f"import {module}" for module in sorted(m for m, name in imports if name is None)]
    for module in sorted(
        {module for module, name in imports if name}, key=lambda m: (m == "holdback", m)
    ):
        names = sorted(name for each, name in imports if each == module and name)
        lines.append(f"from {module} import {', '.join(names)}")
    return lines


def _parts(value: Any, depth: int = 0) -> Iterator[Any]:
    yield value
    if isinstance(value, dict):
        inner = [*value, *value.values()]
    elif isinstance(value, list | tuple | set | frozenset):
        inner = list(value)
    elif dataclasses.is_dataclass(value):
        inner = [getattr(value, each.name, None) for each in dataclasses.fields(value)]
    else:
        inner = []
    for item in inner if depth < 8 else ():
        yield from _parts(item, depth + 1)


def _as_python(value: Any, text: str, home: str) -> tuple[str, set[tuple[str, str | None]]] | None:
    """The value's repr with the imports that it needs, if that really gives the value back."""
    if isinstance(value, Enum):
        text = f"{type(value).__name__}.{value.name}"
    names: dict[str, Any] = {}
    imports: set[tuple[str, str | None]] = set()
    for kind in {type(part) for part in _parts(value)}:
        module, name = kind.__module__, kind.__name__
        if module == "builtins" or getattr(sys.modules.get(module), name, None) is not kind:
            continue
        if f"{module}.{name}(" in text and "." not in module:
            # The machine's file may use the module's name for the class, as with datetime.
            text = text.replace(f"{module}.{name}(", f"{name}(")
        taken = getattr(sys.modules.get(home), name, kind)
        if taken is sys.modules[module]:
            text = text.replace(f"{name}(", f"{module}.{name}(")
            names[module] = taken
            imports.add((module, None))
        elif taken is kind:
            names[name] = kind
            imports |= {(module, name)} if module != home else set()
    try:
        again = eval(text, names)
        return (text, imports) if type(again) is type(value) and again == value else None
    except Exception:
        return None


def _name(module: str, name: str, home: str, snippet: Snippet) -> str:
    """How to write that name in ``home``, which may use it for something else."""
    wanted = getattr(sys.modules[module], name)
    is_free = getattr(sys.modules.get(home), name, wanted) is wanted
    snippet.imports.add((module, name if is_free else None))
    return name if is_free else f"{module}.{name}"


def _write(argument: Any, place: str, home: str, snippet: Snippet) -> str:
    if isinstance(argument, draws):
        values = ", ".join(_write(each, place, home, snippet) for each in argument.values)
        return f"{_name('holdback', 'draws', home, snippet)}({values})"
    if isinstance(argument, drawn) and argument.text is not None:
        if written := _as_python(argument.value, argument.text, home):
            snippet.imports |= written[1]
            return written[0]
        snippet.notes.append(
            f"{place} is {argument.text}, which has no repr that is valid Python. It is kept as "
            f"{argument!r}, the choices that its strategy makes it from, and that holds only "
            f"while the strategy stays the same. Give {type(argument.value).__name__} a __repr__ "
            "and an __eq__, or draw plain values and build it in the rule."
        )
    if isinstance(argument, drawn | ref):
        return _constructed(argument, home, snippet)
    return quote(argument)


def _constructed(value: object, home: str, snippet: Snippet) -> str:
    kind = type(value).__name__
    return _name("holdback", kind, home, snippet) + repr(value).removeprefix(kind)


def snippet_of(steps: list[Step], home: str) -> Snippet:
    """``home`` is the module that the example will stand in."""
    snippet = Snippet()
    lines = []
    for step in steps:
        if isinstance(step, call):
            arguments = "".join(
                f", {name}={_write(value, f'The argument {name} of {step.rule}', home, snippet)}"
                for name, value in step.arguments.items()
            )
            lines.append(
                f"{_name('holdback', 'call', home, snippet)}({quote(step.rule)}{arguments})"
            )
        else:
            lines.append(_constructed(step, home, snippet))
    body = "".join(f"    {line},\n" for line in lines)
    decorator = _name("hypothesis", "example", home, snippet)
    snippet.code = f"@{decorator}([\n{body}])" if lines else f"@{decorator}([])"
    snippet.notes = list(dict.fromkeys(snippet.notes))
    return snippet
