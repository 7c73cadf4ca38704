"""The record of a run: one event for each thing that happened, in order."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Literal

from holdback.core.frames import Source

# point: a task passed a place where it can be held.  held: it was held there.
# wait: it blocked.  action: a step of the example.  note: anything else worth showing.
Kind = Literal["point", "held", "wait", "action", "note"]


class Event:
    __slots__ = (
        "detail",
        "faults",
        "kind",
        "lane",
        "node",
        "resource",
        "result",
        "source",
        "store",
        "task",
        "time",
        "what",
        "writes",
    )

    def __init__(
        self,
        kind: Kind,
        node: str,
        task: str,
        lane: int,
        what: str,
        resource: Hashable = None,
        writes: bool = False,
        store: str = "",
        faults: tuple[str, ...] = (),
    ) -> None:
        self.kind = kind
        self.node = node
        self.task = task
        self.lane = lane
        self.what = what
        self.resource = resource
        self.writes = writes
        self.store = store
        self.faults = faults
        self.time = 0
        self.result = ""
        self.source: Source | None = None
        self.detail: dict[str, Any] | None = None

    def key(self) -> tuple[object, ...]:
        """What must be equal in two runs of the same steps."""
        return (self.kind, self.time, self.node, self.task, self.what, self.result)

    def __str__(self) -> str:
        who = f"{self.node}/{self.task}: " if self.task else ""
        state = {"held": " (held)", "wait": " (waits)"}.get(self.kind, "")
        return f"{who}{self.what}{state}" + (f" -> {self.result}" if self.result else "")

    def __repr__(self) -> str:
        return f"<{self} at {self.time / 1e6:g}s>"
