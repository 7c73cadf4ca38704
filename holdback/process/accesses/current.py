"""What the session in progress knows of shared memory, and the probes that act on it."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from holdback.core import regions
from holdback.core.context import active
from holdback.core.patterns import Pattern
from holdback.core.points import Point
from holdback.core.profiling import profiling
from holdback.core.scheduler import Task
from holdback.private import bytecode
from holdback.private.bytecode import Insertion
from holdback.private.cpython import real_get_ident
from holdback.process import threads
from holdback.process.accesses import instrumenting, places
from holdback.process.accesses.bookkeeping import Bookkeeping
from holdback.process.accesses.instrumenting import Body
from holdback.process.accesses.recorder import Recorder
from holdback.process.accesses.sites import Site
from holdback.process.memory import owners
from holdback.process.memory.census import ByClass
from holdback.process.memory.views import Views

_Codes = list[tuple[FunctionType, CodeType]]


class _Probe:
    __slots__ = ("kept", "name", "site")

    def __init__(self, site: Site) -> None:
        self.site, self.name = site, site.name
        self.kept: Any = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tuple, ()  # for code that is pickled by value; nothing is in an empty tuple

    def __contains__(self, operands: tuple[Any, ...]) -> bool:
        task = active.task
        if task is None or task.untraced.depth or real_get_ident() != active.thread:
            return False
        if task.scheduler.is_preparing or not task.process.alive:
            return False
        point, recorder = accesses.points.get(self.name), accesses.recorder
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
        elif kind == "named" and type(variable := operands[1]) is not str:
            return
        elif variable:
            thing = places.namespace_of(operands[0])
            if kind == "named" and site.writes:
                recorder.named.add(variable)
        else:
            thing = places.behind(self.kept if kind == "kept" else operands[0], kind == "iterator")
            if not accesses.is_container(type(thing)):
                return
        recorder.note(task, site, thing, variable)


class _Keeper:
    """Sees a method's container, which is out of reach by the time of the call."""

    def __init__(self, probe: _Probe) -> None:
        self._probe = probe

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tuple, ()

    def __contains__(self, operands: tuple[Any, ...]) -> bool:
        if accesses.recorder is not None and active.task is not None:
            self._probe.kept = operands[0] if accesses.is_container(type(operands[0])) else None
        return False


def _insertions(site: Site) -> Iterator[tuple[int, Insertion]]:
    probe = _Probe(site)
    if site.kind == "kept":
        yield site.kept_at, Insertion(_Keeper(probe), (1,))
    yield site.index, Insertion(probe, site.depths, site.cell)


