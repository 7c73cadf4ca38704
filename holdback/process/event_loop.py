"""asyncio: its own loop and tasks, with waiting and time left to the scheduler.

Callbacks keep asyncio's first-in, first-out order, which programs may rely on. What varies is
when outside events reach the loop: calls, replies, threads' results, and time.
"""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import selectors
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from select import POLLIN, POLLOUT
from typing import Any, TypeVar

from holdback.core.clock import SECOND
from holdback.core.frames import Source, is_program, own_source, program_source
from holdback.core.injected import is_injected
from holdback.core.patching import Patch, register, simulate
from holdback.core.points import Point
from holdback.core.scheduler import Process, Scheduler, Task, current_task, running_task
from holdback.core.store import Store
from holdback.core.view import wake_all
from holdback.private import stdlib
from holdback.process.callers import task_point
from holdback.process.clock import monotonic
from holdback.process.guards import escape, refuse
from holdback.process.network.polling import Poller
from holdback.process.signal_delivery import Signals, signals_of
from holdback.process.threads import is_own_thread, name_of, spawn_thread

T = TypeVar("T")


_CLOSINGS = 20


class _Numbered:
    """Sets of tasks and futures would otherwise be ordered by memory address."""

    number = 0

    def __hash__(self) -> int:
        return self.number


class _Future(_Numbered, asyncio.Future[Any]):
    pass


class _Task(_Numbered, asyncio.Task[Any]):
    label = "task"
    # Its point, once it has started.
    resuming: Point | None = None

    def __init__(self, coroutine: Any, *, loop: "Loop", **options: Any) -> None:
        self.number = loop.next_number()
        self.label = name_of(coroutine)
        self.lane = loop.new_lane()
        # For a library's own task, which has no line of the program in it.
        self.origin = loop.source_of_caller()
        options["name"] = options.get("name") or f"Task-{self.number}"
        super().__init__(coroutine, loop=loop, **options)


def suspended_frames(coroutine: Any) -> list[Any]:
    """The frames of a coroutine and of those that it awaits, outermost first."""
    frames = []
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        frames.append(frame)
        coroutine = coroutine.cr_await
    return frames


