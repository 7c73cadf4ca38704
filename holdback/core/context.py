"""What is running on the simulating thread. ``scheduler.current_task`` is the typed way to ask."""

from typing import Any

from holdback.private.cpython import real_get_ident


class _Active:
    __slots__ = ("scheduler", "task", "thread")

    def __init__(self) -> None:
        # Set for a whole session. The other two mean something only on this real thread.
        self.thread = 0
        # Set during a run.
        self.scheduler: Any = None
        # Set only during a run, and None in the machine's own code.
        self.task: Any = None


active = _Active()


def is_simulating_thread() -> bool:
    """Whether the calling thread is in a search, a replay or a test, between its runs too."""
    return real_get_ident() == active.thread


class acting_as:
    """Runs a block as another task, or with None as code outside the simulation."""

    __slots__ = ("_previous", "_task")

    def __init__(self, task: object) -> None:
        self._task = task

    def __enter__(self) -> None:
        self._previous = active.task
        active.task = self._task

    def __exit__(self, *_: object) -> None:
        active.task = self._previous
