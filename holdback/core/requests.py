"""A request to a remote store: two points, and every way in which it can go wrong."""

from collections.abc import Hashable
from typing import Any, Generic, TypeVar

from holdback.core import regions, view
from holdback.core.context import active
from holdback.core.injected import injected
from holdback.core.points import Point
from holdback.core.regions import Regions
from holdback.core.scheduler import Task
from holdback.core.steps import REQUEST_FAULTS, RequestFault, fail, land_late, lose_reply
from holdback.core.trace import Event

T = TypeVar("T")


class Request(Generic[T]):
    """Subclass this for a store, and ``send`` one for each attempt that a client makes."""

    store = "store"
    faults: tuple[str, ...] = REQUEST_FAULTS
    # The ways in which fail() may fail it. "refused" is also what an outage does.
    errors: tuple[str, ...] = ("dropped", "refused")
    # Simulated seconds until the client gives up on a reply; 0 if it learns at once.
    timeout: float = 60.0
    # Whether the task can be held again between the effect and the reply.
    has_reply = True
    # Whether a report may fold it away, and what a report shows beside it.
    is_routine = False
    detail: dict[str, Any] | None = None
    # A fault that this attempt has met, and that the store acts out: "duplicate" or "stale_read".
    fault = ""

    def __init__(
        self, what: str, resource: Hashable = None, writes: bool = False, subject: str = ""
    ) -> None:
        """``what`` is the verb. Without a ``resource``, it may touch anything in the store."""
        self.what, self.subject, self.resource, self.writes = what, subject, resource, writes

    def touches(self) -> tuple[Regions, Regions]:
        """What it reads and what it writes. Override this for several keys, or a range."""
        store, resource = self.store, self.resource
        region = regions.whole(store) if resource is None else regions.key(store, str(resource))
        return ((), (region,)) if self.writes else ((region,), ())

    def apply(self) -> T:
        """Makes the request take effect at once, and returns the store's reply."""
        raise NotImplementedError

    def perform(self, task: view.Task) -> T:
        """Override this in place of ``apply`` if the store may make the task wait."""
        active.task = active.scheduler.server  # `as_server`, without its four calls
        try:
            return self.apply()
        finally:
            active.task = task

    def describe(self, reply: T) -> str:
        """The reply in a few words, for the trace. Two runs of the same steps must agree."""
        return "ok"

    def changed(self, reply: T) -> bool:
        """Whether the store is different now. A task that changes nothing may be polling."""
        return self.writes

    def failure(self, error: str) -> T | Exception:
        """What the client gets for one of ``errors``, or for "timeout"."""
        return TimeoutError(self.what) if error == "timeout" else ConnectionError(error)

    def send(self, task: view.Task) -> T:
        assert isinstance(task, Task)
        scheduler = task.scheduler
        reads, writes = self.touches()
        point = Point(
            "request", self.what, self.subject, reads, writes, self.store, "",
            self.faults, self.errors, self.is_routine, scheduler.new_request(),
        )  # fmt: skip

        def land() -> None:
            self._land(task, point)

        event = task.reach(point, land if "late_effect" in self.faults else None)
        event.detail, placed = self.detail, task.fault
        fault = placed and placed.step
        if isinstance(fault, fail):
            event.fate, event.result = "failed", f"fails: {fault.error}"
            return self._fail(fault.error)
        if placed is not None and isinstance(fault, land_late):
            event.fate, event.result = "delayed", "delayed on its way"
            if placed.released:
                placed.missed = True
                land()
            else:
                placed.in_flight.append(land)
            return self._time_out(task, point)
        if scheduler.unreachable(task.process.node):
            event.fate, event.result = "failed", "fails: outage"
            return self._fail("refused")
        self.fault = fault.fault if isinstance(fault, RequestFault) else ""
        reply, event = self._take_effect(task, event)
        if isinstance(fault, RequestFault) and not isinstance(fault, lose_reply):
            event.result += f" ({fault.fault.replace('_', ' ')})"
        elif fault is not None:
            event.fate, event.result = "unanswered", f"{event.result}, reply lost"
            return self._time_out(task, point)
        if self.has_reply:
            task.reach(point.at("reply"))
        return reply

    def _take_effect(self, task: Task, event: Event) -> tuple[T, Event]:
        """The reply, and the event that has it: a later one, if the request had to wait."""
        trace, event.result = task.scheduler.trace, "waits"
        steps = len(trace)
        try:
            reply = self.perform(task)
        except Exception as error:
            if len(trace) == steps:
                event.result = f"raises {type(error).__name__}"
            raise
        if len(trace) > steps:
            event = task.record("resumed", f"goes on with {event.what}", point=event.point)
        event.result = self.describe(reply)
        if self.changed(reply):
            task.made_progress()
        return reply, event

    def _fail(self, error: str) -> T:
        outcome = self.failure(error)
        if isinstance(outcome, Exception):
            raise injected(outcome)
        return outcome

    def _time_out(self, task: Task, point: Point) -> T:
        if self.timeout:
            task.wait(f"the reply to {point.text}", task.scheduler.timing_out, self.timeout)
            task.record("timeout", f"gives up on {point.text}", "timeout")
        return self._fail("timeout")

    def _land(self, task: Task, point: Point) -> None:
        landing = point.at("landing")
        event = task.event("landing", landing.text, point=landing)
        task.scheduler.record(event)
        with task.scheduler.as_server():
            event.result = self.describe(self.apply())
