"""Watches the final replay, and notes the state of the world after each of its steps."""

import contextlib
import itertools
import sys
import zlib
from collections.abc import Iterator
from typing import NotRequired, TypedDict

from holdback.core.clock import SECOND
from holdback.core.patterns import exact_name
from holdback.core.store import Store, Table, hook
from holdback.core.trace import Event
from holdback.engine.run import Run
from holdback.errors import UsageError
from holdback.report.lanes import is_log
from holdback.report.tracebacks import raised_at

_LONGEST_VALUE = 200
_MOST_ROWS, _MOST_TASKS, _MOST_CHOICES = 1000, 200, 8
Rows = list[list[str]]


class Splice(TypedDict):
    """From row ``at`` on, ``drop`` rows give way to ``rows``."""

    columns: list[str]
    at: int
    drop: int
    rows: Rows


class Moment(TypedDict):
    # What else was ready or held when the step was taken.
    others: NotRequired[list[str]]
    # After the step, and only where that differs from before it. None is a table that is gone.
    checks: NotRequired[dict[str, str]]
    tables: NotRequired[dict[str, Splice | None]]
    # On the last step: when the run ended, and the time that a broken @eventually was given.
    until: NotRequired[float]
    within: NotRequired[float]


def as_text(value: object) -> str:
    """Cut with a mark if it is long. The checksum shows a change in the part that is cut."""
    if isinstance(value, bytes | memoryview):
        data = bytes(value)
        value = data.decode(errors="replace")
        if "\ufffd" in value or "\0" in value:
            return f"({len(data):,} bytes #{zlib.crc32(data):08x})"
    text = "NULL" if value is None else str(value)
    if len(text) <= _LONGEST_VALUE:
        return text
    checksum = zlib.crc32(text.encode(errors="replace"))
    return f"{text[:_LONGEST_VALUE]}… (cut from {len(text):,} characters #{checksum:08x})"


def _splice(old: Table | None, new: Table) -> Splice:
    before, (columns, after) = old[1] if old else [], new

    def common(a: list[list[object]], b: list[list[object]]) -> int:
        pairs = zip(a, b, strict=False)
        return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))

    head = common(before, after)
    tail = common(before[head:][::-1], after[head:][::-1])
    rows = [[as_text(cell) for cell in row] for row in after[head : len(after) - tail]]
    return {"columns": columns, "at": head, "drop": len(before) - tail - head, "rows": rows}


class Capture:
    def __init__(self) -> None:
        # By the step's place in the trace.
        self.moments: dict[int, Moment] = {}
        self._stores: dict[str, Table] = {}
        self._tables: dict[str, Table] = {}
        self._checks: dict[str, str] = {}

    @contextlib.contextmanager
    def watch(self, run: Run) -> Iterator[None]:
        def before(event: Event) -> None:
            if is_log(event):  # it may come in the middle of a step
                return
            if event.kind == "raise" and (error := sys.exception()):
                # The stack has unwound by now, so only the traceback knows the line.
                event.source = raised_at(error) or event.source
            self._after_last_step(run)
            if others := _others(run):
                self.moments[len(run.scheduler.trace)] = {"others": others}

        self.moments, self._stores, self._tables, self._checks = {}, {}, {}, {}  # it may be a retry
        run.checks |= {each.function.__name__: "not yet" for each in run.definition.invariants}
        run.checks |= {check.__name__: "for the end" for check, _ in run.definition.eventual}
        run.scheduler.observer = before
        try:
            yield
        finally:
            run.scheduler.observer = None
            self._after_last_step(run, is_final=True)

    def _after_last_step(self, run: Run, is_final: bool = False) -> None:
        trace = run.scheduler.trace
        index = next((i for i in reversed(range(len(trace))) if not is_log(trace[i])), None)
        if index is None:
            return
        moment, last = self.moments.setdefault(index, {}), trace[index].point
        if is_final:
            moment["until"] = (run.clock.elapsed - trace[0].time) / SECOND
            for check, within in run.definition.eventual:
                if run.checks[check.__name__] == "broken":
                    moment["within"] = within
        if run.checks != self._checks:
            moment["checks"] = self._checks = dict(run.checks)
        only_read = (
            trace[index].kind == "point" and "late_effect" in last.faults and not last.writes
        )
        if is_final or not only_read:
            self._stores = {}
            for store in run.scheduler.stores[:]:
                self._stores |= _snapshot(store)
        tables = {name: _marked(table) for name, table in self._stores.items()}
        tables["waiting tasks"] = (["task", "waits for"], _waiting(run))
        changes: dict[str, Splice | None] = dict.fromkeys(sorted(self._tables.keys() - tables))
        for name, table in tables.items():
            if table != self._tables.get(name):
                changes[name] = _splice(self._tables.get(name), table)
        if changes:
            moment["tables"] = changes
        self._tables = tables


def _snapshot(store: object) -> dict[str, Table]:
    tables = hook(store, Store.snapshot)()
    try:
        return {
            name: ([*columns], [[*row] for row in rows]) for name, (columns, rows) in tables.items()
        }
    except (AttributeError, TypeError, ValueError):
        raise UsageError(
            f"{type(store).__name__}.snapshot() must return tables by name, as in "
            f'{{"jobs": (["id", "state"], [[1, "done"]])}}; not {as_text(tables)}.'
        ) from None


def _marked(table: Table) -> Table:
    columns, rows = table
    if len(rows) < _MOST_ROWS:
        return table
    return columns, [*rows[:_MOST_ROWS], [f"… (cut at {_MOST_ROWS:,} rows)"]]


def _waiting(run: Run) -> list[list[object]]:
    tasks = (task for each in run.scheduler.processes if each.alive for task in each.tasks)
    return [
        [task.label, task.waiting.what if task.waiting else f"HELD at {task.held_at.text}"]  # type: ignore[union-attr]
        for task in itertools.islice(tasks, _MOST_TASKS)
        if task.waiting or task.held_at
    ]


def _others(run: Run) -> list[str]:
    ready = (f"{task.label} (ready)" for task in run.scheduler.ready if task.process.alive)
    held = (
        f"{exact_name(placed.event)} (held)"
        for placed in run.traps.open
        if placed.event and placed.is_pending
    )
    return list(itertools.islice(itertools.chain(held, ready), _MOST_CHOICES))
