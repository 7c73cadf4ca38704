"""A request to a remote store: two points, and every way in which it can go wrong."""

from collections.abc import Hashable
from typing import Generic, TypeVar

from holdback.core.context import acting_as
from holdback.core.injected import injected
from holdback.core.steps import fail, land_late
from holdback.core.task import Task
from holdback.core.traps import IN_FLIGHT

T = TypeVar("T")


class Request(Generic[T]):
    """Subclass this for a store, and ``send`` one for each attempt that a client makes."""

    store = "store"
    # The ways in which fail() may fail it. "refused" is also what an outage does.
    errors: tuple[str, ...] = ("dropped", "refused")
    # Simulated seconds after which the client gives up on a reply.
    timeout: float = 60.0

    def __init__(self, what: str, resource: Hashable = None, writes: bool = False) -> None:
        self.what = what
        self.resource = resource
        self.writes = writes

    def apply(self) -> T:
        """Makes the request take effect, and returns the store's reply."""
        raise NotImplementedError

    def describe(self, reply: T) -> str:
        """The reply in a few words, for the trace. Two runs of the same steps must agree."""
        return "ok"

    def changed(self, reply: T) -> bool:
        """Whether the store is different now. A task that changes nothing may be polling."""
        return self.writes

    def failure(self, error: str) -> T | Exception:
        """What the client gets for one of ``errors``, or for "timeout"."""
        return TimeoutError(self.what) if error == "timeout" else ConnectionError(error)

    def send(self, task: Task) -> T:
        scheduler = task.scheduler
        offered = _offered(self.errors)
        task.data[IN_FLIGHT] = lambda: self._land(task)
        try:
            event = task.point(self.what, self.resource, self.writes, self.store, offered)
        finally:
            task.data.pop(IN_FLIGHT, None)
        fault = task.fault
        if isinstance(fault, fail):
            event.result = f"fails: {fault.error}"
            return self._fail(fault.error)
        if isinstance(fault, land_late):
            event.result = "delayed on its way"
            scheduler.traps.detach(task, lambda: self._land(task))
            return self._time_out(task)
        if scheduler.unreachable(task.process.node):
            event.result = "fails: outage"
            return self._fail("refused")
        with acting_as(scheduler.server):
            reply = self.apply()
        event.result = self.describe(reply)
        if self.changed(reply):
            task.made_progress()
        if fault is not None:
            event.result += ", reply lost"
            return self._time_out(task)
        task.point(f"reply to {self.what}", self.resource, False, self.store)
        return reply

    def _fail(self, error: str) -> T:
        outcome = self.failure(error)
        if isinstance(outcome, Exception):
            raise injected(outcome)
        return outcome

    def _time_out(self, task: Task) -> T:
        task.wait(f"the reply to {self.what}", task.scheduler.timing_out, self.timeout)
        task.record("note", f"gives up on {self.what}", "timeout")
        return self._fail("timeout")

    def _land(self, task: Task) -> None:
        scheduler = task.scheduler
        event = task.event("note", f"{self.what} lands")
        event.store, event.resource, event.writes = self.store, self.resource, self.writes
        scheduler.record(event)
        with acting_as(scheduler.server):
            event.result = self.describe(self.apply())


_OFFERS: dict[tuple[str, ...], tuple[str, ...]] = {}


def _offered(errors: tuple[str, ...]) -> tuple[str, ...]:
    if errors not in _OFFERS:
        _OFFERS[errors] = (*(f"error:{error}" for error in errors), "lost_reply", "late_effect")
    return _OFFERS[errors]
