"""Finds what made two runs differ, by watching what the program uses in two more."""

import contextlib
import io
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from holdback.core import frames
from holdback.core.profiling import profiling
from holdback.core.steps import Step
from holdback.engine.machine import Definition
from holdback.engine.playback import play
from holdback.engine.run import Run
from holdback.private import objects
from holdback.process.memory import owners
from holdback.process.memory.census import ByClass
from holdback.process.memory.current import memory
from holdback.process.memory.mentions import Mention, mentions
from holdback.process.memory.oracles import ABSENT, Scope, lookups, root_of
from holdback.process.memory.owners import Owner

_SCALARS = (bool, int, float, str, bytes, itertools.count)
_METHODS = (types.FunctionType, types.MethodDescriptorType)
_MOST_CALLS = 200_000
_NATIVE = "is native code, whose state, clock and randomness holdback cannot reach"
_ITERATOR = "is an iterator, whose place holdback cannot put back"
_KEPT = "is the test's own, and was not the same when each run began"
_REMEDIES = {
    _NATIVE: "Make it in boot with a fixed seed, or replace it in the test.",
    _ITERATOR: "Make it in boot, or use itertools.count().",
    _KEPT: "Make it anew in the machine's __init__.",
}


class _Use(NamedTuple):
    name: str
    source: frames.Source
    why: str
    # What came of it, as far as two runs can be compared.
    seen: object

    def __str__(self) -> str:
        return (
            f"The likely cause is `{self.name}`, at {self.source}:\n    {self.source.text}\n"
            f"It {self.why}. {_REMEDIES[self.why]}"
        )


def _is_native(cls: type) -> bool:
    for base in owners.bases(cls):
        module = owners.module_of(base)
        is_stray = module == "builtins" and not any(base is each for each in _BUILT_IN)
        if is_stray or owners.of_module(module) in (Owner.LIBRARY, Owner.PROJECT):
            methods = objects.class_dict(base).values()
            if any(type(each) is types.MethodDescriptorType for each in methods):
                return True
    return False


_BUILT_IN = [
    each
    for each in (object, *object.__subclasses__(), *vars(sys.modules["builtins"]).values())
    if isinstance(each, type)
]


def _summary(value: Any) -> object:
    kind = type(value)
    return repr(value) if kind in _SCALARS else len(value) if kind in (list, dict, set) else None


class _Watcher:
    def __init__(self, steps: int) -> None:
        self._steps, self._calls = steps, 0
        self._is_native = ByClass(_is_native)
        self._open: dict[int, list[_Use]] = {}
        self.uses: list[_Use] = []

    @contextlib.contextmanager
    def watch(self, run: Run) -> Iterator[None]:
        self._trace, self._machine, self.uses = run.scheduler.trace, run.machine, []
        with profiling(self._profile):
            yield

    def _profile(self, frame: types.FrameType, event: str, result: object) -> None:
        if event == "return" and (uses := self._open.pop(id(frame), None)):
            seen = [*map(_summary, (result, *frame.f_locals.values()))]
            self.uses += [use._replace(seen=seen) for use in uses]
        elif event == "call" and len(self._trace) <= self._steps and frames.is_program(frame):
            self._calls += 1
            if self._calls < _MOST_CALLS and not (memory.heap and memory.heap.importing):
                scope = Scope(frame.f_code, frame.f_globals, dict(frame.f_locals))
                for mention in mentions(frame.f_code):
                    self._look_at(frame, scope, mention)

    def _look_at(self, frame: types.FrameType, scope: Scope, mention: Mention) -> None:
        value = root_of(scope, mention)[2]
        is_lasting = mention.scope != "local" or mention.name in frame.f_code.co_freevars
        name, why = mention.name, self._suspicion(value)
        for attribute in mention.attributes:
            inner = next(
                (each for _, each in lookups(value, attribute) if each is not ABSENT), None
            )
            if why or inner is None or type(inner) in _METHODS:
                break
            is_lasting |= value is self._machine
            name, value, why = f"{name}.{attribute}", inner, self._suspicion(inner)
        source = frames.Source(frame.f_code.co_filename, mention.line, frame.f_code.co_name)
        if why:
            self._open.setdefault(id(frame), []).append(_Use(name, source, why, None))
        elif is_lasting:
            self.uses.append(_Use(name, source, _KEPT, _summary(value)))

    def _suspicion(self, value: Any) -> str:
        kind = type(value)
        if kind is types.BuiltinFunctionType or "cython_function" in kind.__name__:
            module, owner = getattr(value, "__module__", None), getattr(value, "__self__", None)
            is_foreign = module and owners.of_module(module) in (Owner.LIBRARY, Owner.PROJECT)
            return _NATIVE if is_foreign or self._is_native(type(owner)) else ""
        if hasattr(kind, "__next__") and not issubclass(kind, io.IOBase | itertools.count):
            is_old = memory.heap is not None and id(value) in memory.heap.census.seen
            return _ITERATOR if is_old and kind.__module__ in ("builtins", "itertools") else ""
        return _NATIVE if self._is_native(kind) else ""


def likely_cause(definition: Definition, steps: list[Step], differing_step: int) -> str | None:
    first, second = _Watcher(differing_step), _Watcher(differing_step)
    for watcher in (first, second):
        play(definition, steps, patient=False, watch=watcher.watch)
    for one, other in zip(first.uses, second.uses, strict=False):
        if one[:3] != other[:3]:
            break
        if one.seen != other.seen:
            return str(one)
    return next((str(use) for use in first.uses[::-1] if use.why != _KEPT), None)
