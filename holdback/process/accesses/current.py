"""What the session in progress knows of shared memory, and which code it has probed for that."""

import contextlib
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from holdback.core import regions
from holdback.core.patching import Patch, register
from holdback.core.patterns import Pattern
from holdback.core.points import Point
from holdback.core.profiling import profiling
from holdback.private import bytecode
from holdback.process import threads
from holdback.process.accesses import instrumenting, memoizing, places, probes
from holdback.process.accesses.bookkeeping import Bookkeeping
from holdback.process.accesses.instrumenting import Body
from holdback.process.accesses.recorder import HELPERS, Recorder
from holdback.process.accesses.sites import Site, default_site
from holdback.process.memory import owners
from holdback.process.memory.views import Views

_Codes = list[tuple[FunctionType, CodeType]]


class _Accesses:
    def __init__(self) -> None:
        probes.state.reset()
        self.points = probes.state.points
        # Goes up whenever another traced run would probe more.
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
        return probes.state.recorder is not None and probes.state.recorder.is_repeating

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
            for site in sites + [default_site(body.code) for body in used]:
                if site.name not in self.points and target.matches_operation(site.name):
                    self._add_point(site, site.label)
        written = {site.variable for site in sites if site.writes and not site.is_in_constructor}
        written |= self._named | {""}

        def is_of_interest(site: Site) -> bool:
            return site.kind != "entry" and (site.variable in written or site.is_in_constructor)

        def choose(body: Body) -> list[Site]:
            return [
                site
                for site in (body.sites if self._is_used(body) else ())
                if site.name in self.points or (is_traced and is_of_interest(site))
            ]

        codes = (
            (function, body.variant(choose, probes.insertions)) for function, body in self._bodies
        )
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
        recorder = probes.state.recorder = Recorder()
        threads.on_order.append(recorder.order)
        try:
            with memoizing.noted(probes.note), profiling(recorder.profile):
                yield
        finally:
            threads.on_order.remove(recorder.order)
            probes.state.recorder = None
            known = (len(self._codes), len(self._named), len(self.points))
            self._learn_code(recorder)
            self.lessons += known[:2] != (len(self._codes), len(self._named))
            self._learn_races(recorder, bookkeeping, views)
            if known != (len(self._codes), len(self._named), len(self.points)):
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
                    is_own = self._files.get(site.file) or site.file in HELPERS
                    self._add_point(site, space, not is_own)
            self._named.add(variable)


accesses = _Accesses()


@register("collections")
def _patches() -> list[Patch]:
    return [memoizing.default_patch(probes.note, probes.reach)]
