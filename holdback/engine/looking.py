"""``world.look``: a check's own process, which runs while all the others stand still."""

from collections import deque
from collections.abc import Callable
from typing import Any

from greenlet import getcurrent

from holdback.core.context import acting_as
from holdback.core.scheduler import Scheduler, Task, running_task
from holdback.core.store import Store
from holdback.errors import UsageError
from holdback.private import stdlib


class Looking(Store):
    """One task serves every look, so that a connection which is kept for each thread is kept."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._process = scheduler, scheduler.start_process("(look)")
        self._process.is_unseen = self._process.only_reads = True
        self._work: list[Callable[[Task], Any]] = []
        self._answers: list[tuple[Any, Exception | None]] = []
        self._task: Task | None = None

    def _serve(self) -> None:
        task = running_task()
        while True:
            try:
                self._answers.append((self._work.pop()(task), None))
            except Exception as error:
                self._answers.append((None, error))
            task.block("the next look", None, None)

    def look(self, work: Callable[[Task], Any]) -> Any:
        scheduler = self._scheduler
        names = ("ready", "outages", "invariants", "driver", "is_preparing", "error")
        saved = {name: getattr(scheduler, name) for name in names}
        resident, loop = scheduler.resident, stdlib.get_running_loop()
        self._work, self._answers = [work], []
        apart: tuple[Any, ...] = (deque(), set(), None, getcurrent(), True, None)
        self._set(dict(zip(names, apart, strict=True)))
        stdlib.set_running_loop(None)
        try:
            with acting_as(None):
                if self._task is None:
                    self._task = scheduler.spawn(self._process, "look", self._serve)
                self._task.wake()
                scheduler.settle()
        finally:
            error = scheduler.error
            saved["ready"].extend(scheduler.ready)
            self._set(saved)
            scheduler.enter(resident)
            stdlib.set_running_loop(loop)
        if error is None and not self._answers:
            waits = self._task.waiting.what if self._task.waiting else "something"
            error = UsageError(
                f"world.look would have to wait for {waits}, and nothing else runs meanwhile. "
                "Read without taking locks, or ask through node.call."
            )
        if error is not None:
            scheduler.fail(error)
            raise error
        result, raised = self._answers.pop()
        if raised is not None:
            raise raised
        return result

    def _set(self, fields: dict[str, Any]) -> None:
        for name, value in fields.items():
            setattr(self._scheduler, name, value)
        for task in self._process.tasks:
            task.greenlet.parent = self._scheduler.driver
