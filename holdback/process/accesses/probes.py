"""What runs at an access: it is a point, if it is known to race, and a traced run notes it."""

import os
import sys
from collections.abc import Iterator
from types import GeneratorType
from typing import Any

from holdback.core.context import active
from holdback.core.points import Point
from holdback.core.scheduler import Task
from holdback.private.bytecode import Insertion
from holdback.private.cpython import real_get_ident
from holdback.process.accesses import places
from holdback.process.accesses.recorder import HELPERS, Recorder, is_for_program
from holdback.process.accesses.sites import Site, entry_site
from holdback.process.memory.census import ByClass


class _State:
    def reset(self) -> None:
        # By name. A name is a point wherever it is reached, so a step means the same in any replay.
        self.points: dict[str, Point] = {}
        self.recorder: Recorder | None = None
        self.is_container = ByClass(places.is_container)


state = _State()


class _Probe:
    __slots__ = ("is_in_helper", "kept", "name", "site")

    def __init__(self, site: Site) -> None:
        self.site, self.name = site, site.name
        self.is_in_helper = site.file in HELPERS
        self.kept: Any = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tuple, ()  # for code that is pickled by value; nothing is in an empty tuple

    def __contains__(self, operands: tuple[Any, ...]) -> bool:
        task = active.task
        if task is None or task.untraced.depth or real_get_ident() != active.thread:
            return False
        if task.scheduler.is_preparing or not task.process.alive:
            return False
        if self.is_in_helper and not is_for_program(sys._getframe(1)):
            return False
        point, recorder = state.points.get(self.name), state.recorder
        if point and point.is_routine and not (recorder or task.scheduler.traps.may_hold_memory):
            point = None
        event = task.access(self.name, point)
        if event is not None and task.scheduler.shows_memory:
            event.result = places.value_text(self.site, operands, sys._getframe(1).f_globals)
        if recorder is not None and recorder.count(self.site):
            self._note(recorder, task, operands)
        self.kept = None
        return False

    def _note(self, recorder: Recorder, task: Task, operands: tuple[Any, ...]) -> None:
        site = self.site
        kind, variable = site.kind, site.variable
        if kind == "global":
            thing = sys._getframe(2).f_globals
        elif kind == "entry" or (kind == "named" and type(variable := operands[1]) is not str):
            return
        elif variable:
            thing = places.namespace_of(operands[0])
            if kind == "named" and site.writes:
                recorder.named.add(variable)
        elif kind == "environment":
            thing = os.environ  # type: ignore[assignment]
        else:
            thing = places.behind(self.kept if kind == "kept" else operands[0], kind == "iterator")
            if not state.is_container(type(thing)):
                return
            if type(thing) is GeneratorType:
                recorder.note(task, entry_site(thing.gi_code), thing, "")
        recorder.note(task, site, thing, variable)


class _Keeper:
    """Sees a method's container, which is out of reach by the time of the call."""

    def __init__(self, probe: _Probe) -> None:
        self._probe = probe

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tuple, ()

    def __contains__(self, operands: tuple[Any, ...]) -> bool:
        if state.recorder is not None and active.task is not None:
            self._probe.kept = operands[0] if state.is_container(type(operands[0])) else None
        return False


def insertions(site: Site) -> Iterator[tuple[int, Insertion]]:
    probe = _Probe(site)
    if site.kind == "kept":
        yield site.kept_at, Insertion(_Keeper(probe), (1,))
    yield site.index, Insertion(probe, site.depths, site.cell)


def reach(site: Site, operands: tuple[Any, ...]) -> None:
    """For an access that a patch makes, where there is no probe."""
    _Probe(site).__contains__(operands)


def note(task: Task, site: Site, thing: object, variable: str) -> None:
    """Likewise, where the task cannot be held."""
    is_seen = task.process.alive and not (task.untraced.depth or task.scheduler.is_preparing)
    if is_seen and state.recorder is not None and state.recorder.count(site):
        state.recorder.note(task, site, thing, variable)
        state.recorder.named.add(variable)
