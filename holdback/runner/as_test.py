"""A machine as a test: its examples, then the database's entries, then the search."""

import time
from typing import Any
from unittest import SkipTest

from hypothesis import Phase, settings

from holdback.core.steps import Step
from holdback.engine.machine import Definition
from holdback.engine.outcome import Outcome
from holdback.engine.playback import play, stale_example
from holdback.engine.session import session
from holdback.errors import StaleExample
from holdback.private import hypothesis
from holdback.report import page
from holdback.runner import options
from holdback.runner.api import new_seed, run_example, run_exhaustively, shrunk
from holdback.runner.failure import document_of, raise_failure, raise_if_misused
from holdback.search.exhaustive import MOST_ORDERS
from holdback.search.recall import Verdict
from holdback.search.searcher import Limits, Searcher
from holdback.search.stored import Stored, check

# Real seconds between two looks at what other workers have stored.
_LOOK_EVERY = 1
_MOST_WORKERS = 1000


class MachineTest:
    def __init__(self, definition: Definition, config: settings) -> None:
        is_heard = options.current.reads_output or options.current.shows_output
        self._definition, machine = definition.but(is_heard=is_heard), definition.machine
        self._config, self._asked = config, options.current
        # As in Hypothesis, a seed set there means that very search and nothing else.
        database = config.database if hypothesis.chosen_seed(machine) is None else None
        self._stored = Stored(database, machine, variant=definition.variant)
        self._unshrunk = Stored(database, machine, shrunk=False, variant=definition.variant)
        self._replayed: set[bytes] = set()
        self._set_aside = 0
        self._last_look = time.monotonic()
        self._searcher = Searcher(self._definition, self._seed(), self._asked.progress)

    def _seed(self) -> Any:
        asked, (place, workers) = self._asked, self._asked.share
        seed = asked.seed
        if seed is None:
            seed = hypothesis.chosen_seed(self._definition.machine)
        if seed is None:
            # Under Hypothesis's `ci` profile every run repeats the last. A long search must not.
            is_long = asked.runs is not None or asked.seconds is not None
            seed = 0 if self._config.derandomize and not is_long else new_seed()
        if workers == 1:
            return seed
        return seed * _MOST_WORKERS + place if isinstance(seed, int) else f"{seed}/{place}"

    def run(self) -> None:
        __tracebackhide__ = True
        definition, asked, phases = self._definition, self._asked, self._config.phases
        asked.has_begun = True
        with session(definition.machine):
            if asked.lists or asked.shows:
                self._browse()
            stale: list[str] = []
            examples = definition.examples() if Phase.explicit in phases else []
            for number, example in enumerate(examples, 1):
                origin = f"This is @example {number} of {definition.machine.__name__}."
                try:
                    run_example(definition, example, origin)
                except StaleExample:
                    if not asked.is_parametrized:
                        raise
                    stale.append(f"@example {number} does not apply with these arguments")
            if Phase.reuse in phases:
                self._replay_stored("Replayed from the example database.")
                if (unfinished := self._still_failing(self._unshrunk)) is not None:
                    outcome, steps, entry = unfinished
                    self._keep(outcome, "Replayed from the example database", steps, entry)
            replayed = f"{len(examples)} example{'s' * (len(examples) != 1)}"
            if asked.exhaust is not None:
                self._exhaust([each.steps for each in examples if not each.raises], asked.exhaust)
            elif asked.replay_only:
                asked.summary = [f"{replayed}, no search"]
            elif Phase.generate in phases:
                self._search()
                searcher = self._searcher
                asked.summary = f"{replayed}, seed {searcher.seed}, {searcher.coverage}".split("\n")
            asked.summary += stale
            if self._set_aside:
                asked.summary.append(
                    f"{self._set_aside} stored failure(s) not replayed: the strategies have "
                    "changed, and may no longer give their arguments. See --holdback-list."
                )

    def _still_failing(self, stored: Stored) -> tuple[Outcome, list[Step], bytes] | None:
        """Runs the entries not seen before, and drops those that no longer fail or apply."""
        __tracebackhide__ = True
        for entry, steps in stored.entries():
            if entry not in self._replayed:
                self._replayed.add(entry)
                checked = check(self._definition, entry, steps)
                if checked.verdict is Verdict.NOT_FOUND:
                    self._set_aside += 1
                    continue
                if checked.verdict is Verdict.ALLOWED:
                    outcome = play(self._definition, checked.script, thorough=True)
                    raise_if_misused(outcome)
                    is_allowed = outcome.faults.keys() <= self._definition.allowed_faults
                    if outcome.error is not None and is_allowed:
                        return outcome, checked.steps, entry
                stored.delete(entry)
        return None

    def _replay_stored(self, origin: str) -> None:
        __tracebackhide__ = True
        if (found := self._still_failing(self._stored)) is not None:
            raise_failure(self._definition, *found[:2], origin)

    def _look_at_other_workers(self) -> None:
        __tracebackhide__ = True
        if time.monotonic() > self._last_look + _LOOK_EVERY and Phase.reuse in self._config.phases:
            self._replay_stored("Found by another worker, and replayed from the example database.")
            self._last_look = time.monotonic()

    def _search(self) -> None:
        __tracebackhide__ = True
        asked, (place, workers) = self._asked, self._asked.share
        runs = asked.runs or (None if asked.seconds else self._config.max_examples)
        share = runs and len(range(place, runs, workers))
        limits = Limits(share, asked.seconds, self._config.stateful_step_count)
        failing = self._searcher.find(limits, self._look_at_other_workers)
        asked.statistics = self._searcher.coverage.statistics()
        if failing is not None:
            self._keep(failing, self._searcher.origin, failing.example())

    def _keep(self, failing: Outcome, found: str, steps: list[Step], entry: bytes = b"") -> None:
        """``entry`` is the unshrunk one that it was replayed from, if there is one."""
        __tracebackhide__ = True
        raise_if_misused(failing)
        # Stored before shrinking too, so that Ctrl-C loses nothing.
        entry, origin = entry or self._unshrunk.save(failing.script()), f"{found}."
        if Phase.shrink in self._config.phases:
            failing, steps, origin = shrunk(self._searcher, failing, found)
        self._stored.save(failing.script())
        self._unshrunk.delete(entry)
        raise_failure(self._definition, failing, steps, origin)

    def _exhaust(self, examples: list[list[Step]], departures: int) -> None:
        __tracebackhide__ = True
        asked = self._asked
        if not examples:
            raise SkipTest("--holdback-exhaust needs an @example that is expected to pass")
        limits = Limits(asked.runs or (None if asked.seconds else MOST_ORDERS), asked.seconds)
        for number, steps in enumerate(examples, 1):
            done, verdict = run_exhaustively(
                self._definition, steps, departures, limits, asked.progress
            )
            if done.failing is not None:
                self._keep(done.failing, verdict, done.failing.example())
            asked.summary.append(f"example {number}: {verdict}")

    def _browse(self) -> None:
        """Lists the examples and entries, or writes their pages. Nothing stored is changed."""
        definition, asked = self._definition, self._asked
        entries = self._stored.entries() + self._unshrunk.entries()
        named = {f"example-{n}": each.steps for n, each in enumerate(definition.examples(), 1)}
        named |= {f"stored-{n}": steps for n, (_, steps) in enumerate(entries, 1)}
        for name, steps in named.items():
            if asked.lists:
                asked.summary += [f"{name}:", *(f"    {step!r}," for step in steps)]
            if asked.shows in (name, "all"):
                outcome = play(definition, steps)
                if outcome.stale and outcome.error is None:
                    asked.summary += f"{name}: {stale_example(outcome)}".split("\n")
                    continue
                document = document_of(definition, outcome, steps, f"This is {name}.")
                asked.pages.append(page.save(document, asked.folder.absolute()).as_uri())
                asked.summary.append(f"{name}: {document['title']}: {asked.pages[-1]}")
        if not asked.summary:
            asked.summary = [f"has {', '.join(named) or 'no examples and no stored entries'}"]
        raise SkipTest("only listed or shown")
