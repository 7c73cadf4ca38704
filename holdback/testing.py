"""The three ways to run a machine: ``search``, ``replay`` and as a test."""

from __future__ import annotations

import random
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from hypothesis import Phase, settings

from holdback import options
from holdback.core.steps import Step
from holdback.core.trace import Event
from holdback.engine import determinism
from holdback.engine.coverage import Coverage
from holdback.engine.database import Stored, encode
from holdback.engine.machine import Definition, Example, Simulation, checked_steps
from holdback.engine.outcome import Outcome
from holdback.engine.playback import play, stale_example
from holdback.engine.searcher import Limits, Searcher, is_worth_replaying
from holdback.engine.session import session
from holdback.errors import UsageError
from holdback.private import hypothesis
from holdback.report import terminal
from holdback.report.example import snippet_of


@dataclass
class Failure:
    error: BaseException
    #: The shrunk steps. ``Machine.replay(steps)`` raises the error again.
    steps: list[Step]
    #: The invariant or eventual check that failed; None for any other kind of failure.
    promise: str | None
    report: str = field(repr=False)
    trace: list[Event] = field(repr=False)


@dataclass
class SearchResult:
    #: How many runs were made, the failing one included and shrinking not.
    runs: int
    failure: Failure | None
    coverage: Coverage = field(repr=False)


def _confirm(definition: Definition, failing: Outcome, steps: list[Step]) -> Outcome:
    """Replays a failure as it will be shown: from its printed steps, with no short cuts."""
    if not is_worth_replaying(failing):
        return failing
    again = play(definition, steps, watch=lambda _: None)
    determinism.compare(failing, again)
    return again


def _failure(
    definition: Definition, failing: Outcome, steps: list[Step], footer: list[str], is_new: bool
) -> Failure:
    outcome = _confirm(definition, failing, steps)
    assert outcome.error is not None
    snippet = snippet_of(steps, definition.machine.__module__) if is_new else None
    report = terminal.render(outcome, snippet, footer)
    return Failure(outcome.error, steps, outcome.check, report, outcome.trace)


def _raise(failure: Failure) -> NoReturn:
    __tracebackhide__ = True
    failure.error.add_note(f"\n{failure.report}")
    options.current.report = failure.report
    raise failure.error


def _raise_if_misused(outcome: Outcome) -> None:
    __tracebackhide__ = True
    if isinstance(outcome.error, UsageError):
        raise outcome.error


def _found(
    searcher: Searcher, failing: Outcome, seed: Any, shrink: bool = True
) -> tuple[Outcome, str]:
    _raise_if_misused(failing)
    origin = f"Found in run {searcher.coverage.runs:,} of seed {seed}"
    if not (shrink and is_worth_replaying(failing)):
        return failing, f"{origin}."
    return searcher.shrink(
        failing
    ), f"{origin}, shrunk from {len(failing.script())} steps, and replayed."


def search(machine: type[Simulation], runs: int = 100, seed: int | None = None) -> SearchResult:
    """Searches and shrinks, without pytest, the class's examples or a database."""
    definition = Definition(machine)
    if not isinstance(runs, int) or runs < 1:
        raise UsageError(f"runs must be 1 or more, not {runs!r}.")
    seed = _new_seed() if seed is None else seed
    searcher = Searcher(definition, seed)
    with session(machine):
        failing = searcher.find(Limits(runs, actions=machine.TestCase.settings.stateful_step_count))
        failure = None
        if failing is not None:
            failing, origin = _found(searcher, failing, seed)
            failure = _failure(definition, failing, failing.example(), [origin], is_new=True)
    return SearchResult(searcher.coverage.runs, failure, searcher.coverage)


def _new_seed() -> int:
    return random.SystemRandom().randrange(1_000_000)


def replay(machine: type[Simulation], steps: Iterable[Step]) -> Outcome:
    __tracebackhide__ = True
    definition = Definition(machine)
    with session(machine):
        return _run_example(definition, Example(checked_steps(steps), None), [])


def _run_example(definition: Definition, example: Example, footer: list[str]) -> Outcome:
    __tracebackhide__ = True
    outcome = play(definition, example.steps)
    _raise_if_misused(outcome)
    if outcome.error is None:
        if outcome.stale:
            raise stale_example(outcome)
        if example.raises:
            kinds = example.raises if isinstance(example.raises, tuple) else (example.raises,)
            raise AssertionError(
                f"Expected {' or '.join(kind.__name__ for kind in kinds)} from "
                f"@example({example.steps!r}), but it passed. "
                "If that is the fix, remove its .xfail()."
            )
    elif not (example.raises and isinstance(outcome.error, example.raises)):
        _raise(_failure(definition, outcome, example.steps, footer, is_new=False))
    return outcome


def _seed_for(machine: type, config: settings, asked: options.Options) -> Any:
    chosen = hypothesis.chosen_seed(machine) if asked.seed is None else asked.seed
    # Under Hypothesis's `ci` profile every run repeats the last, which a long search must not.
    is_long = asked.runs is not None or asked.seconds is not None
    if chosen is None:
        chosen = 0 if config.derandomize and not is_long else _new_seed()
    return chosen


def _still_failing(
    definition: Definition, stored: Stored, seen: set[bytes]
) -> tuple[Outcome, list[Step]] | None:
    """Runs the entries not seen before, and drops those that have stopped failing."""
    for entry, steps in stored.entries():
        if entry not in seen:
            seen.add(entry)
            outcome = play(definition, steps)
            _raise_if_misused(outcome)
            if outcome.error is not None and outcome.faults.keys() <= definition.allowed_faults:
                return outcome, steps
            stored.delete(entry)
    return None


def run_test(machine: type[Simulation], config: settings) -> None:
    """The class's examples, then the database's entries, then the search."""
    __tracebackhide__ = True
    definition, asked = Definition(machine), options.current
    # As in Hypothesis, a seed set there means that very search and nothing else.
    stored = Stored(config.database if hypothesis.chosen_seed(machine) is None else None, machine)
    seen: set[bytes] = set()
    with session(machine):
        examples = definition.examples() if Phase.explicit in config.phases else []
        for number, example in enumerate(examples, 1):
            _run_example(definition, example, [f"This is @example {number} of {machine.__name__}."])
        if Phase.reuse in config.phases and (old := _still_failing(definition, stored, seen)):
            _raise(_failure(definition, *old, ["Replayed from the example database."], is_new=True))
        replayed = f"{len(examples)} example{'s' * (len(examples) != 1)}"
        if asked.replay_only or Phase.generate not in config.phases:
            asked.summary = [f"{replayed}, no search"] * asked.replay_only
            return
        seed = _seed_for(machine, config, asked)
        searcher = Searcher(definition, seed, asked.progress)
        runs = asked.runs or (None if asked.seconds else config.max_examples)
        failing = searcher.find(Limits(runs, asked.seconds, config.stateful_step_count))
        if failing is None:
            asked.summary = f"{replayed}, seed {seed}, {searcher.coverage}".splitlines()
            return
        _raise_if_misused(failing)
        # Stored before shrinking too, so that Ctrl-C loses nothing.
        unshrunk = failing.example()
        stored.save(unshrunk)
        failing, origin = _found(searcher, failing, seed, Phase.shrink in config.phases)
        steps = failing.example()
        stored.save(steps)
        if encode(steps) != encode(unshrunk):
            stored.delete(encode(unshrunk))
        _raise(_failure(definition, failing, steps, [origin], is_new=True))