class _Accesses:
    def __init__(self) -> None:
        # By name. A name is a point wherever it is reached, so a step means the same in any replay.
        self.points: dict[str, Point] = {}
        self.recorder: Recorder | None = None
        self.is_container = ByClass(places.is_container)
        # Goes up whenever another traced run might show more.
        self.lessons = 0
        # Functions that race on what the machine owns.
        self.unexplored: set[str] = set()
        self._targets: dict[Pattern, None] = {}
        # The code that tasks have run; and their files, each with whether it is the project's.
        # By value, since a library may generate the same code anew in each process.
        self._codes: set[tuple[str, CodeType]] = set()
        self._files: dict[str, bool] = {}
        self._named: set[str] = set()
        self._bodies: list[tuple[FunctionType, Body]] = []
        self._bodies_for = 0
        # For traced runs and for the others, and the one that is in place.
        self._plans: dict[bool, _Codes] = {}
        self._installed: _Codes = []

    @contextlib.contextmanager
    def session(self) -> Iterator[None]:
        with instrumenting.functions.session():
            try:
                yield
            finally:
                self._install([])
                _Accesses.__init__(self)

    @property
    def is_repeating(self) -> bool:
        """Whether this is a traced run that has long shown nothing new."""
        return self.recorder is not None and self.recorder.is_repeating

    def want(self, targets: Iterable[Pattern]) -> bool:
        """Makes points of what these name. Says whether that takes traced runs."""
        new = [
            each
            for each in targets
            if each not in self._targets and not (each.is_exact and each.what in self.points)
        ]
        self._targets |= dict.fromkeys(new)
        if new:
            self._plans.clear()
        return bool(new)

    def prepare(self, is_traced: bool) -> None:
        """Before a run. A function that is running keeps the code that it began with."""
        if is_traced not in self._plans:
            is_needed = self._codes and (is_traced or self.points or self._targets)
            self._plans[is_traced] = self._plan(is_traced) if is_needed else []
        self._install(self._plans[is_traced])

    def _install(self, codes: _Codes) -> None:
        if codes is not self._installed:
            instrumenting.install([(f, bytecode.original(code)) for f, code in self._installed])
            instrumenting.install(codes)
            self._installed = codes

    def _is_used(self, body: Body) -> bool:
        """All of a project's file is probed, for the sake of paths that few runs take."""
        file = body.code.co_filename
        return self._files.get(file, False) or (file, body.code) in self._codes

    def _plan(self, is_traced: bool) -> _Codes:
        if self._bodies_for != len(self._codes):
            found = instrumenting.bodies_in(self._files)
            self._bodies = [pair for pair in found if any(map(self._is_used, pair[1].all()))]
            self._bodies_for = len(self._codes)
        used = [each for _, body in self._bodies for each in body.all() if self._is_used(each)]
        sites = [site for body in used for site in body.sites]
        for target in self._targets:
            for site in sites:
                if site.name not in self.points and target.matches_operation(site.name):
                    self._add_point(site, site.label)
        written = {site.variable for site in sites if site.writes and not site.is_in_constructor}
        written |= self._named | {""}

        def choose(body: Body) -> list[Site]:
            return [
                site
                for site in (body.sites if self._is_used(body) else ())
                if (is_traced and (site.variable in written or site.is_in_constructor))
                or site.name in self.points
            ]

        codes = ((function, body.variant(choose, _insertions)) for function, body in self._bodies)
        return [(function, code) for function, code in codes if code is not bytecode.original(code)]

    def _add_point(self, site: Site, space: str, is_routine: bool = False) -> None:
        touched = (regions.whole(("memory", space)),)
        reads, writes = ((), touched) if site.writes else (touched, ())
        self.points[site.name] = Point(
            "memory",
            site.verb,
            site.label,
            reads,
            writes,
            site=site.function,
            is_routine=is_routine,
        )

    @contextlib.contextmanager
    def traced(self, views: Views) -> Iterator[None]:
        """Around all that the nodes do in a run."""
        bookkeeping = Bookkeeping(views)
        recorder = self.recorder = Recorder()
        threads.on_order.append(recorder.order)
        try:
            with profiling(recorder.profile):
                yield
        finally:
            threads.on_order.remove(recorder.order)
            self.recorder = None
            known = (len(self._codes), len(self._named), len(self.points))
            self._learn_code(recorder)
            self._learn_races(recorder, bookkeeping, views)
            if known != (len(self._codes), len(self._named), len(self.points)):
                self.lessons += 1
                self._plans.clear()

    def _learn_code(self, recorder: Recorder) -> None:
        self._named |= recorder.named
        for variant, namespace in filter(None, recorder.codes.values()):
            code = bytecode.original(variant)
            if not self._files.get(code.co_filename):
                is_own = owners.of_namespace(namespace) is owners.Owner.PROJECT
                self._files[code.co_filename] = is_own and not code.co_filename.startswith("<")
                self._codes.add((code.co_filename, code))

    def _learn_races(self, recorder: Recorder, bookkeeping: Bookkeeping, views: Views) -> None:
        apps = [app for app in views.apps() if app is not views.machine]
        for used, variable, uses, sites in recorder.races():
            if all(site.name in self.points for site in sites):
                continue
            if places.is_each_threads_own(used.kind):
                continue
            if bookkeeping.is_between_nodes(used, variable, uses):
                continue
            if bookkeeping.owns(used, apps):
                if (
                    variable
                    and not issubclass(used.kind, type)
                    and used.kind.__module__ != "builtins"
                ):
                    self.unexplored.add(f"{used.kind.__name__}.{variable}")
                continue
            known = (self.points[site.name] for site in sites if site.name in self.points)
            spaces: Iterator[Any] = (point.regions[0][0] for point in known)
            space = next(spaces, ("memory", sites[0].name))[1]
            for site in sites:
                if site.name not in self.points:
                    self._add_point(site, space, not self._files.get(site.file))
            self._named.add(variable)


accesses = _Accesses()
