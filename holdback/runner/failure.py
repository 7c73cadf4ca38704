"""A failure as users get it: replayed once more, with its report, its trace and its page."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

from holdback.core import frames
from holdback.core.steps import Step
from holdback.core.trace import Event
from holdback.engine.machine import Definition
from holdback.engine.outcome import Outcome
from holdback.engine.playback import play
from holdback.errors import UsageError
from holdback.report import page, patch, terminal
from holdback.report.capture import Capture, Moment
from holdback.report.document import Document, describe
from holdback.report.example import snippet_of
from holdback.runner import options
from holdback.search import determinism
from holdback.search.searcher import for_replaying, is_worth_replaying


@dataclass
class Failure:
    error: BaseException
    #: The shrunk steps. ``Machine.replay(steps)`` raises the error again.
    steps: list[Step]
    #: The invariant or eventual check that failed; None for any other kind of failure.
    promise: str | None
    report: str = field(repr=False)
    trace: list[Event] = field(repr=False)
    document: Document = field(repr=False)

    def save_page(self, folder: str | Path = options.FOLDER) -> Path:
        """Writes the step-through page and its JSON trace, and returns the page's path."""
        return page.save(self.document, Path(folder).absolute())


def _watched(
    definition: Definition, first: Outcome, steps: list[Step], origin: str
) -> tuple[Outcome, Document]:
    """Replays a run as it will be shown: from its printed steps, with no short cuts."""
    __tracebackhide__ = True
    capture, outcome = Capture(), first
    if is_worth_replaying(first):
        shown = for_replaying(definition, first).but(is_heard=options.current.reads_output)
        outcome = play(shown, steps, watch=capture.watch, detailed=True)
        raise_if_misused(outcome)
        determinism.compare(definition, first, outcome)
    snippet = snippet_of(steps, definition.machine.__module__)
    told, moments = _with_logs(outcome, capture.moments)
    return outcome, describe(definition.machine, told, moments, snippet, origin)


def _with_logs(outcome: Outcome, moments: dict[int, Moment]) -> tuple[Outcome, dict[int, Moment]]:
    """What follows an exception, its clean-up has logged."""
    trace = outcome.trace
    end = len(trace) - (bool(trace) and trace[-1].kind == "raise")
    logs = [(place, 0, event) for place, event in outcome.logs if place <= end and event.what]
    merged = sorted([*logs, *((i, 1, each) for i, each in enumerate(trace))], key=lambda e: e[:2])
    places = {place: now for now, (place, is_step, _) in enumerate(merged) if is_step}
    moved = {places[place]: moment for place, moment in moments.items() if place in places}
    return replace(outcome, trace=[event for *_, event in merged]), moved


def document_of(definition: Definition, run: Outcome, steps: list[Step], origin: str) -> Document:
    return _watched(definition, run, steps, origin)[1]


def explain(
    definition: Definition, failing: Outcome, steps: list[Step], origin: str, is_new: bool = True
) -> Failure:
    __tracebackhide__ = True
    outcome, document = _watched(definition, failing, steps, origin)
    assert outcome.error is not None
    if library := _racing_library(outcome):
        document["notes"].append(
            f"This order holds a thread within {library}. To leave that library's own races out, "
            f'set trusted = (*Simulation.trusted, "{library}").'
        )
    report = terminal.render(document, is_new, definition.is_plain)
    return Failure(outcome.error, steps, outcome.check, report, outcome.trace, document)


def _racing_library(outcome: Outcome) -> str | None:
    events = (each.event for each in outcome.fired if each.event)
    sources = (each.source for each in events if each.point.kind == "memory" and each.source)
    paths = (each.path for each in sources if frames.is_installed(each.file))
    return next((Path(path).parts[0].removesuffix(".py") for path in paths), None)


def raise_if_misused(outcome: Outcome) -> None:
    __tracebackhide__ = True
    if isinstance(outcome.error, UsageError):
        raise outcome.error


def raise_failure(
    definition: Definition, failing: Outcome, steps: list[Step], origin: str, is_new: bool = True
) -> NoReturn:
    __tracebackhide__ = True
    failure, asked = explain(definition, failing, steps, origin, is_new), options.current
    try:
        where = f"Step through it: {failure.save_page(asked.folder).as_uri()}"
    except OSError as error:
        where = f"No page was written to {asked.folder}: {error.strerror}. See --holdback-dir."
    machine = definition.machine
    addition = patch.addition(machine, snippet_of(steps, machine.__module__)) if is_new else None
    replayable = (definition, steps) if is_worth_replaying(failing) else None
    asked.failed = options.Failed(f"{failure.report}\n{where}", addition, replayable)
    failure.error.add_note(f"\n{asked.failed.report}")
    raise failure.error
