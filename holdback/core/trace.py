"""The record of a run: one event for each thing that happened, in order."""

from collections import Counter
from typing import Any, Literal

from holdback.core.addresses import hide_addresses
from holdback.core.frames import Source
from holdback.core.points import NOWHERE, Point
from holdback.core.regions import Region, overlapping_pairs

# point: a task passed one.  held: it was held there.  wait: it blocked, after its last point.
# resumed: a request that had to wait is over.  timeout: its caller gave up.  landing: it took
# effect after that.  raise: an exception ended a thread.  exit: a process stopped by itself.
# signal: a task runs a handler.  action: a step of the example.
# log: a line that was logged or printed, which is put in only for a report.
Kind = Literal[
    "point",
    "held",
    "wait",
    "resumed",
    "timeout",
    "landing",
    "raise",
    "exit",
    "signal",
    "action",
    "log",
]
# What a fault did to a request. An action that ends a process has "killed".
Fate = Literal["", "failed", "delayed", "unanswered", "killed"]


class Event:
    __slots__ = (
        *("kind", "node", "task", "lane", "what", "point"),
        *("time", "result", "fate", "source", "detail"),
    )

    def __init__(
        self, kind: Kind, node: str, task: str, lane: int, what: str, point: Point = NOWHERE
    ) -> None:
        self.kind, self.node, self.task = kind, node, task
        # Tells tasks of one name apart. 0 exactly for an action.
        self.lane = lane
        self.what, self.point = what, point
        self.time = 0
        self.result = ""
        self.fate: Fate = ""
        # These two are set only in a detailed run.
        self.source: Source | None = None
        self.detail: dict[str, Any] | None = None

    def key(self) -> tuple[object, ...]:
        """What must be equal in two runs of the same steps."""
        texts = (self.what, self.result)
        return (self.kind, self.time, self.node, self.task, *map(hide_addresses, texts))

    def __str__(self) -> str:
        who = f"{self.node}/{self.task}: " if self.task else ""
        state = {"held": " (held)", "wait": " (waits)"}.get(self.kind, "")
        return f"{who}{self.what}{state}" + (f" -> {self.result}" if self.result else "")

    def __repr__(self) -> str:
        return f"<{self} at {self.time / 1e6:g}s>"


def distinct_labels(trace: list[Event]) -> dict[tuple[int, str], str]:
    """A label for each lane and task name, numbered from the second of a name on."""
    labels: dict[tuple[int, str], str] = {}
    counts: Counter[str] = Counter()
    for event in trace:
        if event.lane and (event.lane, event.task) not in labels:
            label = f"{event.node}/{event.task}"
            counts[label] += 1
            labels[event.lane, event.task] = label + f" #{counts[label]}" * (counts[label] > 1)
    return labels


def contested(events: list[Event], only_writes: bool = False) -> list[int]:
    """The places of the events that conflict with one of another task.

    With ``only_writes``, of those that write what another task writes too.
    """
    readers: dict[Region, set[int]] = {}
    writers: dict[Region, set[int]] = {}
    for event in events:
        for region in () if only_writes else event.point.reads:
            readers.setdefault(region, set()).add(event.lane)
        for region in event.point.writes:
            writers.setdefault(region, set()).add(event.lane)
    shared: set[Region] = set()
    for pair in overlapping_pairs(readers | writers):
        for one, other in (pair, pair[::-1]):
            writing, using = writers.get(one), (*readers.get(other, ()), *writers.get(other, ()))
            if writing and (len(writing) > 1 or not writing.issuperset(using)):
                shared.update(pair)
                break
    return [
        index
        for index, event in enumerate(events)
        if not shared.isdisjoint(event.point.writes if only_writes else event.point.regions)
    ]
