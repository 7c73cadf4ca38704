"""Private corners of threading, concurrent.futures, asyncio, random, tempfile and importlib."""

import _random
import _thread
import asyncio
import concurrent.futures.thread as _pool
import heapq
import importlib._bootstrap
import math
import random
import tempfile
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Lock: Any = _thread.LockType
RLock: Any = _thread.RLock
Local: Any = _thread._local
RandomBase: Any = _random.Random
WorkItem: Any = _pool._WorkItem
global_random: Any = random._inst

# Places to patch, as (owner, name).
IMPORT: tuple[Any, str] = (importlib._bootstrap, "_find_and_load")
THREAD_NAME: tuple[Any, str] = (threading, "_newname")
TEMPORARY_NAMES: tuple[Any, str] = (tempfile, "_get_candidate_names")
RLOCK_IS_OWNED, RLOCK_SAVE, RLOCK_RESTORE = "_is_owned", "_release_save", "_acquire_restore"


def is_loading(module: Any) -> bool:
    return bool(getattr(getattr(module, "__spec__", None), "_initializing", False))


def temporary_names() -> Iterator[str]:
    return tempfile._RandomNameSequence()  # type: ignore[attr-defined, no-any-return]


def thread_target(thread: Any) -> Any:
    return thread.function if isinstance(thread, threading.Timer) else thread._target


def set_thread_ident(thread: Any, ident: int) -> None:
    thread._ident = thread._native_id = ident


def is_pool_worker(target: object) -> bool:
    return target is _pool._worker


def forget_pool_thread(thread: threading.Thread) -> None:
    """Keeps the interpreter from joining the thread when it exits."""
    _pool._threads_queues.pop(thread, None)  # type: ignore[attr-defined]


def pool_like(pool: Any) -> ThreadPoolExecutor:
    initializer, arguments = getattr(pool, "_initializer", None), getattr(pool, "_initargs", ())
    return ThreadPoolExecutor(pool._max_workers, pool._thread_name_prefix, initializer, arguments)


def work_function(item: Any) -> Any:
    return item.fn if hasattr(item, "fn") else item.task[0]


def unseen_exception(future: Any) -> BaseException | None:
    """The exception of an asyncio future, if nobody has asked for it."""
    error: BaseException | None = future._exception if future._log_traceback else None
    return error


def silence(task: Any) -> None:
    task._log_traceback = task._log_destroy_pending = False


LoopPolicy: Any = asyncio.DefaultEventLoopPolicy
get_running_loop = asyncio.events._get_running_loop
set_running_loop = asyncio.events._set_running_loop


class SelectorlessLoop(asyncio.BaseEventLoop):
    """asyncio's own loop, with hooks where it would wait for I/O and where it runs a callback."""

    _ready: deque[Any]
    _scheduled: list[asyncio.TimerHandle]
    _closed: bool
    _stopping: bool

    def __init__(self) -> None:
        super().__init__()
        self.sleeping: list[Any] = []

    def wait(self, timeout: float | None) -> None:
        raise NotImplementedError

    def wake(self) -> None:
        raise NotImplementedError

    def before_callback(self, callback: Any) -> None:
        raise NotImplementedError

    def _run_once(self) -> None:
        timers, ready = self._scheduled, self._ready
        while timers and timers[0].cancelled():
            heapq.heappop(timers)
        if not (ready or self._stopping):
            timeout = timers[0].when() - self.time() if timers else math.inf
            if timeout > 0:
                self.wait(None if timeout == math.inf else timeout)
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
        if self._closed:
            raise RuntimeError("Event loop is closed")
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        # A call's function runs beside the loop, and may well touch its events and queues.
        if self.sleeping:
            self.wake()
        return handle

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        self.wake()
        return super().call_at(when, callback, *args, context=context)

    def abandon(self) -> None:
        self._closed = True
        self._ready.clear()
        self._scheduled.clear()
