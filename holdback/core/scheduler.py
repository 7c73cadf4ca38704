"""Tasks, which are greenlets, and the scheduler that runs each until it blocks or is held.

``view.py`` describes the methods that stores use too.
"""

from __future__ import annotations

import contextlib
import gc
import itertools
import sys
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any, NoReturn, TypeVar

from greenlet import getcurrent, greenlet

from holdback.core import frames, idleness, regions
from holdback.core.clock import SECOND, Clock
from holdback.core.context import acting_as, active
from holdback.core.injected import Errand, begin_errand, hint_at_fault, is_injected
from holdback.core.points import NOWHERE, Point
from holdback.core.ready import Identity, Picks
from holdback.core.steps import RequestFault
from holdback.core.trace import Event, Kind
from holdback.core.traps import Placed, Traps
from holdback.core.view import wake_all
from holdback.errors import LimitExceeded, UsageError
from holdback.private.cpython import real_get_ident

T = TypeVar("T")
Blockers = Callable[[], Iterable[tuple["Task", str]]]

# Kills that a task may swallow before it is abandoned.
_KILL_ATTEMPTS = 100
# Freeing a suspended greenlet would run it again, outside any simulation.
_abandoned: list[greenlet] = []


def current_task() -> Task | None:
    """The running task; None in rules, in checks and on every other real thread."""
    task: Task | None = active.task
    return task if task is not None and real_get_ident() == active.thread else None


def running_task() -> Task:
    """For code that only tasks run."""
    task = current_task()
    assert task is not None
    return task


def current_scheduler() -> Scheduler | None:
    """The scheduler of the run in progress, from its tasks and from the machine's own code."""
    return active.scheduler if real_get_ident() == active.thread else None


class Killed(BaseException):
    """Unwinds a task once its run is over. Nothing that it does then reaches the world."""


class Process:
    """One life of a node, from a start to a crash."""

    def __init__(self, node: str, life: int, pid: int) -> None:
        self.node, self.life, self.pid = node, life, pid
        # Once false it stays so, and the tasks run again only to be unwound, after the run.
        self.alive = True
        # Those that have not finished, oldest first.
        self.tasks: dict[Task, None] = {}
        # How many tasks of each name it has started.
        self.started: dict[str, int] = {}
        # Nanoseconds of processor time.
        self.busy = 0
        # Goes up with each fault that reaches its code.
        self.faults_met = 0
        # Its tasks pass points unseen.
        self.is_unseen = False
        # It is a check's, or it runs a plain test's body.
        self.only_reads = self.is_the_test = False
        self.data: dict[object, Any] = {}
        self.on_death: list[Callable[[], None]] = []
        # Called with the cause when it stops by itself. Only a node's process has one.
        self.on_exit: Callable[[str], None] | None = None
        # Offered what ends a task by SystemExit or KeyboardInterrupt. If it returns, that stands.
        self.on_stop: Callable[[Task, BaseException], None] | None = None


@dataclass(slots=True)
class Wait:
    what: str
    blockers: Blockers | None
    timed: bool


class _Depth:
    """A block that may be entered within itself, and is true inside."""

    __slots__ = ("depth",)

    def __init__(self) -> None:
        self.depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1

    def __bool__(self) -> bool:
        return self.depth > 0


def _new_greenlet(run: Callable[..., object], parent: greenlet) -> greenlet:
    """On 3.11 a collection may start while it is half made, and then crashes on it."""
    if not gc.isenabled():
        return greenlet(run, parent)
    gc.disable()
    try:
        return greenlet(run, parent)
    finally:
        gc.enable()


def _source_at(point: Point, frame: FrameType | None) -> frames.Source | None:
    """A race within a library is told in the library's lines."""
    is_within = point.kind in ("lock", "sync", "memory")
    return (frames.program_source if is_within else frames.own_source)(frame)


