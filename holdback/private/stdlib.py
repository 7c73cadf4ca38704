"""Private corners of threading, concurrent.futures, asyncio, random, tempfile and importlib."""

import _imp
import _posixsubprocess
import _random
import _signal  # type: ignore[import-not-found]
import _thread
import asyncio
import concurrent.futures.thread as _pool
import contextvars
import functools
import heapq
import importlib._bootstrap
import math
import random
import selectors
import socket
import sys
import tempfile
import threading
import time
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from holdback.errors import UsageError
from holdback.private.checks import PYTHON, checking, require, require_fields

_SINCE_3_14 = sys.version_info >= (3, 14)
_SUSPENDED_TASK = "_holdback_suspended_task"
_asyncio_tasks: Any = asyncio.tasks

with checking(PYTHON):
    Lock: Any = _thread.LockType
    RLock: Any = _thread.RLock
    Local: Any = _thread._local
    MainThread: Any = vars(threading)["_MainThread"]
    signal_module: Any = _signal
    RandomBase: Any = _random.Random
    WorkItem: Any = _pool._WorkItem
    global_random: Any = random._inst
    _IMPORT_RELAY = vars(importlib._bootstrap)["_call_with_frames_removed"].__code__
    _EXTENSION_LOADERS = (_imp.create_dynamic, _imp.exec_dynamic)
    get_running_loop = asyncio.events._get_running_loop
    _set_running_loop = asyncio.events._set_running_loop

# Places to patch, as (owner, name).
IMPORT: tuple[Any, str] = (importlib._bootstrap, "_find_and_load")
THREAD_NAME: tuple[Any, str] = (threading, "_newname")
FORK_EXEC: tuple[Any, str] = (_posixsubprocess, "fork_exec")
THREAD_COUNT: tuple[Any, str] = (_thread, "_count")
JOINABLE_THREAD: tuple[Any, str] = (_thread, "start_joinable_thread")  # since 3.13
TEMPORARY_NAMES: tuple[Any, str] = (tempfile, "_get_candidate_names")
RLOCK_IS_OWNED, RLOCK_SAVE, RLOCK_RESTORE = "_is_owned", "_release_save", "_acquire_restore"
ACCEPT, SEND_FILE_PLAINLY = "_accept", "_sendfile_use_send"
RLOCK_DEPTH = "_recursion_count"  # since 3.11.6


def is_loading(module: Any) -> bool:
    return bool(getattr(getattr(module, "__spec__", None), "_initializing", False))


def is_initializing_extension(frame: types.FrameType | None) -> bool:
    """Whether what this frame calls is the start-up code of a module written in C."""
    if frame is None or frame.f_code is not _IMPORT_RELAY:
        return False
    return frame.f_locals["f"] in _EXTENSION_LOADERS


def temporary_names() -> Iterator[str]:
    return tempfile._RandomNameSequence()  # type: ignore[attr-defined, no-any-return]


def thread_target(thread: Any) -> Any:
    return thread.function if isinstance(thread, threading.Timer) else thread._target


def is_initialized(thread: Any) -> bool:
    return bool(thread._initialized)


def thread_body(thread: Any) -> Callable[[], object]:
    context = getattr(thread, "_context", None) if _SINCE_3_14 else None
    if context is None and getattr(sys.flags, "thread_inherit_context", False):
        context = contextvars.copy_context()
    return thread.run if context is None else functools.partial(context.run, thread.run)


def mark_started(thread: Any, ident: int) -> None:
    thread._ident = thread._native_id = ident
    thread._started._flag = True


def forget_thread(thread: Any) -> None:
    """Keeps anyone from waiting for the thread after its run, as the interpreter would at exit."""
    thread._started._flag = False
    _pool._threads_queues.pop(thread, None)  # type: ignore[attr-defined]


def make_main(thread: Any) -> None:
    thread.__class__ = MainThread
    thread._children = weakref.WeakKeyDictionary()  # as multiprocessing.dummy gives the real one


def pool_of(thread: Any) -> ThreadPoolExecutor | None:
    is_worker = is_pool_worker(getattr(thread, "_target", None))
    return thread._args[0]() if is_worker else None


def is_pool_worker(target: object) -> bool:
    return target is _pool._worker


def pool_like(pool: Any) -> ThreadPoolExecutor:
    if _SINCE_3_14:
        context = pool._create_worker_context()
        initializer, arguments = context.initializer, context.initargs
    else:
        initializer, arguments = pool._initializer, pool._initargs
    return ThreadPoolExecutor(pool._max_workers, pool._thread_name_prefix, initializer, arguments)


def work_function(item: Any) -> Any:
    return item.task[0] if _SINCE_3_14 else item.fn


def unseen_exception(future: Any) -> BaseException | None:
    """The exception of an asyncio future, if nobody has asked for it."""
    error: BaseException | None = future._exception if future._log_traceback else None
    return error


def silence(task: Any) -> None:
    task._log_traceback = task._log_destroy_pending = False


