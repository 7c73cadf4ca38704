"""The state in modules that the test itself uses. All nodes share it, as they do the machine."""

import contextlib
import inspect
import logging
import sys
import types
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from holdback.core import frames
from holdback.private import objects
from holdback.process.memory import owners
from holdback.process.memory.census import ByClass, reach
from holdback.process.memory.mentions import Mention, mentions
from holdback.process.memory.owners import Owner
from holdback.process.memory.parts import Cell

ABSENT: Any = object()
_BOUND = (types.BuiltinFunctionType, types.MethodWrapperType)


@dataclass
class Scope:
    """Code, with the variables that are known before it runs."""

    code: types.CodeType
    globals: dict[str, Any]
    locals: dict[str, Any] = field(default_factory=dict)
    cells: dict[str, types.CellType] = field(default_factory=dict)
    # For a frame: what it has already done does not count.
    start: int = 0

    @classmethod
    def of(cls, function: types.FunctionType, receiver: object = ABSENT) -> "Scope":
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        given = code.co_varnames[: code.co_argcount]
        known = dict(zip(given[::-1], (function.__defaults__ or ())[::-1], strict=False))
        if given and receiver is not ABSENT:
            known[given[0]] = receiver
        return cls(code, function.__globals__, known, cells)


def scopes_of_stack(frame: types.FrameType | None, is_whole: bool = False) -> list[Scope]:
    """What the project's frames there have yet to do."""
    return [
        Scope(
            each.f_code, each.f_globals, frames.variables(each), {}, each.f_lasti * (not is_whole)
        )
        for each in frames.walk(frame)
        if owners.of_namespace(each.f_globals) is Owner.PROJECT and frames.is_program(each)
    ]


def _is_trusted(module: object) -> bool:
    return frames.role_of(module) is not frames.Role.PROGRAM


def _keeps_to_itself(cls: type) -> bool:
    """A check may use an engine or a logger, and each node still has its own."""
    module = owners.module_of(cls)
    return (
        owners.is_closed(cls)
        or issubclass(cls, type | types.ModuleType | types.FunctionType | logging.Logger)
        or (_is_trusted(module) and owners.of_module(module) is not Owner.STANDARD_LIBRARY)
    )


def lookups(thing: object, name: str) -> Iterator[tuple[object, Any]]:
    """Each holder that ``getattr`` would ask, with what it has; without running any code."""
    is_class = issubclass(type(thing), type)
    if not is_class:
        yield (own := owners.attributes(thing)), own.get(name, ABSENT)
    for base in owners.bases(thing if is_class else type(thing)):  # type: ignore[arg-type]
        value = (namespace := objects.class_dict(base)).get(name, ABSENT)
        if type(value) is types.MemberDescriptorType and not is_class:
            with contextlib.suppress(AttributeError):
                yield thing, value.__get__(thing)
            yield thing, ABSENT
        else:
            yield namespace, value


def root_of(scope: Scope, mention: Mention) -> tuple[object, str, Any]:
    """The holder of its variable, the key there, and the value."""
    name = mention.name
    if mention.scope == "global":
        return scope.globals, name, scope.globals.get(name, ABSENT)
    if mention.scope == "module":
        return None, name, sys.modules.get(name, ABSENT)
    if (cell := scope.cells.get(name)) is not None:
        return cell, Cell.KEY, Cell(cell).base.get(Cell.KEY, ABSENT)
    return None, name, scope.locals.get(name, ABSENT)


