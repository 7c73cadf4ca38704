"""The threads behind ``asyncio.to_thread``.

A real pool works too, but its own locks cost more than all the rest of a typical request.
"""

import asyncio
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

from holdback.adapter import Task, program_source
from holdback.process.pools import DEFAULT_SIZE
from holdback.process.threads import OWN_THREAD, name_of


def finish_later(future: asyncio.Future[Any], work: Callable[[], Any], worker: Task) -> None:
    """Does the work, and hands its outcome to the future's loop."""

    def settle(setter: Callable[[Any], None], value: Any) -> None:
        if not future.done():
            setter(value)

    try:
        outcome: tuple[Any, Any] = (future.set_result, work())
    except BaseException as error:
        if not worker.process.alive:
            raise
        outcome = (future.set_exception, error)
    if not future.get_loop().is_closed():
        future.get_loop().call_soon_threadsafe(settle, *outcome)


class LoopThreads:
    def __init__(self) -> None:
        self._jobs: deque[tuple[asyncio.Future[Any], Callable[[], Any]]] = deque()
        self._idle: list[Task] = []
        self.workers: list[Task] = []
        self.is_open = True

    def submit(self, task: Task, future: asyncio.Future[Any], job: Callable[[], Any]) -> None:
        self._jobs.append((future, job))
        if self._idle:
            self._idle.pop(0).wake()
        elif len(self.workers) < DEFAULT_SIZE:
            worker: Task = task.scheduler.spawn(task.process, "pool", lambda: self._work(worker))
            worker.data[OWN_THREAD] = True
            if task.scheduler.detailed:
                worker.origin = program_source(sys._getframe()) or task.origin
            self.workers.append(worker)

    def _work(self, worker: Task) -> None:
        while self._jobs or self.is_open:
            if self._jobs:
                self._run(worker, *self._jobs.popleft())
            else:
                worker.wait("work", self._idle)

    def _run(self, worker: Task, future: asyncio.Future[Any], job: Callable[[], Any]) -> None:
        worker.name = name_of(job)
        worker.point(f"start {worker.name}")
        if not future.cancelled():
            finish_later(future, job, worker)
        worker.name = "pool"

    def close(self) -> None:
        self.is_open = False
        while self._idle:
            self._idle.pop().wake()

    def join(self, task: Task) -> None:
        for worker in self.workers:
            if not worker.finished:
                task.wait("the loop's threads", worker.joiners)
