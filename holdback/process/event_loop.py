"""asyncio: its own loop and tasks, with waiting and time left to the scheduler.

Callbacks keep asyncio's first-in, first-out order, which programs may rely on. What varies is
when outside events reach the loop: calls, replies, threads' results, and time.
"""

import asyncio
import functools
import sys
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from holdback.adapter import (
    SECOND,
    Patch,
    Scheduler,
    Source,
    Task,
    current_task,
    is_injected,
    is_program,
    program_source,
    register,
    simulate,
    wake_all,
)
from holdback.private import stdlib
from holdback.process.clock import monotonic
from holdback.process.guards import escape
from holdback.process.loop_threads import LoopThreads, finish_later
from holdback.process.threads import name_of

T = TypeVar("T")


class _Numbered:
    """Sets of tasks and futures would otherwise be ordered by memory address."""

    number = 0

    def __hash__(self) -> int:
        return self.number


class _Future(_Numbered, asyncio.Future[Any]):
    pass


class _Task(_Numbered, asyncio.Task[Any]):
    label = "task"
    # The name of its points, once it has started.
    resuming = ""

    def __init__(self, coroutine: Any, *, loop: "Loop", **options: Any) -> None:
        self.number = loop.next_number()
        self.label = name_of(coroutine)
        self.lane = loop.new_lane()
        options["name"] = options.get("name") or f"Task-{self.number}"
        super().__init__(coroutine, loop=loop, **options)


def suspended_frames(coroutine: Any) -> list[Any]:
    """The frames of a coroutine and of those that it awaits, outermost first."""
    frames = []
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        frames.append(frame)
        coroutine = coroutine.cr_await
    return frames


class _Loops:
    def __init__(self, scheduler: Scheduler) -> None:
        self.loops: list[Loop] = []
        # Negative, to keep apart from those of threads.
        self.lanes = 0
        self.failed: list[asyncio.Task[Any]] = []

    def finish(self) -> None:
        for task in self.failed:
            if (error := stdlib.unseen_exception(task)) is not None:
                error.add_note("This ended an asyncio task, and nobody awaited it.")
                raise error

    def let_go(self) -> None:
        for loop in self.loops:
            for task in loop.tasks:
                stdlib.silence(task)
                try:
                    task.get_coro().close()
                except BaseException:
                    pass  # its process is dead, so its `finally` blocks fail
            loop.tasks.clear()
            loop.abandon()
        self.loops.clear()
        self.failed.clear()


