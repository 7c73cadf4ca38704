"""Repeatable ``random``, ``os.urandom`` (so ``uuid`` and ``secrets``) and process ids."""

import contextlib
import hashlib
import os
import random
import uuid
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from holdback.core.patching import Patch, register, simulate, simulate_function
from holdback.core.scheduler import Task, current_task
from holdback.private import stdlib
from holdback.process import clock

T = TypeVar("T")

_DRAWN = "urandom calls"
# In a task's data: how many imports it is in.
IMPORTING = "importing"
# The Gregorian calendar's start, in the 100 ns units of a version 1 UUID.
_UUID_EPOCH = 0x01B21DD213814000


def urandom(task: Task, size: int) -> bytes:
    # A stream for each task, so that the order of tasks does not change what any of them gets.
    scheduler = task.scheduler
    count = task.data[_DRAWN] = task.data.get(_DRAWN, 0) + 1
    scheduler.used_randomness |= not task.untraced
    # Kept examples depend on these very values.
    source = (scheduler.seed, tuple(task.identity), count)
    return hashlib.shake_256(repr(source).encode()).digest(size)


def random_bytes(size: int) -> bytes:
    """Repeatable in a task, and real elsewhere."""
    task = current_task()
    return urandom(task, size) if task else os.urandom(size)


@contextlib.contextmanager
def unnoticed() -> Iterator[None]:
    """For work that only some runs do, such as imports: later random values stay the same."""
    if (task := current_task()) is None:
        yield
        return
    count = task.data.get(_DRAWN, 0)
    task.data[_DRAWN] = -(1 << 40) - 1000 * task.scheduler.heartbeat
    try:
        yield
    finally:
        task.data[_DRAWN] = count


def of_process(task: Task, make: Callable[[int], T]) -> T:
    """The process's own generator of one kind, which ``make`` makes from a seed."""
    process, seed = task.process, task.scheduler.seed
    # An import has one apart: what it draws or seeds must not tell its run from later ones.
    in_import = bool(task.data.get(IMPORTING))
    task.scheduler.used_randomness |= not in_import
    key = (make, seed, in_import)
    if key not in process.data:
        source = (seed, process.node, process.life, *["import"] * in_import)
        process.data[key] = make(int.from_bytes(hashlib.sha256(repr(source).encode()).digest()))
    found: T = process.data[key]
    return found


def generator(task: Task) -> Any:
    """The process's own copy of the ``random`` module's generator."""
    return of_process(task, stdlib.RandomBase)


def _on_own_generator(task: Task, real: Any, instance: Any, *args: Any) -> Any:
    return real(generator(task) if instance is stdlib.global_random else instance, *args)


def _seed(task: Task, real: Any, instance: Any, seed: Any = None) -> Any:
    chosen = int.from_bytes(urandom(task, 32)) if seed is None else seed
    return _on_own_generator(task, real, instance, chosen)


def _uuid1(task: Task, _: Any, node: int | None = None, clock_seq: int | None = None) -> uuid.UUID:
    ticks = clock.wall(task) * 10 + _UUID_EPOCH
    sequence = int.from_bytes(urandom(task, 2)) if clock_seq is None else clock_seq
    host = int.from_bytes(urandom(task, 6)) if node is None else node
    time_fields = (ticks & 0xFFFFFFFF, ticks >> 32 & 0xFFFF, ticks >> 48 & 0xFFF)
    return uuid.UUID(fields=(*time_fields, sequence >> 8 & 0x3F, sequence & 0xFF, host), version=1)


def _temporary_names(task: Task, _: Any) -> Iterator[str]:
    return stdlib.temporary_names()


@register("random")
def _patches() -> list[Patch]:
    def draw(task: Task, _: Any) -> Any:
        return generator(task).random()

    def draw_bits(task: Task, _: Any, count: int) -> Any:
        return generator(task).getrandbits(count)

    return [
        simulate(os, "urandom", lambda task, _, size: urandom(task, size)),
        simulate(os, "getpid", lambda task, _: task.process.pid),
        simulate(uuid, "uuid1", _uuid1),
        simulate(*stdlib.TEMPORARY_NAMES, _temporary_names),
        simulate(stdlib.RandomBase, "seed", _seed),
        simulate(stdlib.RandomBase, "getstate", _on_own_generator),
        simulate(stdlib.RandomBase, "setstate", _on_own_generator),
        # Once for the module's functions, and once for the methods that the others call.
        simulate_function(random.random, draw),
        simulate_function(random.getrandbits, draw_bits),
        simulate(stdlib.global_random, "random", draw),
        simulate(stdlib.global_random, "getrandbits", draw_bits),
    ]
