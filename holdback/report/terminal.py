"""A run as text."""

from holdback.report.document import Document, Row

_MOST_ROWS = 40
_STEP_WIDTH, _RESULT_WIDTH = 58, 24


def _cut(text: str, width: int) -> str:
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return text if len(text) <= width else text[: width - 3] + "..."


def _cells(document: Document, row: Row) -> tuple[str, ...]:
    time = f"{row['time']:.6g}s"
    if row["lane"] is None:
        return (time, _cut(row["text"], 2 * _STEP_WIDTH))
    task, place = document["lanes"][row["lane"]]["label"], row["source"][0] if row["source"] else ""
    return (time, task, _cut(row["text"], _STEP_WIDTH), _cut(row["result"], _RESULT_WIDTH), place)


def _shown(steps: list[Row]) -> list[Row]:
    shown = [row for row in steps if not row["folded"]]
    if len(shown) <= _MOST_ROWS:
        return shown
    essential = [r for r in shown[: -_MOST_ROWS // 2] if r["kind"] in ("action", "held", "note")]
    return essential[-_MOST_ROWS:] + shown[-_MOST_ROWS // 2 :]


def _table(document: Document) -> list[str]:
    body = [_cells(document, row) for row in _shown(document["steps"])]
    header = ("time", "task", "step", "result", "source")
    widths = [max(len(row[i]) for row in [header, *body] if len(row) == 5) for i in range(5)]
    widths[0] = max(len(row[0]) for row in [header, *body])
    lines, previous = [], ""
    for row in [header, *body]:
        time, previous = ("" if row[0] == previous else row[0]).rjust(widths[0]), row[0]
        cells = [cell.ljust(width) for cell, width in zip(row[1:], widths[1:], strict=False)]
        lines.append(f"{time}  {'  ' * (len(row) == 5)}{'  '.join(cells)}".rstrip())
    hidden = len(document["steps"]) - len(body)
    return lines + [f"{'':{widths[0]}}  ({hidden:,} other steps are not shown)"] * bool(hidden)


def render(document: Document, with_example: bool = True, is_plain: bool = False) -> str:
    lines = [document["title"], *(f"  {line}" for line in document["message"].splitlines())]
    lines += ["", *_table(document), *(f"note: {note}" for note in document["notes"])]
    if with_example:
        place = "the test" if is_plain else "the machine's class"
        lines += ["", f"To keep this order as a test, put this above {place}:", ""]
        lines.append(document["example"])
    return "\n".join([*lines, "", document["origin"]]).rstrip()