class _Loops(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        self.loops: list[Loop] = []
        # Negative, to keep apart from those of threads.
        self.lanes = 0
        self.failed: list[tuple[asyncio.Task[Any], Process]] = []

    def finish(self) -> None:
        for task, process in self.failed:
            # A crash may have come before the await.
            if process.alive and (error := stdlib.unseen_exception(task)) is not None:
                error.add_note("This ended an asyncio task, and nobody awaited it.")
                raise error

    def drop_references(self) -> None:
        for loop in self.loops:
            # Clean-up may await again, or start tasks. Its process is dead, so it soon fails.
            for _ in range(_CLOSINGS):
                for task in list(loop.tasks):
                    stdlib.silence(task)
                    with contextlib.suppress(BaseException):
                        task.get_coro().close()
                        del loop.tasks[task]
            loop.tasks.clear()
            loop.abandon()
        self.loops.clear()
        self.failed.clear()


class _Selector(selectors.SelectSelector):
    """Only says what is ready. The loop does the waiting."""

    def __init__(self, poller: Poller) -> None:
        super().__init__()
        self._poller = poller

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        key = super().register(fileobj, events, data)
        reads, writes = bool(events & selectors.EVENT_READ), bool(events & selectors.EVENT_WRITE)
        self._poller.watch(key.fd, POLLIN * reads | POLLOUT * writes)
        if (task := current_task()) is not None:
            self._poller.refuse_real_sockets(task)
        return key

    def unregister(self, fileobj: Any) -> selectors.SelectorKey:
        key = super().unregister(fileobj)
        self._poller.forget(key.fd)
        return key

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        found = []
        for number, events in self._poller.ready():
            key, can_read, can_write = self.get_key(number), events & ~POLLOUT, events & ~POLLIN
            found.append((key, (bool(can_read) | bool(can_write) << 1) & key.events))
        return found

    def close(self) -> None:
        self._poller.clear()
        super().close()


class Loop(stdlib.HookedLoop):
    def __init__(self, task: Task) -> None:
        poller = Poller(task, self.wake)
        stdlib.HookedLoop.__init__(self, _Selector(poller))
        self.watched = poller.masks
        self.set_debug(False)
        self._state = task.scheduler.state(_Loops)
        self._state.loops.append(self)
        self._scheduler, self._process = task.scheduler, task.process
        self._runner = task
        self._count = 0
        self._is_woken = False
        self._on_signal: dict[int, Callable[[], object]] = {}
        self.tasks: dict[asyncio.Task[Any], None] = {}

    def next_number(self) -> int:
        self._count += 1
        return self._count

    def new_lane(self) -> int:
        self._state.lanes -= 1
        return self._state.lanes

    def source_of_caller(self) -> Source | None:
        is_shown = self._scheduler.detailed
        return (own_source(sys._getframe()) or self._runner.origin) if is_shown else None

    def time(self) -> float:
        return monotonic(current_task() or self._runner) / SECOND

    def create_future(self) -> asyncio.Future[Any]:
        future = _Future(loop=self)
        future.number = self.next_number()
        return future

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        if self.get_task_factory() is not None:
            return super().create_task(coro, **options)
        if self.is_closed():
            raise RuntimeError("Event loop is closed")
        task = _Task(coro, loop=self, **options)
        self.tasks[task] = None
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self.tasks.pop(task, None)
        error = stdlib.unseen_exception(task)
        if error is not None and not is_injected(error):
            self._state.failed.append((task, self._process))

    async def getaddrinfo(self, host: Any, port: Any, **options: Any) -> Any:
        return socket.getaddrinfo(host, port, **options)  # it takes no time, so it needs no thread

    def run_forever(self) -> None:
        task = running_task()
        self._runner = task
        name, hooks = task.name, sys.get_asyncgen_hooks()

        def on_switch(resuming: bool) -> None:
            # Both of these belong to the real thread, which all tasks share.
            nonlocal hooks
            stdlib.set_running_loop(self if resuming else None)
            outgoing = sys.get_asyncgen_hooks()
            sys.set_asyncgen_hooks(*hooks)
            hooks = outgoing

        task.on_switch, task.loop_frames = on_switch, self._frames
        try:
            super().run_forever()
        finally:
            task.name, task.lane, task.on_switch, task.loop_frames = name, task.id, None, None

    def _frames(self) -> list[Any]:
        return [frame for task in self.tasks for frame in suspended_frames(task.get_coro())]

    def wait(self, timeout: float | None) -> None:
        clock, self._is_woken = self._scheduler.clock, False
        began, left = clock.elapsed, timeout
        # After a signal's handler it sleeps on, as a selector does.
        while self._runner.wait("something for its event loop to do", self.sleeping, left):
            if self._is_woken:
                return
            left = None if timeout is None else timeout - (clock.elapsed - began) / SECOND

    def wake(self) -> None:
        self._is_woken = True
        wake_all(self.sleeping)

    def wake_if_beside(self) -> None:
        """A call stands for the main thread, so it may touch the objects of that thread's loop."""
        task, signals = current_task(), self._process.data.get(Signals)
        if task is None or not (
            is_own_thread(task)
            or is_own_thread(self._runner)
            or (signals is not None and signals.is_handling(task))
        ):
            self.wake()

    def before_callback(self, callback: Any) -> None:
        task = self._runner
        owner = getattr(callback, "__self__", None)
        if isinstance(owner, _Task):
            task.name, task.lane = owner.label, owner.lane
            point = owner.resuming
            if point is None:
                point = task_point("start", owner.label)
                owner.resuming = task_point("resume", owner.label)
            if self._scheduler.detailed:
                task.origin = _source(owner) or owner.origin
            task.reach(point)
        elif not self._process.alive:
            task.die()
        else:
            task.name, task.lane = "loop", task.id
            task.read_clock()  # so that a loop of bare callbacks is seen to be polling

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if not self._process.alive:
            return
        is_handled = self.get_exception_handler() is not None
        if (
            not is_handled
            and error is not None
            and _is_from_a_callback(context)
            and not is_injected(error)
        ):
            self._scheduler.fail(error)
        elif is_handled or current_task() is not None:
            super().call_exception_handler(context)

    def add_signal_handler(self, sig: int, callback: Any, *args: Any) -> None:  # type: ignore[override]
        if asyncio.iscoroutine(callback) or inspect.iscoroutinefunction(callback):
            raise TypeError("coroutines cannot be used with add_signal_handler()")
        _check_signal(sig)
        if self.is_closed():
            raise RuntimeError("Event loop is closed")
        try:
            signal.signal(sig, _leave_to_the_loop)
        except ValueError as error:
            raise RuntimeError(str(error)) from error
        except OSError as error:
            raise RuntimeError(f"sig {sig:d} cannot be caught") from error
        self._on_signal[sig] = functools.partial(
            self.call_soon_threadsafe, callback, *args, context=contextvars.copy_context()
        )
        signals_of(self._scheduler, self._process).listeners[self] = self._hear

    def _hear(self, number: int) -> None:
        self._on_signal.get(number, self.wake)()

    def remove_signal_handler(self, sig: int) -> bool:
        _check_signal(sig)
        if self._on_signal.pop(sig, None) is None:
            return False
        signal.signal(sig, signal.default_int_handler if sig == signal.SIGINT else signal.SIG_DFL)
        if not self._on_signal:
            del signals_of(self._scheduler, self._process).listeners[self]
        return True

    def close(self) -> None:
        super().close()
        if current_task() is not None:
            for number in list(self._on_signal):
                self.remove_signal_handler(number)


def _is_from_a_callback(context: dict[str, Any]) -> bool:
    """A protocol's methods and a stream's handler count, and a transport's own errors do not."""
    if "protocol" in context:
        return not isinstance(context["exception"], OSError)
    return "handle" in context or "transport" in context


def _check_signal(number: int) -> None:
    if not isinstance(number, int):
        raise TypeError(f"sig must be an int, not {number!r}")
    if number not in signal.valid_signals():
        raise ValueError(f"invalid signal number {number}")


def _leave_to_the_loop(*_: object) -> None:
    """The loop hears of the signal when it arrives, whichever task then runs this."""


def _refuse(name: str) -> None:
    def refused(*_: Any, **__: Any) -> None:
        task = running_task()
        escape(task, f"uses a subprocess or its pipes (loop.{name})")

    setattr(Loop, name, refused)


for _name in ("connect_read_pipe", "connect_write_pipe", "subprocess_exec", "subprocess_shell"):
    _refuse(_name)


def _source(task: asyncio.Task[Any]) -> Source | None:
    frames = [f for f in suspended_frames(task.get_coro()) if is_program(f)]
    return program_source(frames[-1]) if frames else None


def _node_loop(task: Task) -> Loop:
    process = task.process
    if Loop not in process.data:
        loop = process.data[Loop] = Loop(task)
        task.scheduler.spawn(process, "loop", loop.run_forever)
    found: Loop = process.data[Loop]
    return found


def run_on_loop(task: Task, awaitable: Awaitable[T]) -> T:
    """Runs it as an asyncio task on the node's loop, and waits for it."""
    running = asyncio.ensure_future(awaitable, loop=_node_loop(task))
    if isinstance(running, _Task):
        running.label, running.lane = task.name, task.lane
        task.awaited_frames = lambda: suspended_frames(running.get_coro())
    running.add_done_callback(lambda _: task.wake())
    while not running.done():
        task.wait("its coroutine")
    task.awaited_frames = None
    return running.result()


def beside_loop(work: Callable[[Task], T]) -> asyncio.Future[T]:
    """Does blocking work for the running loop, as the kernel would: the loop goes on meanwhile."""
    task, loop = running_task(), asyncio.get_running_loop()
    future = loop.create_future()

    def settle(setter: Callable[[Any], None], value: Any) -> None:
        if not future.done():
            setter(value)

    def body() -> None:
        try:
            outcome: tuple[Any, Any] = (future.set_result, work(helper))
        except BaseException as error:
            helper.stop_if_dead()
            outcome = (future.set_exception, error)
        if not loop.is_closed():
            loop.call_soon_threadsafe(settle, *outcome)

    helper = spawn_thread(task, task.name, body)
    helper.lane = task.lane
    return future


@functools.cache
def _simulated_form(cls: type) -> type:
    return Loop if cls is asyncio.SelectorEventLoop else type(cls.__name__, (cls, Loop), {})


def _become_simulated(task: Task, real: Any, loop: Any, selector: Any = None) -> None:
    if isinstance(loop, Loop) or not isinstance(selector, selectors.BaseSelector | None):
        real(loop, selector)
    else:
        loop.__class__ = _simulated_form(loop.__class__)
        Loop.__init__(loop, task)


@register("asyncio")
def _patches() -> list[Patch]:
    return [simulate(asyncio.SelectorEventLoop, "__init__", _become_simulated)]


@register("uvloop")
def _in_place_of_uvloop() -> list[Patch]:
    """It does its I/O in C."""
    uvloop = sys.modules["uvloop"]
    return [
        simulate(uvloop, "new_event_loop", lambda task, _: Loop(task)),
        simulate(
            uvloop,
            "run",
            lambda _, __, main, **options: asyncio.run(main, debug=options.get("debug")),
        ),
        refuse(uvloop.Loop, "__init__", "makes a uvloop.Loop", "Use uvloop.new_event_loop()."),
    ]
