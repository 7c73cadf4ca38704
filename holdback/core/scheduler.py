"""Runs ready tasks in a fixed order: each goes on until it blocks, first come first served."""

from __future__ import annotations

import itertools
import weakref
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from greenlet import getcurrent

from holdback.core.clock import Clock
from holdback.core.context import acting_as, active
from holdback.core.injected import is_injected
from holdback.core.task import Process, Task
from holdback.core.trace import Event
from holdback.core.traps import Traps
from holdback.errors import LimitExceeded

T = TypeVar("T")


class Scheduler:
    """One run's tasks, clock and trace."""

    def __init__(self, max_steps: int, max_tasks: int, detailed: bool = False) -> None:
        self.driver = getcurrent()
        self.clock = Clock()
        self.traps = Traps(self)
        self.trace: list[Event] = []
        self.ready: deque[Task] = deque()
        self.processes: list[Process] = []
        self.pollers: list[Task] = []
        self.new_waits: list[Task] = []
        self.error: BaseException | None = None
        self.max_steps = max_steps
        self.max_tasks = max_tasks
        self.tasks_started = 0
        self.tasks_alive = 0
        # The final replay of a failure: source lines are kept, and no short cut is taken.
        self.detailed = detailed
        self.quiet = False
        self.seed = 0
        self.used_randomness = False
        # Nodes that cannot reach storage; None stands for all.
        self.outages: set[str | None] = set()
        # Tasks that sit out a timeout which a fault caused.
        self.timing_out: list[Task] = []
        # What the machine's own code is doing: "__init__", "rule", "invariant" and so on.
        self.phase = "__init__"
        self.invariants: Callable[[], None] | None = None
        self.observer: Callable[[Event], None] | None = None
        # For the watchdog: this changes as long as the run moves, unless it is excused.
        self.heartbeat = self.excused = 0
        self.states: dict[Callable[[Scheduler], Any], Any] = {}
        self._identities: dict[int, tuple[weakref.ref[object], int]] = {}
        self._numbers = itertools.count()
        self._lives: dict[str, int] = {}
        # Stores act as this task, so that they see the true time and repeatable randomness.
        self.server = Task(self, self.start_process("(server)"), "server", None)
        self.server.quiet = 1

    def state(self, make: Callable[[Scheduler], T]) -> T:
        """An adapter's state for this run, made on first use.

        If it has them, ``finish()`` is called as the run's last check, ``close()`` after the
        run, and ``snapshot()`` for the tables on the step-through page.
        """
        state: T | None = self.states.get(make)
        if state is None:
            state = self.states[make] = make(self)
        return state

    def identify(self, thing: object) -> Hashable:
        """A resource for an object. Its ``id`` would not do: another may get the same later."""
        known = self._identities.get(id(thing))
        if known is None or known[0]() is not thing:
            known = self._identities[id(thing)] = (weakref.ref(thing), next(self._numbers))
        return known[1]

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
            self.exceeded("max_tasks", self.max_tasks, "tasks alive at once")
        return task

    def kill(self, process: Process) -> None:
        """Freezes the tasks where they are. They are unwound only after the run."""
        if process.alive:
            process.alive = False
            for task in process.tasks:
                task.waiting = None
            self.traps.process_died(process)
            with acting_as(None):
                for callback in process.on_death:
                    callback()

    def tasks(self) -> list[Task]:
        return [task for process in self.processes if process.alive for task in process.tasks]

    def unreachable(self, node: str) -> bool:
        return bool(self.outages) and (None in self.outages or node in self.outages)

    def record(self, event: Event) -> None:
        event.time = self.clock.elapsed
        if self.observer is not None:
            with acting_as(None):
                self.observer(event)
        self.trace.append(event)
        self.heartbeat += 1
        if len(self.trace) > self.max_steps:
            self.exceeded("max_steps", self.max_steps, "steps")

    def exceeded(self, setting: str, limit: int, what: str) -> None:
        last = "".join(f"\n    {event}" for event in self.trace[-4:])
        error = LimitExceeded(
            f"A run had more than {limit:,} {what}. If the program needs that many, set "
            f"`{setting} = {limit * 10:_}` on the machine class. The last steps were:{last}"
        )
        if active.task is not None:
            active.task.fail(error)
        self.fail(error)

    def fail(self, error: BaseException) -> None:
        if self.error is None:
            self.error = error

    def uncaught(self, task: Task, error: BaseException) -> None:
        """An exception ended a thread. Only one that a fault caused lets the run go on."""
        task.record("note", "raises", type(error).__name__)
        if not is_injected(error):
            self.fail(error)

    def check(self) -> None:
        if self.invariants is None or self.error is not None:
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
        ready = self.ready
        while ready and self.error is None:
            task = ready.popleft()
            if task.process.alive:
                self.heartbeat += 1
                active.task = task
                try:
                    task.greenlet.switch()
                finally:
                    active.task = None
                self.check()

    def close(self) -> None:
        """Ends every process, and unwinds its tasks with the world closed to them."""
        self.invariants = self.observer = None
        for process in self.processes:
            self.kill(process)
        for process in self.processes:
            for task in list(process.tasks):
                if task.greenlet:
                    self.heartbeat += 1
                    with acting_as(task):
                        task.greenlet.switch()
        with acting_as(self.server):
            for process in self.processes:
                process.tasks.clear()
                process.data.clear()
                process.on_death.clear()
                process.on_exit = None
            self.ready.clear()
