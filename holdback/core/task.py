"""Tasks, which are greenlets, and the processes that they belong to."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from greenlet import getcurrent, greenlet

from holdback.core import frames
from holdback.core.context import active
from holdback.core.trace import Event, Kind

if TYPE_CHECKING:
    from holdback.core.scheduler import Scheduler
    from holdback.core.steps import RequestFault

# A task is suspected of polling after this much work in which nothing changed.
_POLL_SUSPICION = 500
_POLL_BURST = 5000
_POLL_GLANCE = 60
_REQUEST_COST = 5
# One that asks for this many different things meanwhile is at work.
_VARIETY = 20
# Before its first nap of this many seconds, it gets one long turn in which to finish.
_LONG_NAP = 1
# Kills that a task may swallow before it is abandoned.
_KILL_ATTEMPTS = 100


class Killed(BaseException):
    """Unwinds a task once its run is over. Nothing that it does then reaches the world."""


class Process:
    """One life of a node, from a start to a crash."""

    def __init__(self, node: str, life: int, pid: int) -> None:
        self.node = node
        self.life = life
        self.pid = pid
        self.alive = True
        self.tasks: dict[Task, None] = {}
        self.started: dict[str, int] = {}
        self.data: dict[object, Any] = {}
        self.on_death: list[Callable[[], None]] = []
        self.on_exit: Callable[[str], None] | None = None


@dataclass(slots=True)
class Wait:
    what: str
    # Who must act first, and a phrase such as "holds it" for each. Edges of the wait-for graph.
    blockers: Callable[[], Iterable[tuple[Task, str]]] | None
    timed: bool
    since: int


class Task:
    """One thread of control. Adapters call its methods from inside it."""

    def __init__(
        self, scheduler: Scheduler, process: Process, name: str, body: Callable[[], object] | None
    ) -> None:
        self.scheduler = scheduler
        self.process = process
        self.name = name
        ordinal = process.started[name] = process.started.get(name, 0) + 1
        # Unique in the run, and the same whatever other tasks there are.
        self.identity = (process.node, process.life, name, ordinal)
        self.id = scheduler.tasks_started = scheduler.tasks_started + 1
        # Whose steps it takes. An event loop takes those of each of its coroutines in turn.
        self.lane = self.id
        # While above zero, points pass unseen. Blocking still works.
        self.quiet = 0
        self.waiting: Wait | None = None
        self.held_at: Event | None = None
        self.polling = False
        self.finished = False
        self.joiners: list[Task] = []
        self.data: dict[object, Any] = {}
        # The fault at the last point, for the adapter to act out.
        self.fault: RequestFault | None = None
        # Called with False before every switch away from the task, and True after each back.
        self.on_switch: Callable[[bool], None] | None = None
        # Where the task was made, for events that have no line of the program under them.
        self.origin: frames.Source | None = None
        # Stands in for its stack in reports, while it waits for a coroutine. Outermost first.
        self.other_frames: Callable[[], list[FrameType]] | None = None
        self.work = 0
        self.nap = 0.0
        self._next_look = _POLL_SUSPICION
        self._asked: set[str] = set()
        self._body = body
        self._clock_reads = 0
        self._woken = False
        self._kills = 0
        self.greenlet = greenlet(self._main, scheduler.driver)

    @property
    def label(self) -> str:
        return f"{self.process.node}/{self.name}"

    @property
    def frame(self) -> FrameType | None:
        return sys._getframe(1) if active.task is self else self.greenlet.gr_frame

    def stack(self) -> list[FrameType]:
        """Outermost first."""
        return self.other_frames() if self.other_frames else [*frames.walk(self.frame)][::-1]

    def _main(self, *_: object) -> None:
        body, self._body = self._body, None
        scheduler = self.scheduler
        try:
            if body is not None:
                body()
        except BaseException as error:
            if self.process.alive:
                scheduler.uncaught(self, error)
        finally:
            del body
            self.data.clear()
            self.finished = True
            del self.process.tasks[self]
            scheduler.tasks_alive -= 1
            wake_all(self.joiners)

    def point(
        self,
        what: str,
        resource: Hashable = None,
        writes: bool = False,
        store: str = "",
        faults: tuple[str, ...] = (),
    ) -> Event:
        """A place where invariants are checked and the task may be held.

        ``what`` names the operation that comes next, by its meaning. Points on an equal
        ``resource`` conflict if one of them ``writes``. Set ``result`` on the returned event.
        """
        process = self.process
        event = Event(
            "point", process.node, self.name, self.lane, what, resource, writes, store, faults
        )
        scheduler = self.scheduler
        self.fault = None
        if not process.alive:
            self.die()
        if self.quiet or scheduler.quiet:
            return event
        self.work += _REQUEST_COST if store else 1
        if self.work >= _POLL_SUSPICION // 2:
            self._asked.add(what)
            if self.work >= self._next_look:
                self._yield_if_polling()
        if scheduler.invariants is not None:
            scheduler.check()
        if scheduler.error is not None:
            self.suspend()
        self._clock_reads = 0
        if scheduler.detailed:
            event.source = frames.program_source(sys._getframe()) or self.origin
        if scheduler.traps.arrive(self, event):
            self.held_at = event
            held = self.record("held", what)
            held.store, held.resource = store, resource
            try:
                self.suspend()
            finally:
                self.held_at = None
        scheduler.record(event)
        return event

    def event(self, kind: Kind, what: str, result: str = "") -> Event:
        event = Event(kind, self.process.node, self.name, self.lane, what)
        event.result = result
        if self.scheduler.detailed:
            event.source = frames.program_source(self.frame) or self.origin
        return event

    def record(self, kind: Kind, what: str, result: str = "") -> Event:
        """Adds an event to the trace without being a point."""
        event = self.event(kind, what, result)
        if not self.scheduler.quiet and self.process.alive:
            self.scheduler.record(event)
        return event

    def wait(
        self,
        what: str,
        queue: list[Task] | None = None,
        timeout: float | None = None,
        blockers: Callable[[], Iterable[tuple[Task, str]]] | None = None,
    ) -> bool:
        """Blocks until woken (True) or until ``timeout`` simulated seconds have passed (False).

        The task sits in ``queue`` meanwhile, for ``wake_all``. Only waits with ``blockers``
        are shown in the trace.
        """
        if not self.process.alive:
            self.die()
        scheduler = self.scheduler
        if blockers is not None:
            self.record("wait", what)
            if timeout is None:
                scheduler.new_waits.append(self)
        self.waiting = Wait(what, blockers, timeout is not None, len(scheduler.trace))
        self._woken = False
        if not self.polling:
            self.made_progress()
        timer = None if timeout is None else scheduler.clock.call_later(timeout, self._resume)
        if queue is not None:
            queue.append(self)
        try:
            self.suspend()
        finally:
            self.waiting = None
            if timer is not None:
                timer.cancel()
            if queue is not None and not self._woken and self in queue:
                queue.remove(self)
        return self._woken

    def wake(self) -> None:
        if self.waiting is not None:
            self._woken = True
            self._resume()

    def _resume(self) -> None:
        if self.waiting is not None:
            self.waiting = None
            self.scheduler.ready.append(self)

    def sleep(self, seconds: float) -> None:
        if seconds > 0:
            self.wait(f"the end of a sleep of {seconds:g} s", timeout=seconds)
        elif not self.process.alive:
            self.die()
        elif self.scheduler.ready:
            self.scheduler.ready.append(self)
            self.suspend()

    def made_progress(self) -> None:
        """Says that the task changed something, so what it did so far was not polling."""
        self.work, self.nap, self._next_look = 0, 0.0, _POLL_SUSPICION

    def asks_for(self, parameters: object) -> None:
        """Tells operations of one name apart, so that a loop over many rows is not polling."""
        if self.work >= _POLL_SUSPICION // 2:
            self._asked.add(repr(parameters))

    def read_clock(self) -> None:
        self.scheduler.clock.was_read = True
        self._clock_reads += 1
        # Libraries read the clock for their own ends, so this is counted apart from the points.
        if self._clock_reads >= _POLL_BURST and not self.quiet:
            self._clock_reads = 0
            self.set_aside()

    def _yield_if_polling(self) -> None:
        """Lets others, and then time, move past a task that never blocks.

        A poller looks like a long loop, so when nothing is in its way it first gets a long turn.
        """
        variety = len(self._asked)
        self._asked.clear()
        self.sleep(0)
        if variety > _VARIETY:
            self.made_progress()
        elif self.work >= _POLL_BURST or self.scheduler.traps.holding:
            self.set_aside()
            if _LONG_NAP <= self.nap < 4 * _LONG_NAP and not self.work:
                self._next_look = self.scheduler.max_steps // 8
        else:
            self._next_look = self.work + _POLL_SUSPICION

    def set_aside(self) -> None:
        """Waits until something else has happened, or else for ever longer naps."""
        self.nap = self.nap or 0.0001
        self.polling = True
        try:
            woken = self.wait("something to change, polling", self.scheduler.pollers, self.nap)
        finally:
            self.polling = False
        if woken:
            self.work, self._next_look = _POLL_BURST, _POLL_BURST + _POLL_GLANCE
        else:
            self.work, self.nap, self._next_look = 0, self.nap * 4, _POLL_SUSPICION

    def fail(self, error: BaseException) -> NoReturn:
        """Fails the run from here. The program gets no chance to catch the error."""
        if self.process.alive:
            self.scheduler.fail(error.with_traceback(frames.traceback_of(self.stack())))
            self.suspend()
        self.die()

    def suspend(self) -> None:
        # Not always the greenlet that the task began on: SQLAlchemy runs code on its own.
        self.greenlet = getcurrent()
        on_switch = self.on_switch
        if on_switch is not None:
            on_switch(False)
        self.scheduler.driver.switch()
        if on_switch is not None:
            on_switch(True)
        if not self.process.alive:
            self.die()

    def die(self) -> NoReturn:
        self._kills += 1
        while self._kills > _KILL_ATTEMPTS and getcurrent() is not self.scheduler.driver:
            _abandoned.append(getcurrent())
            self.scheduler.driver.switch()
        raise Killed


# Freeing a suspended greenlet would run it again, outside any simulation.
_abandoned: list[greenlet] = []


def wake_all(queue: list[Task]) -> None:
    for task in queue:
        task.wake()
    queue.clear()