class Task:
    """One thread of control. It is running, ready, waiting, held or finished: exactly one."""

    def __init__(
        self, scheduler: Scheduler, process: Process, name: str, body: Callable[[], object] | None
    ) -> None:
        """Without a body it never runs, and is only for ``acting_as``."""
        self.scheduler, self.process = scheduler, process
        nth = process.started[name] = process.started.get(name, 0) + 1
        self.identity = Identity(process.node, process.life, name, nth)
        self.id = scheduler.new_number()
        scheduler.identities[self.id] = self.identity
        # Whose steps it takes now: a pool's worker or an event loop takes its work's in turn.
        self.name, self.lane = name, self.id
        self.untraced = _Depth()
        self.untraced.depth = int(process.is_unseen)
        self.busy = 0
        self.data: dict[object, Any] = {}
        self.waiting: Wait | None = None
        self.held_at: Point | None = None
        self.finished = False
        self.joiners: list[Task] = []
        # The fault that the request at its last point has met, for the sender to act out.
        self.fault: Placed | None = None
        # Called with False before every switch away from the task, and True after each back.
        self.on_switch: Callable[[bool], None] | None = None
        # Where the task was made, for events that have no line of the program under them.
        self.origin: frames.Source | None = None
        # The frames of the coroutine that it waits for, and of all those that it runs.
        self.awaited_frames: Callable[[], list[FrameType]] | None = None
        self.loop_frames: Callable[[], list[FrameType]] | None = None
        # Handlers that it has yet to run: at its next wait, request or statement, or at its end.
        self.interrupts: list[Callable[[], None]] = []
        self.streak = idleness.Streak(scheduler.idleness)
        # How often it has made each access to memory, since its last other point or hold.
        self._accesses: dict[str, int] = {}
        # The locks that it has taken for the program.
        self.locks: list[object] = []
        self.greenlet = _new_greenlet(self._main, scheduler.driver)
        self._body, self._runs = body, body is not None
        self._last_point = NOWHERE
        self._woken = False
        self._kills = 0

    @property
    def label(self) -> str:
        return f"{self.process.node}/{self.name}"

    @property
    def is_set_up(self) -> bool:
        return self.scheduler.is_preparing

    @property
    def frame(self) -> FrameType | None:
        return sys._getframe(1) if active.task is self else self.greenlet.gr_frame

    @contextlib.contextmanager
    def traced_again(self) -> Iterator[None]:
        self.untraced.depth -= 1
        try:
            yield
        finally:
            self.untraced.depth += 1

    def stack(self) -> list[FrameType]:
        """For reports. Outermost first."""
        return self.awaited_frames() if self.awaited_frames else [*frames.walk(self.frame)][::-1]

    def live_frames(self) -> list[FrameType]:
        return self.stack() + (self.loop_frames() if self.loop_frames else [])

    def _main(self, *_: object) -> None:
        body, self._body = self._body, None
        begin_errand(Errand(self.scheduler.disturbances))
        try:
            try:
                if body is not None:
                    body()
                self.take_interrupts()
            except (SystemExit, KeyboardInterrupt) as stop:
                if self.process.alive and self.process.on_stop is not None:
                    self.process.on_stop(self, stop)
                raise
        except BaseException as error:
            if self.process.alive:
                self.record("raise", "raises", type(error).__name__)
                if not is_injected(error):
                    hint_at_fault(error)
                    self.scheduler.fail(error)
        finally:
            del body
            self.data.clear()
            self.finished = True
            del self.process.tasks[self]
            self.scheduler.tasks_alive -= 1
            wake_all(self.joiners)

    def reach(self, point: Point, land: Callable[[], None] | None = None) -> Event:
        """``land`` applies a request that was held here, should its process die meanwhile."""
        process, scheduler = self.process, self.scheduler
        event = Event("point", process.node, self.name, self.lane, point.text, point)
        self.fault = None
        if not process.alive:
            self.die()
        if self.untraced.depth:
            return event
        if (point.store or point.kind == "file") and point.phase == "request":
            self.spend(scheduler.clock.work())
        if scheduler.is_preparing:
            return event
        if self._accesses:
            self._accesses.clear()
        self._last_point, streak = point, self.streak
        streak.readings = 0
        if point.store:
            streak.is_timed = True
            streak.left -= idleness.REQUEST_COST if point.faults else 1
        else:
            streak.left -= 1
        if streak.left < 0:
            streak.look(self)
        if scheduler.invariants is not None:
            scheduler.check()
        if scheduler.error is not None:
            self.suspend()
        if scheduler.detailed:
            event.source = _source_at(point, sys._getframe()) or self.origin
        traps = scheduler.traps
        traps.arrivals.append(event)
        if (traps.next_departure or traps.armed or traps.repeats) and (
            caught := traps.catch(self, event)
        ):
            hold, fault = caught
            if hold is not None:
                hold.in_flight += [land] if land else []
                self.held_at = point
                self.record("held", point.text, point=point)
                self.suspend()
            self.fault = fault
        scheduler.record(event)
        if self.interrupts and point.store:
            self.take_interrupts()
        return event

    def access(self, name: str, point: Point | None) -> Event | None:
        """``reach``, for memory. Unless the task is held here, the run is as it would have been."""
        count = self._accesses[name] = self._accesses.get(name, 0) + 1
        if count > idleness.MOST_ACCESSES:
            self.streak.look_at_access(self, name, count, bool(self.scheduler.traps.fired))
            return None
        if point is None:
            return None
        scheduler, traps = self.scheduler, self.scheduler.traps
        event = Event("point", self.process.node, self.name, self.lane, name, point)
        if scheduler.shows_memory:
            event.source = frames.program_source(sys._getframe())
        traps.arrivals.append(event)
        if (traps.next_departure or traps.armed) and traps.catch(self, event):
            self.held_at = point
            self.record("held", name, point=point)
            with scheduler.in_mid_update(self):
                self.suspend()
            self._accesses.clear()
        event.time = scheduler.clock.elapsed
        if scheduler.shows_memory:
            scheduler.unnumbered += 1
            scheduler.record(event)
        return event

    def point(self, what: str, resource: Hashable = None, writes: bool = False) -> Event:
        touched = () if resource is None else (regions.whole(resource),)
        return self.reach(Point("sync", what, "", touched * (not writes), touched * bool(writes)))

    def event(self, kind: Kind, what: str, result: str = "", point: Point = NOWHERE) -> Event:
        event = Event(kind, self.process.node, self.name, self.lane, what, point)
        event.result = result
        if self.scheduler.detailed:
            event.source = _source_at(point, self.frame) or self.origin
        return event

    def record(self, kind: Kind, what: str, result: str = "", point: Point = NOWHERE) -> Event:
        """Adds an event to the trace without being a point."""
        event = self.event(kind, what, result, point)
        if not self.scheduler.is_preparing and self.process.alive:
            self.scheduler.record(event)
        return event

    def wait(
        self,
        what: str,
        queue: list[Any] | None = None,
        timeout: float | None = None,
        blockers: Blockers | None = None,
    ) -> bool:
        if blockers is not None:
            self.record("wait", what, point=self._last_point)
            if timeout is None:
                self.scheduler.untimed_waiters.append(self)
        self.streak.reset()
        return self.block(what, queue, timeout, blockers)

    def block(
        self,
        what: str,
        queue: list[Any] | None,
        timeout: float | None,
        blockers: Blockers | None = None,
    ) -> bool:
        """``wait``, with no mark on the trace or on the task's streak."""
        self.stop_if_dead()
        clock = self.scheduler.clock
        while True:
            began = clock.elapsed
            if not self._is_interrupted() and self._block(what, queue, timeout, blockers):
                return True
            if not self._is_interrupted():
                return False
            self.take_interrupts()
            if timeout is not None:
                timeout -= (clock.elapsed - began) / SECOND
                if timeout <= 0:
                    return False
            # It was in no queue meanwhile, so its caller must look at what it waits for again.
            if timeout is None or not (queue is None or queue is self.scheduler.timing_out):
                return True

    def _block(
        self, what: str, queue: list[Any] | None, timeout: float | None, blockers: Blockers | None
    ) -> bool:
        self.waiting, self._woken = Wait(what, blockers, timeout is not None), False
        timer = None if timeout is None else self.scheduler.clock.call_later(timeout, self._resume)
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

    def interrupt(self, handler: Callable[[], None]) -> None:
        """Has the task run the handler, breaking off its wait for that."""
        self.interrupts.append(handler)
        if self._is_interrupted():
            self._resume()

    def _is_interrupted(self) -> bool:
        return bool(self.interrupts) and not self.untraced.depth

    def take_interrupts(self) -> None:
        while self._is_interrupted() and self.process.alive:
            self.interrupts.pop(0)()

    def wake(self) -> None:
        if self.waiting is not None:
            self._woken = True
            self._resume()

    def _resume(self) -> None:
        if self.waiting is not None:
            self.waiting = None
            self.scheduler.ready.append(self)

    def end_hold(self) -> None:
        self.held_at = None
        self.scheduler.ready.append(self)

    def sleep(self, seconds: float) -> None:
        if seconds > 0:
            self.wait(f"the end of a sleep of {seconds:g} s", timeout=seconds)
        else:
            self.give_way()

    def give_way(self) -> None:
        """Goes behind the other ready tasks."""
        self.stop_if_dead()
        if self.scheduler.ready:
            self.scheduler.ready.append(self)
            self.suspend()

    def made_progress(self) -> None:
        self.streak.reset()
        if self.process.only_reads and self.untraced.depth == 1:  # an import may write its cache
            self.fail(UsageError("world.look may only read, and this wrote. Use node.call."))

    def spend(self, nanoseconds: int) -> None:
        self.busy += nanoseconds
        self.process.busy += nanoseconds

    def read_clock(self) -> None:
        self.scheduler.clock.was_read = True
        if not self.untraced.depth:
            streak = self.streak
            streak.is_timed = True
            streak.readings += 1
            if streak.readings > idleness.SLICE:
                streak.look(self)

    def stop_if_dead(self) -> None:
        if not self.process.alive:
            self.die()

    def fail(self, error: BaseException) -> NoReturn:
        if self.process.alive:
            self.scheduler.fail(error.with_traceback(frames.traceback_of(self.stack())))
            self.suspend()
        self.die()

    def suspend(self) -> None:
        # Not always the greenlet that the task began on: a program may have greenlets too.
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
        self._kills += self._runs
        while self._kills > _KILL_ATTEMPTS and getcurrent() is not self.scheduler.driver:
            _abandoned.append(getcurrent())
            self.scheduler.driver.switch()
        raise Killed


