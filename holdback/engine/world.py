"""What a machine builds its test from: nodes, stores and folders."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar, overload

from holdback.core.context import acting_as, active
from holdback.core.scheduler import Process, Scheduler, Task, running_task
from holdback.core.store import Store, hook
from holdback.core.waits import unfinished
from holdback.engine.ledger import Call, Ledger
from holdback.engine.looking import Looking
from holdback.engine.node import Node, complete
from holdback.errors import UsageError
from holdback.process.files import Disks

T = TypeVar("T")
S = TypeVar("S")


class World(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.nodes: dict[str, Node[Any]] = {}
        self.ledger = Ledger(scheduler)
        self._own: Node[Any] | None = None
        self._set_up: Process | None = None
        self._once: list[tuple[Callable[[], object], Callable[[], None]]] = []
        # It has done what only a search's first run does, so it must be made again.
        self.is_spoilt = False
        # First, so that the folders go last, after the connections and files in them.
        scheduler.state(Disks)

    def node(self, name: str, boot: Callable[[Node[Any]], Any]) -> Node[Any]:
        """A process. ``boot(node)`` runs on it at every start and returns the application."""
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w .-]*", name):
            raise UsageError(
                f'Name a node with letters, digits and "_-. ", as in "n1"; not {name!r}.'
            )
        if name in self.nodes:
            raise UsageError(f"There is a node named {name!r} already; give each its own name.")
        if not callable(boot):
            raise UsageError(
                f"world.node takes a function, as in lambda node: App(), not {boot!r}."
            )
        self.nodes[name] = Node(self.ledger, name, boot)
        return self.nodes[name]

    def own_node(self) -> Node[Any]:
        """For a plain test's body. It is the set-up of the other nodes, and never crashes."""
        node = self._own = self.node("test", lambda _: None)
        self._set_up = self.scheduler.processes[-1]
        self._set_up.is_the_test, self._set_up.on_exit = True, None
        return node

    @property
    def mortal(self) -> dict[str, Node[Any]]:
        return {name: node for name, node in self.nodes.items() if node is not self._own}

    def wait(self, *calls: Call[Any]) -> None:
        """In the body of a ``@simulated`` test: waits until the calls are done."""
        if active.task is None:
            raise UsageError(
                "world.wait is for the body of a @simulated test. A rule returns at once, so that "
                "others can overlap it; look at its calls in a check."
            )
        for call in calls:
            if not isinstance(call, Call):
                raise UsageError(
                    f"Write world.wait(*calls), with what node.call gave; not {call!r}."
                )
            while not call.done:
                running_task().wait(f"the call {call.name}", call.waiters)

    @overload
    def look(self, fn: Callable[[], Awaitable[T]]) -> T: ...
    @overload
    def look(self, fn: Callable[[], T]) -> T: ...
    def look(self, fn: Callable[[], Any]) -> Any:
        """In a check: runs ``fn()`` at once and unseen. It must not write or wait."""
        if not callable(fn):
            raise UsageError(f"world.look takes a function, as in lambda: count(); not {fn!r}.")
        if self.scheduler.phase == "__init__":
            return self.prepare(fn)
        return self.scheduler.state(Looking).look(fn, lambda task: complete(task, fn()))

    def use(self, store: S) -> S:
        """Attaches a store to this run, and returns it."""
        if isinstance(store, type):
            raise UsageError(f"world.use takes a store, as in world.use({store.__name__}()).")
        if not any(store is each for each in self.scheduler.stores):
            with acting_as(None):
                hook(store, Store.attach)(self.scheduler)
            self.scheduler.attach(store)
        return store

    @property
    def disk(self) -> Path:
        """A folder that all nodes share."""
        return self.scheduler.state(Disks).folder("(shared)")

    @property
    def now(self) -> float:
        """The true simulated time, as ``time.time()`` gives it on a node without skew."""
        self.scheduler.clock.was_read = True
        return self.scheduler.clock.now

    def once(self, set_up: Callable[[], object], keep: Callable[[], None]) -> None:
        """For a store that keeps what ``set_up`` leaves. That waits for ``__init__`` to get on."""
        self._once.append((set_up, keep))

    def finish_set_up(self) -> None:
        pending, self._once = self._once, []
        for set_up, keep in pending:
            self.prepare(set_up)
            with acting_as(None):
                keep()
            self.is_spoilt = True

    def prepare(self, fn: Callable[[], T]) -> T:
        """Runs ``fn()`` in the world, at once, with no holds or faults, and returns its result."""
        scheduler = self.scheduler
        if active.task is not None and active.task.process.is_the_test:
            was_preparing, scheduler.is_preparing = scheduler.is_preparing, True
            try:
                return complete(active.task, fn())  # type: ignore[no-any-return]
            finally:
                scheduler.is_preparing = was_preparing
        if active.task is not None or scheduler.phase == "invariant":
            raise UsageError(
                "world.prepare cannot run inside a task or an @invariant. In an invariant, read "
                "through the store's view or world.look."
            )
        self.finish_set_up()
        self._set_up = self._set_up or scheduler.start_process("(set-up)")
        results: list[T] = []
        saved = scheduler.ready, scheduler.outages, scheduler.invariants
        scheduler.ready, scheduler.outages, scheduler.invariants = deque(), set(), None
        scheduler.is_preparing = True
        try:
            task = scheduler.spawn(
                self._set_up, "prepare", lambda: results.append(complete(task, fn()))
            )
            self._run_alone(task)
        finally:
            saved[0].extend(scheduler.ready)
            scheduler.ready, scheduler.outages, scheduler.invariants = saved
            scheduler.is_preparing = False
        return results[0]

    def drop_references(self) -> None:
        for node in self.nodes.values():
            node.kill()
        for process in self.scheduler.processes:
            process.data.clear()
        self.ledger.drop_references()

    def _run_alone(self, task: Task) -> None:
        scheduler, clock = self.scheduler, self.scheduler.clock
        deadline = clock.now + 3600
        while True:
            scheduler.settle()
            if scheduler.error is not None:
                error, scheduler.error = scheduler.error, None
                raise error
            if task.finished:
                return
            due = clock.next_due()
            if due is None or clock.now > deadline:
                raise unfinished([task], "an hour", can_move=due is not None)
            clock.move_to(due)
