"""``world.look``: a check's own process, which runs while all the others stand still."""

from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from greenlet import getcurrent

from holdback.core.context import acting_as
from holdback.core.scheduler import Scheduler, Task, running_task
from holdback.core.store import Store
from holdback.core.trace import Event
from holdback.errors import UsageError
from holdback.private import stdlib
from holdback.process.memory.inputs import inputs_of


def _may_change_a_store(event: Event) -> bool:
    point = event.point
    if point.kind in ("request", "statement", "file"):
        return bool(point.writes) or not point.reads
    return event.kind in ("action", "exit")


class Looking(Store):
    """One task serves every look, so that a connection which is kept for each thread is kept."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._start()
        # What looks have given since the stores last changed, and where the trace was then.
        self._known: dict[Hashable, Any] = {}
        self._steps = self._time = 0

    def look(self, fn: Callable[[], Any], work: Callable[[Task], Any]) -> Any:
        """An invariant asks at every step, and few steps change the answer."""
        trace, now = self._scheduler.trace, self._scheduler.clock.elapsed
        if now != self._time or any(map(_may_change_a_store, trace[self._steps :])):
            self._known.clear()
        self._steps, self._time = len(trace), now
        key = inputs_of(fn) if self._scheduler.phase == "invariant" else None
        if key is None:
            return self._run(work)
        if key not in self._known:
            self._known[key] = self._run(work)
        known = self._known[key]
        return known.copy() if type(known) in (list, dict, set) else known

    def _start(self) -> None:
        self._process = self._scheduler.start_process("(look)")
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

    def _run(self, work: Callable[[Task], Any]) -> Any:
        scheduler = self._scheduler
        names = ("ready", "outages", "invariants", "driver", "is_preparing", "error")
        saved = {name: getattr(scheduler, name) for name in names}
        resident, loop = scheduler.resident, stdlib.get_running_loop()
        self._work, self._answers, is_new = [work], [], self._task is None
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
        if error is None and not self._answers and not is_new:
            # Earlier looks may have used up a pool, since no garbage is collected within a run.
            scheduler.kill(self._process)
            self._start()
            return self._run(work)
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
