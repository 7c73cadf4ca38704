"""A node: its lives, and the calls that it serves."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Generic, TypeVar, overload

from holdback.core import frames
from holdback.core.injected import is_injected
from holdback.core.points import Point
from holdback.core.scheduler import Process, Task, running_task
from holdback.core.summary import summary
from holdback.engine.ledger import Call, Ledger, Like
from holdback.errors import UsageError
from holdback.process import forking
from holdback.process.callers import task_point
from holdback.process.event_loop import run_on_loop
from holdback.process.files import Disks
from holdback.process.threads import name_of

App = TypeVar("App")
T = TypeVar("T")
Raises = type[BaseException] | tuple[type[BaseException], ...]

# How long a supervisor takes to start a process that stopped by itself.
_RESPAWN_SECONDS = 1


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

    def __init__(self, ledger: Ledger, name: str, boot: Callable[[Node[App]], Any]) -> None:
        self.name = name
        self._ledger = ledger
        self._scheduler = ledger.scheduler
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
        call: Call[Any] = Call(self._ledger.rule or name_of(fn))
        self._ledger.calls.append(call)
        operation = call.operation = self._ledger.begin_operation(call.name, self.name, like)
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

        if self._ledger.deferred is not None and operation and operation.action is not None:
            self._ledger.deferred.append((operation, send))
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
        self._ledger.end_call(call)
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
                self._ledger.end_call(call)
            self._process, self._booting = None, None
            self._app, self._queued, self._running = [], [], {}

    def apps(self) -> list[App]:
        """What boot has returned, in each life so far."""
        lives = (each for each in self._scheduler.processes if each.node == self.name)
        return self._app + [app for each in lives for app in each.data.get(Node, ())]

    def unfinished(self) -> list[Task]:
        return [self._booting] if self._booting else list(self._running.values())
