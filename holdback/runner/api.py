"""Running a machine from Python: ``search``, ``exhaust`` and ``replay``."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from holdback.core.steps import Step
from holdback.engine.machine import Definition, Example, Machine, checked_steps
from holdback.engine.outcome import Outcome
from holdback.engine.playback import play, stale_example
from holdback.engine.session import session
from holdback.errors import UsageError
from holdback.process.memory.oracles import scopes_of_stack
from holdback.runner import options
from holdback.runner.failure import Failure, explain, raise_failure, raise_if_misused
from holdback.search.coverage import Coverage
from holdback.search.exhaustive import MOST_ORDERS, Exhaustive
from holdback.search.searcher import Limits, Searcher


@dataclass
class SearchResult:
    #: How many runs were made, the failing one included and shrinking not.
    runs: int
    failure: Failure | None
    coverage: Coverage = field(repr=False)


@dataclass
class ExhaustResult:
    #: How many orders were run, and how many were skipped as equivalent to one of those.
    orders: int
    skipped: int
    #: Whether every order was run and passed.
    complete: bool
    failure: Failure | None
    verdict: str

    def __str__(self) -> str:
        return self.verdict


def _require(name: str, value: object, least: int) -> None:
    if not isinstance(value, int) or value < least:
        raise UsageError(f"{name} must be a whole number, {least} or more; not {value!r}.")


def new_seed() -> int:
    return random.SystemRandom().randrange(1_000_000)


def shrunk(searcher: Searcher, failing: Outcome, found: str) -> tuple[Outcome, list[Step], str]:
    """The smallest failure like this one, its steps, and a line on where it came from."""
    __tracebackhide__ = True
    raise_if_misused(failing)
    best = searcher.shrink(failing)
    smaller = f", shrunk from {len(failing.script())} steps" * (best is not failing)
    return best, best.example(), f"{found}{smaller}."


def search(machine: type[Machine], runs: int = 100, seed: int | None = None) -> SearchResult:
    """Searches and shrinks, without pytest, the class's examples or a database."""
    definition = Definition(machine)
    _require("runs", runs, 1)
    searcher = Searcher(definition, new_seed() if seed is None else seed)
    options.current.has_begun = True
    with session(machine):
        failing = searcher.find(Limits(runs, actions=machine.TestCase.settings.stateful_step_count))
        failure = None
        if failing is not None:
            failure = explain(definition, *shrunk(searcher, failing, searcher.origin))
    return SearchResult(searcher.coverage.runs, failure, searcher.coverage)


def run_exhaustively(
    definition: Definition,
    steps: list[Step],
    departures: int,
    limits: Limits,
    progress: Callable[[str], None] = lambda _: None,
) -> tuple[Exhaustive, str]:
    __tracebackhide__ = True
    outcome = play(definition, steps, thorough=True)
    if outcome.stale and outcome.error is None:
        raise stale_example(outcome)
    done = Exhaustive(definition, limits, progress)
    done.run(steps, departures)
    if done.failing is not None:
        return done, f"Found in order {done.orders:,} of an exhaustive run"
    scope = f"with up to {done.finished} hold(s) or fault(s)"
    if done.finished == departures:
        verdict = f"all {done.orders:,} orders pass {scope}; {done.skipped:,} equivalent skipped"
    else:
        verdict = f"the budget ran out after {done.orders:,} orders; complete only {scope}"
    return done, "; ".join([verdict, *done.coverage.gaps()])


def exhaust(
    machine: type[Machine],
    steps: Iterable[Step],
    departures: int = 1,
    runs: int = MOST_ORDERS,
    seconds: float | None = None,
) -> ExhaustResult:
    """Runs the steps' calls under every placement of up to that many holds and faults."""
    definition = Definition(machine)
    _require("departures", departures, 0)
    _require("runs", runs, 1)
    options.current.has_begun = True
    with session(machine):
        limits, failure = Limits(runs, seconds), None
        done, verdict = run_exhaustively(definition, checked_steps(steps), departures, limits)
        if done.failing is not None:
            failure = explain(definition, *shrunk(Searcher(definition, 0), done.failing, verdict))
    return ExhaustResult(done.orders, done.skipped, done.finished == departures, failure, verdict)


def replay(machine: type[Machine], steps: Iterable[Step]) -> Outcome:
    __tracebackhide__ = True
    definition = Definition(machine).but(is_heard=True)
    options.current.has_begun = True
    with session(machine, scopes_of_stack(sys._getframe())):
        return run_example(definition, Example(checked_steps(steps), None), "")


def run_example(definition: Definition, example: Example, origin: str) -> Outcome:
    __tracebackhide__ = True
    outcome = play(definition, example.steps, thorough=True)
    raise_if_misused(outcome)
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
        raise_failure(definition, outcome, example.steps, origin, is_new=False)
    return outcome
