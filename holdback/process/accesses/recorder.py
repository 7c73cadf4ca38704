"""One traced run: who used what, under which locks, and which of those uses can race.

Locks count as in Eraser (Savage and others, 1997), since in one run they order nearly everything.
Only starting and joining a thread count as an order.
"""

import collections
import copy
import itertools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from holdback.core import frames
from holdback.core.context import active
from holdback.core.scheduler import Process, Task
from holdback.process.accesses.sites import Site
from holdback.process.locks import TAKEN
from holdback.process.threads import is_own_thread

# The first few tasks to use a place at a site stand for the rest.
_MOST_USERS = 6
# For one site.
_MOST_NOTES = 300
# Accesses and calls since the last that was the first at its site or of its function.
_MOST_REPEATS = 20_000
# These work on the program's own data with no lock, so they count as part of whoever calls them.
HELPERS = {copy.__file__, collections.__file__}


def is_for_program(frame: FrameType) -> bool:
    caller: FrameType | None = frame
    while caller is not None and caller.f_code.co_filename in HELPERS:
        caller = caller.f_back
    return caller is not None and frames.is_program(caller)


@dataclass(eq=False, slots=True)
class Span:
    """A part of a task's life in which it starts or joins no thread, and holds the same locks."""

    task: Task
    # For each task, this one included, how many of its starts are known to have come earlier.
    clock: dict[Task, int]
    locks: list[object]
    # A pool's worker counts as a new thread for each job, since another might have taken that.
    job: object = field(init=False)

    def __post_init__(self) -> None:
        self.job = _job(self.task)

    def is_before(self, other: "Span") -> bool:
        return other.clock.get(self.task, -1) >= self.clock[self.task]


def _job(task: Task) -> object:
    """Threads of one name that take from a queue are a pool too."""
    name = task.identity.name
    is_pooled = is_own_thread(task) and (name == "pool" or task.process.started[name] > 1)
    return (task.id, is_pooled and task.data.get(TAKEN, 0))


Uses = dict[Site, list[Span]]


@dataclass(eq=False, slots=True)
class Used:
    """An object. It is kept alive only if there is no other way to tell it from a later one."""

    get: Callable[[], Any]
    kind: type
    # By variable; "" stands for a container's contents.
    places: dict[str, Uses] = field(default_factory=dict)


class Recorder:
    def __init__(self) -> None:
        # The program's code that tasks ran, with its module's globals.
        self.codes: dict[int, tuple[CodeType, dict[str, Any]] | None] = {}
        self._hits: dict[Site, int] = {}
        self._repeats = 0
        # Attributes that were written where no site names them.
        self.named: set[str] = set()
        self._objects: dict[int, Used] = {}
        self._earlier: list[Used] = []
        self._spans: dict[Task, Span] = {}
        self._boots: dict[Process, Task] = {}

    def profile(self, frame: FrameType, event: str, _: object) -> None:
        if event != "call":
            return
        known = self.codes.get(id(frame.f_code), False)
        if known:
            self._repeats += 1
        elif known is False and (task := active.task) is not None:
            if not (task.untraced.depth or task.scheduler.is_preparing):
                if is_for_program(frame):
                    self.codes[id(frame.f_code)] = (frame.f_code, frame.f_globals)
                    self._repeats = 0
                elif frame.f_code.co_filename not in HELPERS:
                    self.codes[id(frame.f_code)] = None

    def count(self, site: Site) -> bool:
        """Says whether this access is to be noted."""
        hits = self._hits[site] = self._hits.get(site, 0) + 1
        self._repeats = self._repeats + 1 if hits > 1 else 0
        return hits <= _MOST_NOTES

    @property
    def is_repeating(self) -> bool:
        return self._repeats > _MOST_REPEATS

    def _span(self, task: Task) -> Span:
        span = self._spans.get(task)
        if span is None:
            clock = {}
            if (task.identity.name, task.identity.nth) == ("boot", 1):
                self._boots[task.process] = task
            elif (boot := self._boots.get(task.process)) is not None and boot.finished:
                clock = {} if is_own_thread(task) else self._spans[boot].clock
            span = self._spans[task] = Span(task, clock | {task: 0}, task.locks[:])
        elif span.locks != task.locks or span.job != _job(task):
            span = self._spans[task] = Span(task, span.clock, task.locks[:])
        return span

    def order(self, earlier: Task, later: Task) -> None:
        first, second = self._span(earlier).clock, self._span(later).clock
        merged = second | {task: max(count, second.get(task, 0)) for task, count in first.items()}
        self._spans[later] = Span(later, merged, later.locks[:])
        self._spans[earlier] = Span(
            earlier, first | {earlier: first[earlier] + 1}, earlier.locks[:]
        )

    def note(self, task: Task, site: Site, thing: Any, variable: str) -> None:
        used = self._objects.get(id(thing))
        if used is None or used.get() is not thing:
            self._earlier += [used] if used else []
            get = weakref.ref(thing) if type(thing).__weakrefoffset__ else lambda: thing
            used = self._objects[id(thing)] = Used(get, type(thing))
        spans = used.places.setdefault(variable, {}).setdefault(site, [])
        span = self._span(task)
        if spans and spans[-1].job == span.job and spans[-1].locks == span.locks:
            spans[-1] = span
        elif len(spans) < _MOST_USERS:
            spans.append(span)
        else:
            spans[-2:] = spans[-1], span

    def races(self) -> Iterator[tuple[Used, str, Uses, list[Site]]]:
        """Each place, with its uses, and the sites at which two threads can race for it."""
        everything = [*self._earlier, *self._objects.values()]
        for used in everything:
            for variable, uses in used.places.items():
                if not any(site.writes for site in uses):
                    continue
                if issubclass(used.kind, type) and (
                    cls := used.get()
                ):  # read through instances too
                    heirs = (
                        e for e in everything if variable in e.places and cls in e.kind.__mro__
                    )
                    uses = _merged([uses, *(each.places[variable] for each in heirs)])
                if racing := _racing(uses):
                    yield used, variable, uses, racing


def _merged(all_uses: list[Uses]) -> Uses:
    merged: Uses = {}
    for site, spans in (each for uses in all_uses for each in uses.items()):
        merged[site] = [*merged.get(site, ()), *spans][:_MOST_USERS]
    return merged


def _racing(uses: Uses) -> list[Site]:
    tasks = {span.task for spans in uses.values() for span in spans}
    if len({span.job for spans in uses.values() for span in spans}) < 2:
        return []
    makers = {span.job for site, spans in uses.items() if site.is_in_constructor for span in spans}
    sites = [site for site in uses if len(makers) > 1 or not site.is_in_constructor]
    # Beside a node's event loop, a call stands for the thread that runs the loop.
    has_loop = any(task.identity.name == "loop" and not is_own_thread(task) for task in tasks)
    racing: dict[Site, None] = {}
    for one, other in itertools.combinations_with_replacement(sites, 2):
        if (one.writes or other.writes) and not (one in racing and other in racing):
            pairs = itertools.product(uses[one], uses[other])
            if any(_can_overlap(*pair, has_loop) for pair in pairs):
                racing[one] = racing[other] = None
    return list(racing)


def _can_overlap(one: Span, other: Span, has_loop: bool) -> bool:
    if one.job == other.job or one.task.process is not other.task.process:
        return False
    if has_loop and not (is_own_thread(one.task) or is_own_thread(other.task)):
        return False
    is_guarded = any(lock in other.locks for lock in one.locks)
    is_ordered = one.task is not other.task and (one.is_before(other) or other.is_before(one))
    return not (is_guarded or is_ordered)
