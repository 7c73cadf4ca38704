"""The heap of the session in progress, and the views of its run."""

import contextlib
from collections.abc import Iterator

from holdback.core.scheduler import Scheduler
from holdback.process.memory.heap import Heap
from holdback.process.memory.oracles import Scope
from holdback.process.memory.views import Views


class _Memory:
    def __init__(self) -> None:
        self.heap: Heap | None = None
        self.views: Views | None = None
        # Another object in each session.
        self.session_token = object()
        self._readers: list[Scope] | None = None

    @contextlib.contextmanager
    def session(self, readers: list[Scope] | None) -> Iterator[None]:
        """Nothing learned outlasts it, so one search cannot affect the next."""
        self._readers, self.session_token = readers, object()
        try:
            yield
        finally:
            heap, self.heap, self.views, self._readers = self.heap, None, None, None
            if heap is not None:
                heap.leave_oracles()

    def begin_run(
        self, machine: type, given: list[object], scheduler: Scheduler, is_thorough: bool
    ) -> Views:
        if self.heap is None or self.heap.machine is not machine:
            self.heap = None  # making one may import a module
            self.heap = Heap(machine, self._readers, given)
            is_thorough = True
        self.views = Views(scheduler, self.heap, is_thorough)
        return self.views

    @property
    def lessons(self) -> int:
        return self.heap.lessons if self.heap else 0


memory = _Memory()
