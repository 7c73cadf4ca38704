"""A run as plain data. The terminal report and the page show it, and it is saved as JSON."""

import os
from typing import NotRequired, TypedDict, cast

from holdback.core.clock import SECOND
from holdback.core.frames import Source
from holdback.core.trace import Event
from holdback.engine.outcome import Outcome
from holdback.errors import Deadlock, HoldbackError, NeverFinishes, Spinning
from holdback.report import relevance, tracebacks
from holdback.report.capture import Moment, as_text
from holdback.report.example import Snippet, import_lines
from holdback.report.lanes import Chart, Lane, Line, is_log

FORMAT = 1
_KINDS = ("point", "held", "wait", "action")


class Row(Moment):
    kind: str
    # Simulated seconds since the first step.
    time: float
    lane: int | None
    text: str
    result: str
    # The place in short, the place in full, and the code there.
    source: tuple[str, str, str] | None
    # It has no bearing on the outcome.
    folded: bool
    # For a step of the example: which kind it is, and on which node.
    action: str
    node: str
    # For a partition: the node on its other side.
    other: NotRequired[str]
    # It is a line that the program logged or printed.
    log: NotRequired[bool]


class Document(TypedDict):
    format: int
    machine: str
    passed: bool
    title: str
    message: str
    lanes: list[Lane]
    lines: list[Line]
    steps: list[Row]
    # Who waits, for what, behind whom, and why.
    cycle: list[tuple[str, str, str, str]]
    notes: list[str]
    example: str
    origin: str
    # The error's traceback, or the stacks of the tasks that cannot go on.
    traceback: NotRequired[str]
    # For a failure that is no step's doing: what had not happened by the end.
    verdict: NotRequired[str]


def headline(outcome: Outcome) -> tuple[str, str]:
    """The kind of failure or the promise's name, and what the error says."""
    error = outcome.error
    if error is None:
        return "This example passes", ""
    message = str(error)
    if isinstance(error, AssertionError):
        # The rest is pytest's explanation, which the traceback has.
        message = message.partition("\n +  " if message.startswith("assert ") else "\nassert ")[0]
    if outcome.check is not None:
        kind = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
        return f"Broken promise: {outcome.check}", kind + message
    if isinstance(error, HoldbackError):
        first, _, rest = message.partition("\n")
        return f"{type(error).__name__}: {first.rstrip(':')}", rest
    last = next((event for event in reversed(outcome.trace) if not is_log(event)), None)
    where = f" in {last.node}/{last.task}" if last and last.kind == "raise" else ""
    return f"Unexpected {type(error).__name__}{where}", message


def _text(event: Event) -> str:
    """The event in a few words, without its task or its result."""
    if event.kind == "action" and event.detail is not None:
        arguments = ", ".join(f"{k}={v}" for k, v in event.detail["arguments"].items())
        return f"{event.what}({arguments})"
    if event.kind == "action":
        subject = f"{event.what} {event.node}".strip()
        return f"{subject}: {event.result}" if event.result else subject
    if event.kind == "wait":
        return f"waits for {event.what}"
    if (event.point.kind, event.point.phase) == ("call", "reply"):
        return "answers the client"
    parameters = (event.detail or {}).get("parameters")
    return f"{event.what}  {parameters}" if parameters else event.what


def _sources(trace: list[Event]) -> list[Source | None]:
    """A landing has the line that sent its request. Its task is elsewhere by then."""
    sent = {event.point.request: event.source for event in reversed(trace)}
    return [sent[e.point.request] if e.kind == "landing" else e.source for e in trace]


def _file_name(source: Source) -> str:
    folder, name = os.path.split(source.file)
    return f"{os.path.basename(folder)}/{name}" if name == "__init__.py" else name


def _row(
    event: Event, source: Source | None, began: int, lane: int | None, folded: bool, moment: Moment
) -> Row:
    short = source and f"{_file_name(source)}:{source.line}"
    row: Row = {
        "kind": event.kind if event.kind in _KINDS else "note",
        "time": (event.time - began) / SECOND,
        "lane": lane,
        "text": as_text(_text(event)),
        "result": {"held": "HELD", "action": ""}.get(event.kind, as_text(event.result)),
        "source": (short, str(source), source.text) if source and short else None,
        "folded": folded,
        "action": ("call" if event.detail else event.what) if event.kind == "action" else "",
        "node": event.node,
    }
    cast(Moment, row).update(moment)
    if row["action"] == "partition":
        row["other"] = event.point.subject
    if is_log(event):
        row["log"] = True
    return row


def _cut(text: str, most_lines: int) -> str:
    return "\n".join(line[:1000] for line in text.splitlines()[:most_lines])


def _traceback(outcome: Outcome, message: str) -> str:
    if outcome.error is None:
        return ""
    # A deadlock's message has the stack of each party, and its traceback only one of them.
    return message if outcome.cycle else tracebacks.text_of(outcome.error)


def _verdict(outcome: Outcome, steps: list[Row]) -> str:
    within = next((row["within"] for row in steps if "within" in row), None)
    if outcome.check and within is not None:
        return f"{outcome.check} has not come true within {within:g} s"
    if isinstance(outcome.error, Deadlock | NeverFinishes | Spinning) and not outcome.cycle:
        return str(outcome.error).partition("\n")[0].rstrip(":")
    return ""


def describe(
    machine: type, outcome: Outcome, moments: dict[int, Moment], snippet: Snippet, origin: str
) -> Document:
    trace = relevance.until_failure(outcome)
    chart, shown = Chart(trace, outcome.parties), relevance.unfolded(outcome)
    steps = [
        _row(event, source, trace[0].time, chart.lane_of(event), i not in shown, moments.get(i, {}))
        for i, (event, source) in enumerate(zip(trace, _sources(trace), strict=True))
    ]
    title, message = headline(outcome)
    return {
        "format": FORMAT,
        "machine": f"{machine.__module__}.{machine.__qualname__}",
        "passed": outcome.error is None,
        "title": title,
        "message": _cut(message, 40),
        "lanes": chart.lanes,
        "lines": chart.lines,
        "steps": steps,
        "cycle": outcome.cycle,
        "notes": [as_text(note) for note in outcome.notes[:20]] + snippet.notes,
        "example": "\n".join([*import_lines(snippet.imports), "", snippet.code]),
        "origin": origin,
        "traceback": _cut(_traceback(outcome, message), 400),
        "verdict": _verdict(outcome, steps),
    }
