"""``time`` and ``datetime`` on the simulated clock."""

import select
import time
from collections.abc import Callable
from datetime import UTC, date, datetime, tzinfo
from typing import Any

from holdback.core.clock import SECOND
from holdback.core.patching import Patch, register, simulate
from holdback.core.scheduler import Task, current_scheduler, current_task
from holdback.process.callers import task_point

# Not zero, which programs use for "never".
_BOOT = 1000 * SECOND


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
    task.read_clock()
    return _BOOT + task.scheduler.clock.elapsed


def _sleep(task: Task, real: Any, seconds: float) -> None:
    if not 0 <= seconds < 2**63 / 1e9:
        real(seconds)  # raises
    task.sleep(seconds)
    task.reach(task_point("wake from sleep"))


def _select(task: Task, real: Any, read: Any, write: Any, error: Any, timeout: Any = None) -> Any:
    if read or write or error or timeout is None:
        return real(read, write, error, timeout)
    _sleep(task, time.sleep, timeout)
    return [], [], []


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
    return wall(task) if clock_id == time.CLOCK_REALTIME else monotonic(task)


def _reading(name: str, read: Callable[..., int]) -> list[Patch]:
    return [
        simulate(time, name, lambda task, _, *args: read(task, *args) / SECOND),
        simulate(time, f"{name}_ns", lambda task, _, *args: read(task, *args) * 1000),
    ]


@register("time")
def _patches() -> list[Patch]:
    steady = ("monotonic", "perf_counter", "process_time", "thread_time")
    return [
        *_reading("time", wall),
        *_reading("clock_gettime", _by_id),
        *(patch for name in steady for patch in _reading(name, monotonic)),
        *(simulate(time, name, _of_now) for name in ("gmtime", "localtime", "ctime")),
        simulate(time, "asctime", lambda _, real, at=None: real(at or time.localtime())),
        simulate(
            time, "strftime", lambda _, real, form, at=None: real(form, at or time.localtime())
        ),
        simulate(time, "sleep", _sleep),
        simulate(select, "select", _select),
        simulate(datetime, "now", now),
        simulate(datetime, "utcnow", utcnow),
        simulate(date, "today", _today),
    ]
