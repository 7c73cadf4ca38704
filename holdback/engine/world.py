"""What a machine builds its test from: nodes, stores and folders."""

from __future__ import annotations

import inspect
import itertools
import re
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Generic, TypeVar, overload

from holdback.core import frames
from holdback.core.context import acting_as, active
from holdback.core.injected import is_injected
from holdback.core.points import Point
from holdback.core.scheduler import Process, Scheduler, Task, running_task
from holdback.core.store import Store, hook
from holdback.core.summary import summary
from holdback.core.view import wake_all
from holdback.core.waits import unfinished
from holdback.engine.history import SERIAL, Operation, frozen
from holdback.engine.looking import Looking
from holdback.errors import UsageError
from holdback.process import forking
from holdback.process.callers import task_point
from holdback.process.event_loop import run_on_loop
from holdback.process.files import Disks
from holdback.process.threads import name_of

App = TypeVar("App")
T = TypeVar("T")
S = TypeVar("S")
Raises = type[BaseException] | tuple[type[BaseException], ...]
Like = Callable[[Any], object] | None

# How long a supervisor takes to start a process that stopped by itself.
_RESPAWN_SECONDS = 1


class Call(Generic[T]):
    """A client's view of one operation."""

    def __init__(self, name: str) -> None:
        self.name = name
        #: It is over: answered, failed, or cut off by a crash.
        self.done = False
        #: The client was told of success.
        self.returned = False
        self.result: T | None = None
        #: An injected fault, or an exception listed in ``raises``.
        self.error: BaseException | None = None
        self.waiters: list[Task] = []
        self.operation: Operation | None = None

    def __repr__(self) -> str:
        failed = f"failed with {type(self.error).__name__}" if self.error else "cut off"
        over = f"returned {summary(self.result)}" if self.returned else failed
        return f"<Call {self.name}: {over if self.done else 'running'}>"


def complete(task: Task, value: Any) -> Any:
    result = run_on_loop(task, value) if inspect.isawaitable(value) else value
    is_unstarted = (
        inspect.isgenerator(result) and inspect.getgeneratorstate(result) == "GEN_CREATED"
    )
    if is_unstarted or inspect.isasyncgen(result):
        task.fail(
            UsageError(
                f"{task.label} returned the generator {result.__qualname__}, whose body never ran. "
                "Use it up on the node, as in lambda app: list(app.items())."
            )
        )
    return result


