"""Private corners of ``multiprocessing.pool``, for its pools of threads."""

import queue
import types
from multiprocessing import pool as _pool
from typing import Any

from holdback.private.checks import PYTHON, checking, require, require_fields

Pool: Any = _pool.Pool
ThreadPool: Any = _pool.ThreadPool


class _Notifier(queue.Queue[None]):
    """In place of the pipe that wakes the thread which looks after a pool's workers."""

    _reader = None


def start_without_pipes(pool: Any, size: int, initializer: Any, arguments: Any) -> None:
    context = types.SimpleNamespace(SimpleQueue=_Notifier)
    Pool.__init__(pool, size, initializer, arguments, context=context)


def wait_for_updates(_sentinels: Any, notifier: _Notifier) -> None:
    notifier.get()


def has_pipes(pool: Any) -> bool:
    return not isinstance(pool._change_notifier, _Notifier)


def pool_like(pool: Any) -> Any:
    return ThreadPool(pool._processes, pool._initializer, pool._initargs)


with checking(PYTHON):
    WAIT_FOR_UPDATES: Any = Pool._wait_for_updates
    require(ThreadPool, "_get_sentinels")
    require_fields(Pool, "_change_notifier", "_processes", "_initializer", "_initargs")
