"""Writes steps as an ``@example`` that can be pasted above the machine."""

import dataclasses
import datetime
import keyword
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from holdback.core.steps import Step, call, quote
from holdback.engine.arguments import drawn, draws, ref

# Strings are matched only so that what is in them is passed over. A keyword argument is no name.
_STRING_OR_NAME = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^\W\d][\w.]*+(?!=)""")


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
    elif isinstance(value, datetime.datetime | datetime.time):
        inner = [value.tzinfo]
    elif isinstance(value, datetime.timezone) and value is not datetime.UTC:
        inner = [value.utcoffset(None)]
    else:
        inner = []
    for item in inner if depth < 8 else ():
        yield from _parts(item, depth + 1)


def _member(member: Enum) -> str:
    kind, name = type(member), member.name or ""
    is_named = name.isidentifier() and not keyword.iskeyword(name)  # not so for Flag.A | Flag.B
    return f"{kind.__name__}.{name}" if is_named else f"{kind.__name__}({quote(member.value)})"


def _with_members(value: Any, text: str) -> str:
    for part in _parts(value):
        if isinstance(part, Enum):
            text = text.replace(repr(part), _member(part))
    return text


def _as_python(value: Any, text: str, home: str) -> tuple[str, set[tuple[str, str | None]]] | None:
    """The value's repr with the imports that it needs, if that really gives the value back."""
    text = _with_members(value, text)
    names: dict[str, Any] = {}
    imports: set[tuple[str, str | None]] = set()
    spellings: dict[str, str] = {}
    for kind in {type(part) for part in _parts(value)}:
        module, path = kind.__module__, kind.__qualname__
        name = path.partition(".")[0]
        outermost = getattr(sys.modules.get(module), name, None)
        if module == "builtins" or outermost is None or "<" in path:
            continue
        # The machine's file may use the class's name for something else, as with datetime.
        if getattr(sys.modules.get(home), name, outermost) is outermost:
            spelling, names[name] = path, outermost
            imports |= {(module, name)} if module != home else set()
        else:
            package = module.partition(".")[0]
            spelling, names[package] = f"{module}.{path}", sys.modules[package]
            imports.add((module, None))
        spellings |= dict.fromkeys((kind.__name__, path, f"{module}.{path}"), spelling)
    text = _STRING_OR_NAME.sub(lambda found: _respelt(found[0], spellings), text)
    try:
        again = eval(text, names)
        # A NaN equals nothing.
        is_same = type(again) is type(value) and (again == value or value != value)
        return (text, imports) if is_same else None
    except Exception:
        return None


def _respelt(dotted: str, spellings: dict[str, str]) -> str:
    owner, _, attribute = dotted.rpartition(".")
    if dotted not in spellings and owner in spellings:
        return f"{spellings[owner]}.{attribute}"
    return spellings.get(dotted, dotted)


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
    text = quote(argument)
    if all(type(part).__module__ == "builtins" for part in _parts(argument)):
        return text
    if written := _as_python(argument, text, home):
        snippet.imports |= written[1]
        return written[0]
    text = _with_members(argument, text)
    snippet.notes.append(
        f"{place} is {text}, which may not give the value back where the example stands. "
        "Write it as you did in the steps that you gave."
    )
    return text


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