class Oracles:
    def __init__(self) -> None:
        # By id, with the name under which the test uses each.
        self.whole: dict[int, str] = {}
        self.keys: dict[int, dict[str, str]] = {}
        # Kept, so that no other object gets one of those ids.
        self.alive: list[object] = []
        self._seen: dict[int, object] = {}
        self._followed: dict[tuple[int, int], object] = {}
        self._keeps_to_itself = ByClass(_keeps_to_itself)

    def keep_only(self, lasting: Container[int]) -> None:
        """Lets go of a run's own objects, whose finalisers must not wait for the search to end."""
        if self.alive or self._seen or self._followed:
            self.whole = {key: each for key, each in self.whole.items() if key in lasting}
            self.keys = {key: each for key, each in self.keys.items() if key in lasting}
            self.alive, self._seen, self._followed = [], {}, {}

    def add(self, scope: Scope) -> None:
        for mention in mentions(scope.code):
            if mention.offset >= scope.start:
                self._add_mention(scope, mention)

    def add_method(self, function: Any, receiver: object = ABSENT) -> None:
        while type(function) is types.FunctionType and (
            (id(function), id(receiver)) not in self._followed
        ):
            self._followed[id(function), id(receiver)] = (function, receiver)
            if not _is_trusted(function.__module__) and not _is_trusted(
                function.__globals__.get("__name__")
            ):
                self.add(Scope.of(function, receiver))
            function = vars(function).get("__wrapped__")

    def _share_key(self, holder: object, key: str, label: str) -> None:
        if holder is not None:
            self.keys.setdefault(id(holder), {}).setdefault(key, label)
            self.alive.append(holder)

    def _add_mention(self, scope: Scope, mention: Mention) -> None:
        holder, key, value = root_of(scope, mention)
        label = mention.name
        if scope.code.co_filename == "<string>":  # generated, as a dataclass's __init__ is
            label = f"a default in {scope.globals.get('__name__')}"
        self._share_key(holder, key, label)
        receiver = ABSENT
        for name in mention.attributes:
            if value is ABSENT:
                return
            receiver, value = value, ABSENT
            is_namespace = issubclass(type(receiver), type | types.ModuleType)
            if not is_namespace and _is_trusted(owners.module_of(type(receiver))):
                self._share(receiver, label)
                return
            holder = None
            for holder, value in lookups(receiver, name):
                self._share_key(holder, name, f"{label}.{name}")
                if value is not ABSENT:
                    break
            is_own = holder is receiver or holder is owners.attributes(receiver)
            if not is_own and (value is ABSENT or hasattr(type(value), "__get__")):
                self._use_descriptor(value, receiver, mention.is_called, label)
                return
            label = f"{label}.{name}"
        if value is not ABSENT:
            self._use(value, mention.is_called, label)

    def _use_descriptor(self, value: Any, receiver: Any, is_called: bool, label: str) -> None:
        kind = type(value)
        if kind is property:
            self.add_method(value.fget, receiver)
        elif kind is staticmethod:
            self._use(value.__func__, is_called, label)
        elif kind is classmethod or kind is types.FunctionType:
            is_class = issubclass(type(receiver), type)
            if is_called and kind is classmethod:
                self.add_method(value.__func__, receiver if is_class else type(receiver))
            elif is_called:
                self.add_method(value, ABSENT if is_class else receiver)
        else:  # what it gives depends on code that cannot be followed
            self._share(receiver, label)

    def _use(self, value: Any, is_called: bool, label: str) -> None:
        kind = type(value)
        if kind in _BOUND:
            self._share(value.__self__, label)
        elif kind is types.FunctionType or kind is types.MethodType:
            if is_called:
                self.add_method(
                    getattr(value, "__func__", value), getattr(value, "__self__", ABSENT)
                )
        elif issubclass(kind, type):
            if is_called:
                self.add_method(inspect.getattr_static(value, "__init__"))
        elif is_called or not callable(value):  # or it is only handed to a node
            self._share(value, label)

    def _share(self, value: object, label: str) -> None:
        def enter(thing: Any) -> Sequence[object]:
            if self._keeps_to_itself(type(thing)):
                return ()
            attributes = owners.attributes(thing)
            self.whole[id(thing)] = label
            return (thing, (attributes,)) if type(thing).__dictoffset__ else (thing,)

        reach([value], self._seen, enter)
