"""The calls that clients make in a run, and the history of them that a reference is held to."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from holdback.core.context import acting_as, active
from holdback.core.injected import is_injected
from holdback.core.scheduler import Scheduler, Task
from holdback.core.summary import summary
from holdback.core.view import wake_all
from holdback.engine.history import SERIAL, Operation, frozen
from holdback.errors import UsageError

T = TypeVar("T")
Like = Callable[[Any], object] | None


class Call(Generic[T]):
    """A client's view of one operation."""

    def __init__(self, name: str) -> None:
        self.name = name
        #: It is over: answered, failed, or cut off by a crash.
        self.done = False
        #: The client was told of success.
        self.returned = False
        self.result: T | None = None
        #: An injected fault, or an exception listed in ``raises``.
        self.error: BaseException | None = None
        self.waiters: list[Task] = []
        self.operation: Operation | None = None

    def __repr__(self) -> str:
        failed = f"failed with {type(self.error).__name__}" if self.error else "cut off"
        over = f"returned {summary(self.result)}" if self.returned else failed
        return f"<Call {self.name}: {over if self.done else 'running'}>"


class Ledger:
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        # The rule that is running, which gives its name to the calls that it makes.
        self.rule = ""
        self.calls: list[Call[Any]] = []
        self.reference: object = None
        self.history: list[Operation] = []
        # For the history: the running rule with its arguments, and its place among the actions.
        self.occasion: tuple[str, int] | None = None
        # Where a run makes calls one at a time: those that the rules have made, not yet sent.
        self.deferred: list[tuple[Operation, Callable[[], None]]] | None = None
        self._tick = itertools.count().__next__

    def begin_operation(self, name: str, node: str, like: Like) -> Operation | None:
        if like is not None and not (callable(self.reference) and callable(like)):
            raise UsageError(
                "like= is a function of the machine's model. Set one, as in `reference = dict`, "
                "and pass like=lambda model: model.get(key)."
            )
        if self.reference is None:
            return None
        text, action = (active.task is None and self.occasion) or (f"{name}()", None)
        self.history.append(Operation(f"{text} on {node}", like, action, self._tick()))
        return self.history[-1]

    def end_call(self, call: Call[Any]) -> None:
        call.done = True
        wake_all(call.waiters)
        if (operation := call.operation) is not None:
            operation.over = self._tick()
            if call.returned:
                operation.returned, operation.text = operation.over, summary(call.result)
                with acting_as(None):
                    operation.value = frozen(call.result)
            elif call.error is not None and not is_injected(call.error):
                operation.raised = type(call.error)
                operation.text = f"raises {operation.raised.__name__}"

    def note_time(self, action: int) -> None:
        """That time has passed is one more thing for a serial order to place among the calls."""
        if self.reference == SERIAL and self.scheduler.clock.was_read:
            tick, now = self._tick(), self.scheduler.clock.elapsed
            self.history.append(Operation("", None, action, tick, tick, tick, now))

    def drop_references(self) -> None:
        self.calls.clear()
        self.deferred = None
        for operation in self.history:
            operation.like = None
