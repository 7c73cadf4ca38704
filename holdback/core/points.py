"""A point: a place where a task can be held, described as data."""

from __future__ import annotations

from typing import Literal

from holdback.core.regions import Regions, overlap

# call: a client's, on a node.  request: to a remote store.  statement: to a store that runs in
# the process.  lock: taking one.  sync: any other use of a lock, event, queue or future.
# task: a thread or coroutine starts, resumes or wakes.  memory: an access that threads share.
Kind = Literal["call", "request", "statement", "file", "lock", "sync", "task", "memory"]
# request: before the operation takes effect.  reply: before its caller hears of that.
# after: just after a local operation.  landing: the effect of a request whose caller is gone.
# rest: between two pieces of one message.
Phase = Literal["request", "reply", "after", "landing", "rest"]
REPLY = "reply to "
_BEFORE_TEXT = {"reply": REPLY, "after": "after ", "rest": "rest of "}


class Point:
    """Never changed once made, so one may serve many arrivals. ``text`` is for steps to match."""

    __slots__ = (
        *("kind", "verb", "subject", "reads", "writes", "store", "site"),
        *("faults", "errors", "is_routine", "request", "phase", "text"),
    )

    def __init__(
        self,
        kind: Kind,
        verb: str,
        subject: str = "",
        reads: Regions = (),
        writes: Regions = (),
        store: str = "",
        site: str = "",
        faults: tuple[str, ...] = (),
        errors: tuple[str, ...] = (),
        is_routine: bool = False,
        request: int = 0,
        phase: Phase = "request",
    ) -> None:
        self.kind, self.verb, self.subject = kind, verb, subject
        self.reads, self.writes = reads, writes
        # The name of the store's lane in a chart. Set for requests and statements only.
        self.store = store
        # The program's function, for an operation on an object that has no name.
        self.site = site
        # The request faults that apply here. "error" is among them exactly if there are errors.
        self.faults, self.errors = faults, errors
        # Housekeeping, which a report folds away; for memory and locks, a library's own.
        self.is_routine = is_routine
        # Shared by the phases of one request or call, and unique in the run. Otherwise 0.
        self.request = request
        self.phase = phase
        text = f"{verb} {subject}" if subject else verb
        if site:
            text = f"{text} in {site}"
        if phase != "request":
            text = f"{text} lands" if phase == "landing" else _BEFORE_TEXT[phase] + text
        self.text = text

    def at(self, phase: Phase) -> Point:
        """A later phase. Only a landing writes; a reply is ordered against the same regions."""
        lands = phase == "landing"
        verb = REPLY + self.verb if (self.phase, phase) == ("reply", "rest") else self.verb
        reads, writes = (self.reads, self.writes) if lands else (self.reads + self.writes, ())
        return Point(
            self.kind, verb, self.subject, reads, writes, self.store, self.site,
            (), (), self.is_routine, self.request, phase,
        )  # fmt: skip

    @property
    def regions(self) -> Regions:
        return self.reads + self.writes

    def conflicts_with(self, other: Point) -> bool:
        return overlap(self.writes, other.regions) or overlap(self.reads, other.writes)

    def __repr__(self) -> str:
        return f"<Point {self.text}>"


# For events that are not about any point.
NOWHERE = Point("task", "")