class Node(Generic[App]):
    """A process, and the disk that outlives it."""

    def __init__(self, world: World, name: str, boot: Callable[[Node[App]], Any]) -> None:
        self.name = name
        self._world = world
        self._scheduler = world.scheduler
        self.boot = boot
        self._process: Process | None = None
        self._app: list[App] = []
        self._queued: list[tuple[Call[Any], Callable[[], None]]] = []
        self._running: dict[Call[Any], Task] = {}
        self._booting: Task | None = None
        self.start()

    @property
    def disk(self) -> Path:
        return self._scheduler.state(Disks).folder(self.name)

    @property
    def up(self) -> bool:
        return self._process is not None

    @overload
    def call(
        self, fn: Callable[[App], Awaitable[T]], raises: Raises = (), like: Like = None
    ) -> Call[T]: ...
    @overload
    def call(self, fn: Callable[[App], T], raises: Raises = (), like: Like = None) -> Call[T]: ...
    def call(self, fn: Callable[[App], Any], raises: Raises = (), like: Like = None) -> Call[Any]:
        """Runs ``fn(app)`` as a new task once the node has booted. Returns at once.

        ``like(model)`` does the same to the machine's reference, and returns the same.
        """
        if not callable(fn):
            raise UsageError(
                f"node.call takes a function, as in lambda app: app.put(1), not {fn!r}."
            )
        expected = tuple(raises) if isinstance(raises, list | set) else raises
        call: Call[Any] = Call(self._world.rule or name_of(fn))
        self._world.calls.append(call)
        operation = call.operation = self._world.begin_operation(call.name, self.name, like)
        origin = frames.program_source(sys._getframe()) if self._scheduler.detailed else None

        def deliver() -> None:
            assert self._process is not None
            task = self._scheduler.spawn(
                self._process, call.name, lambda: self._serve(call, fn, expected)
            )
            task.origin = origin
            self._running[call] = task

        def send() -> None:
            if self._app:
                deliver()
            else:
                self._queued.append((call, deliver))

        if self._world.deferred is not None and operation and operation.action is not None:
            self._world.deferred.append((operation, send))
        else:
            send()
        return call

    def _serve(self, call: Call[Any], fn: Callable[[App], Any], raises: Raises) -> None:
        task = running_task()
        request = Point("call", "call", call.name, request=self._scheduler.new_request())
        task.reach(request)
        if call.operation is not None:
            call.operation.lane = task.lane
        result = error = None
        try:
            result = complete(task, fn(self._app[0]))
        except BaseException as raised:
            if not task.process.alive or not (isinstance(raised, raises) or is_injected(raised)):
                raise
            error = raised
        event = task.reach(request.at("reply"))
        event.result = f"raises {type(error).__name__}" if error else summary(result)
        call.returned, call.result, call.error = error is None, result, error
        self._world.end_call(call)
        del self._running[call]

    def start(self) -> None:
        if self._process is None:
            self._process = self._scheduler.start_process(self.name)
            self._process.on_exit = self._exit
            self._booting = self._scheduler.spawn(self._process, "boot", self._run_boot)

    def _run_boot(self) -> None:
        task = running_task()
        task.reach(task_point("boot"))
        if not task.process.is_the_test:
            forking.run_handlers(task)
        try:
            app = complete(task, self.boot(self))
        except Exception as error:
            if not task.process.alive or not is_injected(error):
                raise
            self._exit(f"{type(error).__name__} while booting")
            return
        self._app, self._booting = [app], None
        queued, self._queued = self._queued, []
        for _, deliver in queued:
            deliver()

    def _exit(self, cause: str) -> None:
        running_task().record("exit", "exits", cause).fate = "killed"
        queued, self._queued = self._queued, []
        self.kill()
        self._queued = queued
        self._scheduler.clock.call_later(_RESPAWN_SECONDS, self.start)

    def kill(self) -> None:
        if self._process is not None:
            # Kept until the run is over, so that none of its finalisers runs before then.
            self._process.data[Node] = self._app
            self._scheduler.kill(self._process)
            for call in [*self._running, *(call for call, _ in self._queued)]:
                self._world.end_call(call)
            self._process, self._booting = None, None
            self._app, self._queued, self._running = [], [], {}

    def apps(self) -> list[App]:
        """What boot has returned, in each life so far."""
        lives = (each for each in self._scheduler.processes if each.node == self.name)
        return self._app + [app for each in lives for app in each.data.get(Node, ())]

    def unfinished(self) -> list[Task]:
        return [self._booting] if self._booting else list(self._running.values())


class World(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.nodes: dict[str, Node[Any]] = {}
        # The rule that is running, which gives its name to the calls that it makes.
        self.rule = ""
        self.calls: list[Call[Any]] = []
        self.reference: object = None
        self.history: list[Operation] = []
        # For the history: the running rule with its arguments, and its place among the actions.
        self.occasion: tuple[str, int] | None = None
        # Where a run makes calls one at a time: those that the rules have made, not yet sent.
        self.deferred: list[tuple[Operation, Callable[[], None]]] | None = None
        self._tick = itertools.count().__next__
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
        self.nodes[name] = Node(self, name, boot)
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

    def begin_operation(self, name: str, node: str, like: Like) -> Operation | None:
        if like is not None and not (callable(self.reference) and callable(like)):
            raise UsageError(
                "like= is a function of the machine's model. Set one, as in `reference = dict`, "
                "and pass like=lambda model: model.get(key)."
            )
        if self.reference is None:
            return None
        text, action = (active.task is None and self.occasion) or (f"{name}()", None)
        self.history.append(Operation(f"{text} on {node}", like, action, self._tick()))
        return self.history[-1]

    def end_call(self, call: Call[Any]) -> None:
        call.done = True
        wake_all(call.waiters)
        if (operation := call.operation) is not None:
            operation.over = self._tick()
            if call.returned:
                operation.returned, operation.text = operation.over, summary(call.result)
                with acting_as(None):
                    operation.value = frozen(call.result)
            elif call.error is not None and not is_injected(call.error):
                operation.raised = type(call.error)
                operation.text = f"raises {operation.raised.__name__}"

    def note_time(self, action: int) -> None:
        """That time has passed is one more thing for a serial order to place among the calls."""
        if self.reference == SERIAL and self.scheduler.clock.was_read:
            tick, now = self._tick(), self.scheduler.clock.elapsed
            self.history.append(Operation("", None, action, tick, tick, tick, now))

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
        self.calls.clear()
        self.deferred = None
        for operation in self.history:
            operation.like = None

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
