"""Which simulated task, if any, is running on the calling thread."""

from __future__ import annotations

from typing import TYPE_CHECKING

from holdback.private.cpython import real_get_ident

if TYPE_CHECKING:
    from holdback.core.scheduler import Scheduler
    from holdback.core.task import Task


class _Active:
    __slots__ = ("scheduler", "task", "thread")

    def __init__(self) -> None:
        self.scheduler: Scheduler | None = None
        self.task: Task | None = None
        self.thread = 0


active = _Active()


def current_task() -> Task | None:
    """The running task; None in rules, in checks and on every other real thread."""
    task = active.task
    return task if task is not None and real_get_ident() == active.thread else None


def current_scheduler() -> Scheduler | None:
    """The scheduler of the run in progress, from its tasks and from the machine's own code."""
    return active.scheduler if real_get_ident() == active.thread else None


def is_simulating_thread() -> bool:
    """Whether the calling thread is in a search, a replay or a test, between its runs too."""
    return real_get_ident() == active.thread


class acting_as:
    """Runs a block as another task, or with None as code outside the simulation."""

    __slots__ = ("_previous", "_task")

    def __init__(self, task: Task | None) -> None:
        self._task = task

    def __enter__(self) -> None:
        self._previous = active.task
        active.task = self._task

    def __exit__(self, *_: object) -> None:
        active.task = self._previous