class Loop(stdlib.SelectorlessLoop):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.set_debug(False)
        self._state = task.scheduler.state(_Loops)
        self._state.loops.append(self)
        self._scheduler, self._process = task.scheduler, task.process
        self._runner = task
        self._threads = LoopThreads()
        self._has_own_executor = False
        self._count = 0
        self.tasks: dict[asyncio.Task[Any], None] = {}

    def next_number(self) -> int:
        self._count += 1
        return self._count

    def new_lane(self) -> int:
        self._state.lanes -= 1
        return self._state.lanes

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

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        if executor is not None or self._has_own_executor or not self._threads.is_open:
            return super().run_in_executor(executor, func, *args)
        future = self.create_future()
        self._threads.submit(self._runner, future, functools.partial(func, *args))
        return future

    def set_default_executor(self, executor: Any) -> None:
        super().set_default_executor(executor)
        self._has_own_executor = True

    async def shutdown_default_executor(self, *args: Any, **kwargs: Any) -> None:
        self._threads.close()
        await super().shutdown_default_executor(*args, **kwargs)
        if self._threads.workers:
            await beside_loop(self._runner, self._threads.join)

    def close(self) -> None:
        super().close()
        self._threads.close()

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self.tasks.pop(task, None)
        error = stdlib.unseen_exception(task)
        if error is not None and not is_injected(error):
            self._state.failed.append(task)

    def run_forever(self) -> None:
        task = current_task()
        assert task is not None
        self._runner = task
        name, hooks = task.name, sys.get_asyncgen_hooks()

        def on_switch(resuming: bool) -> None:
            # Both of these belong to the real thread, which all tasks share.
            nonlocal hooks
            stdlib.set_running_loop(self if resuming else None)
            outgoing = sys.get_asyncgen_hooks()
            sys.set_asyncgen_hooks(*hooks)
            hooks = outgoing

        task.on_switch = on_switch
        try:
            super().run_forever()
        finally:
            task.name, task.lane, task.on_switch = name, task.id, None

    def wait(self, timeout: float | None) -> None:
        self._runner.wait("something for its event loop to do", self.sleeping, timeout)

    def wake(self) -> None:
        wake_all(self.sleeping)

    def before_callback(self, callback: Any) -> None:
        task = self._runner
        owner = getattr(callback, "__self__", None)
        if isinstance(owner, _Task):
            task.name, task.lane = owner.label, owner.lane
            what = owner.resuming
            if not what:
                what, owner.resuming = f"start {owner.label}", f"resume {owner.label}"
            if self._scheduler.detailed:
                task.origin = _source(owner)
            task.point(what)
        elif not self._process.alive:
            task.die()
        else:
            task.name, task.lane = "loop", task.id
            task.read_clock()  # so that a loop of bare callbacks is seen to be polling

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if not self._process.alive:
            return
        if self.get_exception_handler() is not None:
            super().call_exception_handler(context)
        elif "handle" in context and error is not None and not is_injected(error):
            self._scheduler.fail(error)

    def add_signal_handler(self, *_: Any, **__: Any) -> None:  # type: ignore[override]
        """A simulated process gets no signals."""

    def remove_signal_handler(self, *_: Any, **__: Any) -> bool:
        return True


def _refuse(name: str) -> None:
    def refused(*_: Any, **__: Any) -> None:
        task = current_task()
        assert task is not None
        escape(task, f"uses a {'subprocess' if 'subprocess' in name else 'socket'} (loop.{name})")

    setattr(Loop, name, refused)


for _name in (
    *("create_connection", "create_server", "create_unix_connection", "create_unix_server"),
    *("create_datagram_endpoint", "getaddrinfo", "sock_connect", "add_reader", "add_writer"),
    *("connect_read_pipe", "connect_write_pipe", "subprocess_exec", "subprocess_shell"),
):
    _refuse(_name)


def _source(task: asyncio.Task[Any]) -> Source | None:
    frames = [f for f in suspended_frames(task.get_coro()) if is_program(f.f_code.co_filename)]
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
        task.other_frames = lambda: suspended_frames(running.get_coro())
    running.add_done_callback(lambda _: task.wake())
    while not running.done():
        task.wait("its coroutine")
    task.other_frames = None
    return running.result()


def beside_loop(task: Task, work: Callable[[Task], T]) -> asyncio.Future[T]:
    """Does blocking work for the running loop, as the kernel would: the loop goes on meanwhile."""
    future = asyncio.get_running_loop().create_future()

    def body() -> None:
        finish_later(future, lambda: work(helper), helper)

    helper = task.scheduler.spawn(task.process, task.name, body)
    helper.lane = task.lane
    if task.scheduler.detailed:
        helper.origin = program_source(sys._getframe()) or task.origin
    return future


def _get_loop(task: Task, *_: Any) -> asyncio.AbstractEventLoop:
    loop: Loop | None = task.data.get(Loop)
    if loop is None:
        loop = task.data[Loop] = Loop(task)
    return loop


@register("asyncio")
def _patches() -> list[Patch]:
    policy = stdlib.LoopPolicy
    return [
        simulate(policy, "new_event_loop", lambda task, *_: Loop(task)),
        simulate(policy, "get_event_loop", _get_loop),
        simulate(policy, "set_event_loop", lambda t, _, __, loop: t.data.update({Loop: loop})),
    ]
