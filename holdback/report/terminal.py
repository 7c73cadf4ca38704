"""The report of a failure as text."""

import itertools
import os

from holdback.core.clock import SECOND
from holdback.core.trace import Event
from holdback.engine.outcome import Outcome
from holdback.errors import HoldbackError
from holdback.report import rows
from holdback.report.example import Snippet

_MOST_ROWS = 40
_STEP_WIDTH, _RESULT_WIDTH = 58, 24


def headline(outcome: Outcome) -> tuple[str, str]:
    """The kind of failure or the promise's name, and what the error says."""
    error = outcome.error
    if error is None:
        return "This example passes", ""
    message = str(error)
    if isinstance(error, AssertionError) and not message.startswith("assert "):
        message = message.partition("\nassert ")[0]  # pytest's explanation is in the traceback
    if outcome.check is not None:
        kind = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
        return f"Broken promise: {outcome.check}", kind + message
    if isinstance(error, HoldbackError):
        first, _, rest = message.partition("\n")
        return f"{type(error).__name__}: {first}", rest
    last = outcome.trace[-1] if outcome.trace else None
    where = f" in {last.node}/{last.task}" if last and last.what == "raises" else ""
    return f"Unexpected {type(error).__name__}{where}", message


def _cut(text: str, width: int) -> str:
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return text if len(text) <= width else text[: width - 3] + "..."


def _cells(event: Event, began: int) -> tuple[str, ...]:
    time = f"{(event.time - began) / SECOND:.6g}s"
    if event.kind == "action":
        return (time, f"{rows.step_text(event)} {event.result}".strip())
    source = event.source
    place = f"{os.path.basename(source.file)}:{source.line}" if source else ""
    result = "HELD" if event.kind == "held" else event.result
    step = _cut(rows.step_text(event), _STEP_WIDTH)
    return (time, f"{event.node}/{event.task}", step, _cut(result, _RESULT_WIDTH), place)


def _shown(outcome: Outcome) -> list[Event]:
    trace, scores = rows.until_failure(outcome), rows.relevance(outcome)
    least = 1 if sum(score >= 1 for score in scores) <= _MOST_ROWS else 2
    shown = [event for event, score in zip(trace, scores, strict=True) if score >= least]
    # Of a task's repeated operation, the first and the last tell the story.
    folded: list[Event] = []
    for _, group in itertools.groupby(
        shown, lambda e: (e.kind, e.lane, e.what, e.result) if e.lane else id(e)
    ):
        same = list(group)
        folded += same if len(same) < 3 else [same[0], same[-1]]
    if len(folded) <= _MOST_ROWS:
        return folded
    essential = [e for e in folded[: -_MOST_ROWS // 2] if e.kind in ("action", "held", "note")]
    return essential[-_MOST_ROWS:] + folded[-_MOST_ROWS // 2 :]


def table(outcome: Outcome) -> list[str]:
    shown = _shown(outcome)
    body = [_cells(event, outcome.trace[0].time) for event in shown]
    header = ("time", "task", "step", "result", "source")
    widths = [max(len(row[i]) for row in [header, *body] if len(row) == 5) for i in range(5)]
    widths[0] = max(len(row[0]) for row in [header, *body])
    lines, previous = [], ""
    for row in [header, *body]:
        time, previous = ("" if row[0] == previous else row[0]).rjust(widths[0]), row[0]
        cells = [cell.ljust(width) for cell, width in zip(row[1:], widths[1:], strict=False)]
        lines.append(f"{time}  {'  ' * (len(row) == 5)}{'  '.join(cells)}".rstrip())
    hidden = len(rows.until_failure(outcome)) - len(shown)
    return lines + [f"{'':{widths[0]}}  ({hidden:,} other steps are not shown)"] * bool(hidden)


def render(outcome: Outcome, snippet: Snippet | None, footer: list[str]) -> str:
    title, message = headline(outcome)
    lines = [title, *(f"  {line}" for line in message.splitlines()[:40]), "", *table(outcome)]
    lines += [f"note: {note}" for note in outcome.notes[:20]]
    if snippet is not None:
        lines += ["", "To keep this order as a test, put this above the machine's class:", ""]
        lines += [*snippet.import_lines(), "", snippet.code, *snippet.notes]
    return "\n".join(lines + [""] * bool(footer) + footer)
