"""A process for code that stands in for an outside system. It has no points, and never crashes."""

import inspect
from collections.abc import Callable

from holdback.core import view
from holdback.core.scheduler import Scheduler
from holdback.process.event_loop import run_on_loop


class Unseen:
    def __init__(self, scheduler: view.Scheduler, name: str) -> None:
        assert isinstance(scheduler, Scheduler)
        self._scheduler, self._process = scheduler, scheduler.start_process(name)
        self._process.is_unseen = True

    def start(self, work: Callable[[], object]) -> None:
        """As a task that goes ahead of the ready ones. It may be a coroutine function."""

        def body() -> None:
            if inspect.isawaitable(result := work()):
                run_on_loop(task, result)

        task = self._scheduler.spawn(self._process, "serve", body)
        self._scheduler.ready.rotate()
