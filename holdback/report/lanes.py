"""Lays a trace out as a sequence chart: lanes, and the arrows and bars between steps."""

from collections.abc import Hashable
from typing import Literal, NotRequired, TypedDict

from holdback.core.points import REPLY
from holdback.core.trace import Event, distinct_labels

Style = Literal["request", "reply", "held", "waits", "failed"]


class Lane(TypedDict):
    kind: Literal["client", "task", "store"]
    label: str
    node: str


class Line(TypedDict):
    """Leaves lane ``source`` at step ``start``, and reaches lane ``target`` at step ``end``."""

    style: Style
    source: int
    target: int
    start: int
    end: int
    # For a reply: the step at which its request arrived.
    answers: NotRequired[int]


def is_log(event: Event) -> bool:
    """A line that the program wrote. It is no step of the task that wrote it."""
    return event.kind == "log"


def _is_reply(event: Event) -> bool:
    point = event.point
    return point.phase == "reply" or (point.phase == "rest" and point.verb.startswith(REPLY))


def _journey(event: Event) -> tuple[int, int, bool]:
    """Equal for the events at which one request, or one reply, sets off and arrives."""
    return (event.lane, event.point.request, _is_reply(event))


class Chart:
    def __init__(self, trace: list[Event], parties: set[int]) -> None:
        self.lanes: list[Lane] = []
        self.lines: list[Line] = []
        self._trace = trace
        self._places: dict[Hashable, int] = {}
        self._nodes = {event.node for event in trace}
        self._share_out_lanes(parties)
        # Where each message set off, where each request arrived, and where each task's wait began.
        self._under_way: dict[tuple[int, int, bool], int] = {}
        self._effects: dict[tuple[int, int], int] = {}
        self._waits: dict[int, int] = {}
        for index, event in enumerate(trace):
            self._draw(index, event)
        self._end_open_lines(len(trace) - 1, None)

    def lane_of(self, event: Event) -> int | None:
        return self._places.get(("task", event.lane, event.task))

    def _share_out_lanes(self, parties: set[int]) -> None:
        """Tasks of one name share a lane unless they overlap, and so do clients.

        Where one of them is party to a deadlock, each keeps the label that the error gives it.
        """
        labels = distinct_labels(self._trace)
        kept_apart = {(e.node, e.task) for e in self._trace if e.lane in parties}
        spans: dict[Hashable, tuple[Lane, int, int]] = {}
        for index, event in enumerate(self._trace):
            wanted: dict[Hashable, Lane] = {}
            if event.lane:
                is_apart = (event.node, event.task) in kept_apart
                label = labels[event.lane, event.task] if is_apart else f"{event.node}/{event.task}"
                wanted["task", event.lane, event.task] = Lane(
                    kind="task", label=label, node=event.node
                )
            if event.point.kind == "call" or ("client", event.lane) in spans:
                wanted["client", event.lane] = Lane(kind="client", label="client", node="")
            if store := event.point.store:
                wanted["store", store] = Lane(
                    kind="store", label=store, node=store * (store in self._nodes)
                )
            for key, lane in wanted.items():
                spans[key] = (lane, spans[key][1] if key in spans else index, index)
        latest = {e.lane: e for e in self._trace if not is_log(e) and e.kind != "landing"}
        slots: dict[str, dict[int, int]] = {}
        deaths = [(i, event.node) for i, event in enumerate(self._trace) if event.fate == "killed"]
        for key, (lane, first, last) in spans.items():
            final = self._trace[last]
            if is_log(final) or final.kind == "landing":
                final = latest.get(final.lane, final)
            if final.kind in ("wait", "held"):
                later = (i for i, node in deaths if i > last and node == final.node)
                last = next(later, len(self._trace))
            taken = slots.setdefault(lane["label"], {})
            place = next((each for each, until in taken.items() if until < first), None)
            if place is None:
                place = len(self.lanes)
                lane["label"] += f" #{len(taken) + 1}" * bool(taken)
                self.lanes.append(lane)
            self._places[key], taken[place] = place, last

    def _add(self, style: Style, ends: tuple[int, int], start: int, end: int) -> None:
        self.lines.append(Line(style=style, source=ends[0], target=ends[1], start=start, end=end))

    def _ends(self, event: Event) -> tuple[int, int]:
        task = self._places["task", event.lane, event.task]
        point, is_client = event.point, event.point.kind == "call"
        other = self._places.get(("client", event.lane) if is_client else ("store", point.store))
        if other is None or event.kind == "wait":
            return task, task
        return (other, task) if _is_reply(event) != is_client else (task, other)

    def _draw(self, index: int, event: Event) -> None:
        if event.fate == "killed":
            self._end_open_lines(index, event.node)
        if event.kind == "action" or is_log(event):
            return
        ends, task = self._ends(event), self._places["task", event.lane, event.task]
        if event.lane in self._waits and event.kind != "landing":
            self._add("waits", (task, task), self._waits.pop(event.lane), index)
        is_reply, request = _is_reply(event), (event.lane, event.point.request)
        if event.kind == "wait":
            self._waits[event.lane] = index
        elif event.kind == "held" or event.fate == "delayed":
            # A store answers as the request arrives. A node does so in its own time.
            from_store = is_reply and event.point.store not in {"", *self._nodes}
            start = self._effects.get(request, index) if from_store else index
            self._under_way.setdefault(_journey(event), start)
        elif event.point.phase == "rest" and _journey(event) not in self._under_way:
            return
        elif event.kind == "resumed":
            self._effects[request] = index
        elif event.kind in ("point", "landing"):
            sent = self._under_way.pop(_journey(event), None)
            failed = event.fate == "failed"
            if sent is not None:
                self._add("held", ends, sent, index)
            elif ends[0] != ends[1]:
                self._add(
                    "failed" if failed else "reply" if is_reply else "request", ends, index, index
                )
                if is_reply and request in self._effects:
                    self.lines[-1]["answers"] = self._effects[request]
            if event.fate == "unanswered":
                self._add("failed", (ends[1], ends[0]), index, index)
            if not is_reply:
                self._effects[request] = index

    def _end_open_lines(self, index: int, node: str | None) -> None:
        """At the end of the trace, or where a node dies."""
        for lane, start in list(self._waits.items()):
            if node in (None, self._trace[start].node):
                task = self._ends(self._trace[self._waits.pop(lane)])
                self._add("waits", task, start, index)
        lands = {_journey(each) for each in self._trace[index + 1 :] if each.kind == "landing"}
        for key, start in list(self._under_way.items()):
            event = self._trace[start]
            if node in (None, event.node) and key not in lands:
                place = self._places["task", event.lane, event.task]
                self._add("held", (place, place), self._under_way.pop(key), index)