class Scheduler:
    """One run's tasks, clock and trace."""

    def __init__(self, max_steps: int, max_tasks: int, detailed: bool = False) -> None:
        self.max_steps, self.max_tasks, self.detailed = max_steps, max_tasks, detailed
        # Where the machine's own code runs, and where every task switches to.
        self.driver = getcurrent()
        self.clock, self.traps, self.picks = Clock(), Traps(), Picks()
        self.idleness = idleness.Idleness(self.clock, long_turn=max_steps // 2)
        self.trace: list[Event] = []
        # Whether accesses to memory go in the trace, and how many have. They do not count as steps.
        self.shows_memory, self.unnumbered = False, 0
        # The tasks that are held at one, where their half-made change breaks a promise.
        self._excused: set[Task] = set()
        self.identities: dict[int, Identity] = {}
        # May hold tasks of dead processes, which are skipped.
        self.ready: deque[Task] = deque()
        # Every one of the run, dead or alive, oldest first.
        self.processes: list[Process] = []
        self.tasks_alive = 0
        # Has every task whose wait may be part of a deadlock, and some whose wait is over.
        self.untimed_waiters: list[Task] = []
        # Tasks that are waiting out a timeout which a fault caused.
        self.timing_out: list[Task] = []
        # Nodes that cannot reach storage; None stands for all.
        self.outages: set[str | None] = set()
        # Pairs of nodes between which nothing passes, and what waits for that to end.
        self.partitions: set[frozenset[str]] = set()
        self.on_heal: list[Callable[[], object]] = []
        # Goes up whenever time passes under a hold or a fault.
        self.disturbances = 0
        self.clock.before_moving.append(self._note_disturbance)
        # What a pass should mention.
        self.warnings: set[str] = set()
        # The run's first failure. Once it is set, no task gets past another point.
        self.error: BaseException | None = None
        self.invariants: Callable[[], None] | None = None
        # Told of each event before it is added to the trace.
        self.observer: Callable[[Event], None] | None = None
        # The process whose memory is in place, or None for the test's, and what puts it there.
        self.resident: Process | None = None
        self.enter_memory: Callable[[Process | None], None] = lambda _: None
        self.phase = "__init__"
        # During world.prepare, which has no points and leaves no trace.
        self.is_preparing = False
        self.seed = 0
        self.used_randomness = False
        # For the watchdog: this changes as long as the run moves, except during a real wait.
        self.heartbeat = 0
        self.real_waits = _Depth()
        # In the order in which they were attached.
        self.stores: list[object] = []
        self._stores_by_class: dict[object, Any] = {}
        self._identities: dict[int, tuple[weakref.ref[object], int]] = {}
        self._lives: dict[str, int] = {}
        self._objects, self.new_number = itertools.count(), itertools.count(1).__next__
        self.new_request = itertools.count(1).__next__
        self.server = Task(self, self.start_process("(server)"), "server", None)
        self.server.untraced.depth = 1

    def state(self, make: Callable[[Any], T]) -> T:
        store: T | None = self._stores_by_class.get(make)
        if store is None:
            store = self._stores_by_class[make] = make(self)
            self.stores.append(store)
        return store

    def attach(self, store: object) -> None:
        self.stores.append(store)
        for cls in type(store).__mro__:
            self._stores_by_class.setdefault(cls, store)

    def detach_all(self) -> list[object]:
        stores, self.stores, self._stores_by_class = self.stores, [], {}
        return stores

    def identify(self, thing: object) -> Hashable:
        known = self._identities.get(id(thing))
        if known is None or known[0]() is not thing:
            known = self._identities[id(thing)] = (weakref.ref(thing), next(self._objects))
        return known[1]

    @property
    def is_holding(self) -> bool:
        return self.traps.holding > 0

    @property
    def is_undisturbed(self) -> bool:
        """Whether the run has had no fault so far."""
        is_cut = self.disturbances or self.outages or self.partitions
        has_failed = any(isinstance(each.step, RequestFault) for each in self.traps.fired)
        return not (is_cut or has_failed) and all(each.alive for each in self.processes)

    def unreachable(self, node: str) -> bool:
        return bool(self.outages) and (None in self.outages or node in self.outages)

    def _note_disturbance(self) -> None:
        is_cut = self.partitions or self.outages or self.timing_out
        self.disturbances += bool(self.traps.holding or is_cut)

    def is_partitioned(self, one: str, other: str) -> bool:
        return bool(self.partitions) and frozenset((one, other)) in self.partitions

    def heal(self) -> None:
        self.outages.clear()
        self.partitions.clear()
        waiting, self.on_heal = self.on_heal, []
        for act in waiting:
            act()

    def draw_seed(self) -> int:
        self.used_randomness = True
        return self.seed

    def warn(self, text: str) -> None:
        self.warnings.add(text)

    def as_server(self) -> acting_as:
        return acting_as(self.server)

    @contextlib.contextmanager
    def real_wait(self) -> Iterator[None]:
        self.heartbeat += 1
        with self.real_waits:
            yield

    def start_process(self, node: str) -> Process:
        life = self._lives[node] = self._lives.get(node, 0) + 1
        # Above any real pid, so that a signal sent to one reaches no real process.
        process = Process(node, life, 5_000_000 + len(self.processes))
        self.processes.append(process)
        return process

    def spawn(self, process: Process, name: str, body: Callable[[], object]) -> Task:
        task = Task(self, process, name, body)
        process.tasks[task] = None
        self.ready.append(task)
        self.tasks_alive += 1
        if self.tasks_alive > self.max_tasks:
            self._exceeded("max_tasks", self.max_tasks, "tasks alive at once")
        return task

    def enter(self, process: Process | None) -> None:
        if process is not self.resident:
            self.resident = process
            self.enter_memory(process)

    def kill(self, process: Process) -> None:
        """Freezes the tasks where they are. They are unwound only after the run."""
        if process.alive:
            self.traps.process_dies(process)
            process.alive = False
            for task in process.tasks:
                task.waiting = None
            with acting_as(None):
                for callback in process.on_death:
                    callback()

    def record(self, event: Event) -> None:
        event.time = self.clock.elapsed
        if self.observer is not None:
            with acting_as(None):
                self.observer(event)
        self.trace.append(event)
        self.heartbeat += 1
        if len(self.trace) - self.unnumbered > self.max_steps:
            self._exceeded("max_steps", self.max_steps, "steps")

    def _exceeded(self, setting: str, limit: int, what: str) -> None:
        last = "".join(f"\n    {event}" for event in self.trace[-4:])
        error = LimitExceeded(
            f"A run had more than {limit:,} {what}. If the program needs that many, set "
            f"`{setting} = {limit * 10:_}` on the machine class. If not, it is in an endless "
            f"loop. The last steps were:{last}"
        )
        if active.task is not None:
            error.add_note(frames.format_stack(active.task.stack(), "  at "))
            active.task.fail(error)
        self.fail(error)

    def fail(self, error: BaseException) -> None:
        if self.error is None:
            self.error = error

    @property
    def steps(self) -> int:
        return len(self.trace) - self.unnumbered

    @contextlib.contextmanager
    def in_mid_update(self, task: Task) -> Iterator[None]:
        """A promise is about what others make of a half-made change, not about that change."""
        if self.error is None:
            self.check()
            if self.error is not None:
                self.error = None
                self._excused.add(task)
        try:
            yield
        finally:
            self._excused.discard(task)

    def check(self) -> None:
        if self.invariants is None or self.error is not None or self._excused:
            return
        task = active.task
        active.task = None
        phase, self.phase = self.phase, "invariant"
        try:
            self.invariants()
        except BaseException as error:
            self.error = error
        finally:
            active.task, self.phase = task, phase

    def settle(self) -> None:
        """Runs until nothing can move without the clock, or the run has failed."""
        ready, picks = self.ready, self.picks
        while ready and self.error is None:
            if (picks.pending or picks.next_task) and len(ready) > 1 and not self.is_preparing:
                live = [task for task in ready if task.process.alive] or [ready[0]]
                task = live[picks.pick([each.identity for each in live]) if live[1:] else 0]
                ready.remove(task)
            else:
                task = ready.popleft()
            if task.process.alive:
                if task.process is not self.resident:
                    self.enter(task.process)
                self.heartbeat += 1
                active.task = task
                try:
                    task.greenlet.switch()
                finally:
                    active.task = None
                self.check()

    def close(self, silence: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        """Ends every process, and unwinds its tasks with the world closed to them."""
        self.invariants = self.observer = None
        for process in self.processes:
            self.kill(process)
        for process in self.processes:
            if started := [task for task in process.tasks if task.greenlet]:
                self.enter(process)
                with silence():
                    for task in started:
                        self.heartbeat += 1
                        with acting_as(task):
                            task.greenlet.switch()
        self.enter_memory = lambda _: None
        with self.as_server(), silence():
            for process in self.processes:
                process.tasks.clear()
                process.data.clear()
                process.on_death.clear()
                process.on_exit = process.on_stop = None
            self.ready.clear()
            self.on_heal.clear()
