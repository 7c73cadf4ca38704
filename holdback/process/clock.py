"""``time`` and ``datetime`` on the simulated clock."""

import functools
import sys
import time
import zlib
from collections.abc import Callable
from datetime import UTC, date, datetime, tzinfo
from typing import Any

from holdback.core import frames
from holdback.core.clock import FLOAT_STEP, NANOSECONDS, SECOND
from holdback.core.patching import Patch, register, simulate
from holdback.core.scheduler import Task, current_scheduler, current_task
from holdback.process.callers import task_point

# In nanoseconds, as the task has it.
_Read = Callable[..., int]
_PROGRAM = frames.Role.PROGRAM
# Processor time that an interpreter takes to start.
_START_UP = 20_000_000
_LAST_TIME = "last time.time()"
# Linux's CLOCK_REALTIME_COARSE and CLOCK_TAI, and the one that all systems have.
_WALL_IDS = (5, 11, time.CLOCK_REALTIME) if sys.platform == "linux" else (time.CLOCK_REALTIME,)


def wall(task: Task) -> int:
    task.read_clock()
    return task.scheduler.clock.wall(task.process.node)


def wall_time() -> int | None:
    """In microseconds, as the running task's node has it. None outside a run."""
    if (task := current_task()) is not None:
        return wall(task)
    if (scheduler := current_scheduler()) is None:
        return None
    scheduler.clock.was_read = True
    return scheduler.clock.wall()


def monotonic(task: Task) -> int:
    """In microseconds."""
    task.read_clock()
    return _steady(task) // 1000


@functools.lru_cache(maxsize=1024)
def _uptime(node: str) -> int:
    """The host's, so a restart keeps it. Far from zero, which programs use for "never"."""
    return (1000 + zlib.crc32(node.encode(errors="replace")) % 1_000_000) * NANOSECONDS


def _wall(task: Task) -> int:
    return task.scheduler.clock.wall_ns(task.process.node)


def _steady(task: Task) -> int:
    clock = task.scheduler.clock
    return _uptime(task.process.node) + clock.elapsed * 1000 + clock.drift


def _process_time(task: Task) -> int:
    return _START_UP + task.process.busy


def _thread_time(task: Task) -> int:
    return task.busy


def _take(task: Task, nanoseconds: int) -> None:
    # Not in an import or a store's own work, which only some runs do.
    if not task.untraced.depth:
        task.scheduler.clock.drift += nanoseconds
        task.spend(nanoseconds)


def _in_nanoseconds(read: _Read, task: Task, _: Any, *args: Any) -> int:
    task.read_clock()
    # What is logged differs between a search and its report.
    if (caller := sys._getframe(1).f_back) is None or frames.module_of(caller) != "logging":
        _take(task, 1)
    return read(task, *args)


def _in_seconds(read: _Read, task: Task, _: Any, *args: Any) -> float:
    task.read_clock()
    caller = sys._getframe(1).f_back
    if caller is None or frames.role_of(caller.f_globals.get("__name__")) is _PROGRAM:
        _take(task, 1)
    return read(task, *args) / NANOSECONDS


def _time(task: Task, _: Any) -> float:
    """Keeps ``time.time() - began`` above zero. A float's step is too long for every reading."""
    task.read_clock()
    clock, node = task.scheduler.clock, task.process.node
    seconds = clock.wall_ns(node) / NANOSECONDS
    caller = sys._getframe(1).f_back
    if caller is not None and frames.role_of(caller.f_globals.get("__name__")) is _PROGRAM:
        code, place, last = caller.f_code, caller.f_lasti, task.data.get(_LAST_TIME)
        if last and last[0] == seconds and last[1].co_filename == code.co_filename:
            if last[1] is not code or last[2] != place:
                _take(task, FLOAT_STEP)
                seconds = clock.wall_ns(node) / NANOSECONDS
        task.data[_LAST_TIME] = (seconds, code, place)
    return seconds


def _sleep(task: Task, real: Any, seconds: float) -> None:
    if not 0 <= seconds < 2**63 / 1e9:
        real(seconds)  # raises
    task.sleep(seconds)
    task.reach(task_point("wake from sleep"))


def now(task: Task, _: Any, cls: type[datetime], tz: tzinfo | None = None) -> datetime:
    seconds, microsecond = divmod(wall(task), SECOND)
    return cls.fromtimestamp(seconds, tz).replace(microsecond=microsecond)


def utcnow(task: Task, real: Any, cls: type[datetime]) -> datetime:
    return now(task, real, cls, UTC).replace(tzinfo=None)


def _today(task: Task, _: Any, cls: type[date]) -> date:
    return cls.fromtimestamp(wall(task) / SECOND)


def _of_now(task: Task, real: Any, seconds: float | None = None) -> Any:
    return real(wall(task) / SECOND if seconds is None else seconds)


def _by_id(task: Task, clock_id: int) -> int:
    if clock_id == time.CLOCK_PROCESS_CPUTIME_ID:
        return _process_time(task)
    if clock_id == time.CLOCK_THREAD_CPUTIME_ID:
        return _thread_time(task)
    return _wall(task) if clock_id in _WALL_IDS else _steady(task)


def _reading(name: str, read: _Read) -> list[Patch]:
    return [
        simulate(time, name, functools.partial(_in_seconds, read)),
        simulate(time, f"{name}_ns", functools.partial(_in_nanoseconds, read)),
    ]


@register("time")
def _patches() -> list[Patch]:
    return [
        simulate(time, "time", _time),
        simulate(time, "time_ns", functools.partial(_in_nanoseconds, _wall)),
        *_reading("clock_gettime", _by_id),
        *_reading("monotonic", _steady),
        *_reading("perf_counter", _steady),
        *_reading("process_time", _process_time),
        *_reading("thread_time", _thread_time),
        *(simulate(time, name, _of_now) for name in ("gmtime", "localtime", "ctime")),
        simulate(time, "asctime", lambda _, real, at=None: real(at or time.localtime())),
        simulate(
            time, "strftime", lambda _, real, form, at=None: real(form, at or time.localtime())
        ),
        simulate(time, "sleep", _sleep),
        simulate(datetime, "now", now),
        simulate(datetime, "utcnow", utcnow),
        simulate(date, "today", _today),
    ]