def set_running_loop(loop: Any) -> None:
    """Gives the real thread to another loop, or to none, even in the middle of an asyncio task."""
    # Since 3.14 the running task belongs to the thread too. It waits on its loop meanwhile.
    if _SINCE_3_14 and (outgoing := get_running_loop()) is not None:
        vars(outgoing)[_SUSPENDED_TASK] = _asyncio_tasks._swap_current_task(outgoing, None)
    _set_running_loop(loop)
    if _SINCE_3_14 and loop is not None:
        _asyncio_tasks._swap_current_task(loop, vars(loop).pop(_SUSPENDED_TASK, None))


def _made_by_caller(handle: Any) -> Any:
    """Keeps our frame out of the place that a loop in debug mode reports."""
    if handle._source_traceback:
        del handle._source_traceback[-1]
    return handle


class HookedLoop(asyncio.SelectorEventLoop):
    """asyncio's own loop, with hooks where it would wait for I/O and where it runs a callback."""

    _ready: deque[Any]
    _scheduled: list[asyncio.TimerHandle]
    _closed: bool
    _debug: bool
    _stopping: bool

    _selector: selectors.BaseSelector
    _process_events: Callable[[Any], None]

    def __init__(self, selector: selectors.BaseSelector) -> None:
        self.sleeping: list[Any] = []
        # The descriptors that it watches.
        self.watched: dict[int, int] = {}
        super().__init__(selector)

    def _make_self_pipe(self) -> None:
        pass

    _close_self_pipe = _make_self_pipe

    async def _sock_sendfile_native(self, *_: Any) -> None:
        raise asyncio.SendfileNotAvailableError("not on a simulated socket")

    def wait(self, timeout: float | None) -> None:
        raise NotImplementedError

    def wake(self) -> None:
        raise NotImplementedError

    def wake_if_beside(self) -> None:
        raise NotImplementedError

    def before_callback(self, callback: Any) -> None:
        raise NotImplementedError

    def _run_once(self) -> None:
        timers, ready = self._scheduled, self._ready
        while timers and timers[0].cancelled():
            heapq.heappop(timers)
        if self.watched:
            self._process_events(self._selector.select(0))
        if not (ready or self._stopping):
            timeout = timers[0].when() - self.time() if timers else math.inf
            if timeout > 0:
                self.wait(None if timeout == math.inf else timeout)
                if self.watched:
                    self._process_events(self._selector.select(0))
        # The clock counts whole microseconds, and a float may be just short of one.
        while timers and timers[0].when() < self.time() + 5e-7:
            ready.append(heapq.heappop(timers))
        for _ in range(len(ready)):
            handle = ready.popleft()
            if not handle._cancelled:
                self.before_callback(handle._callback)
                if not handle._cancelled:
                    handle._run()

    def _write_to_self(self) -> None:
        self.wake()

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        if self._closed or self._debug:
            handle = _made_by_caller(super().call_soon(callback, *args, context=context))
        else:
            handle = asyncio.Handle(callback, args, self, context)
            self._ready.append(handle)
        if self.sleeping:
            self.wake_if_beside()
        return handle

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        if self.sleeping:
            self.wake_if_beside()
        return _made_by_caller(super().call_at(when, callback, *args, context=context))

    def abandon(self) -> None:
        self._closed = True
        self._ready.clear()
        self._scheduled.clear()


with checking(PYTHON):
    for _place in (IMPORT, FORK_EXEC, THREAD_NAME, THREAD_COUNT, TEMPORARY_NAMES):
        require(*_place)
    require(RLock, RLOCK_IS_OWNED, RLOCK_SAVE, RLOCK_RESTORE)
    require(socket.socket, ACCEPT, SEND_FILE_PLAINLY)
    require(asyncio.SelectorEventLoop, "_make_self_pipe", "_close_self_pipe", "_process_events")
    require(asyncio.SelectorEventLoop, "_sock_sendfile_native")
    require(tempfile, "_RandomNameSequence")
    require_fields(threading.Thread, "_target", "_args", "_ident", "_started", "_initialized")
    require_fields(threading.Event, "_flag")
    require(_pool, "_worker", "_threads_queues")
    require_fields(ThreadPoolExecutor, "_max_workers", "_thread_name_prefix")
    require_fields(ThreadPoolExecutor, "_create_worker_context" if _SINCE_3_14 else "_initializer")
    require_fields(WorkItem, "task" if _SINCE_3_14 else "fn")
    require(asyncio.Future, "_exception", "_log_traceback")
    require(asyncio.Task, "_log_destroy_pending")
    require(asyncio.Handle, "_run", "_callback", "_cancelled", "_source_traceback")
    require(asyncio.BaseEventLoop, "_run_once", "_write_to_self")
    require_fields(asyncio.BaseEventLoop, "_ready", "_scheduled", "_closed", "_stopping", "_debug")
    if _SINCE_3_14:
        require(asyncio.tasks, "_swap_current_task")

# Patches are made for the functions that are there now, and a fake would be gone later.
if not isinstance(time.time, types.BuiltinFunctionType):
    raise UsageError(
        "holdback is first used while time.time is replaced, as by freezegun or a mock. "
        "Put `from holdback import Simulation` at the top of conftest.py."
    )
