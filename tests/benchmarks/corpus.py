"""Every machine with a known fault: how soon the search finds it, and how small it gets."""

import importlib
import math
import pkgutil
import statistics
import time
from typing import NamedTuple

from holdback.engine.machine import Definition
from holdback.engine.session import session
from holdback.search.searcher import Limits, Searcher
from machines.catalogue import VARIANTS, Reuse
from machines.lease_stages import STAGES
from tests import shapes
from tests.benchmarks import baseline
from tests.benchmarks.measuring import print_table
from tests.field.cases import CASES
from tests.searches import fresh_processes

MOST_RUNS, SEEDS = 1000, 10
# Its runs are slow and it misses often. A miss counts as this many runs, which favours it.
BASELINE_RUNS, BASELINE_SEEDS = 300, 3


class Bug(NamedTuple):
    name: str
    module: str
    machine: str

    def __str__(self):
        return self.name

    def load(self):
        return getattr(importlib.import_module(self.module), self.machine)


def bugs():
    names = [module.name for module in pkgutil.iter_modules(shapes.__path__)]
    field = [case for case in CASES if case.verdict and not case.is_replayed]
    for case in field:
        case.install()
    return [
        *(Bug(each.__name__, each.__module__, each.__name__) for each in [*VARIANTS, *STAGES]),
        *(Bug(name, f"tests.shapes.{name}", "Broken") for name in names),
        *field,
    ]


def hunt(machine, seed):
    """Runs to find (infinite for a miss), CPU seconds to find and to shrink, and final steps."""
    searcher, began = Searcher(Definition(machine), seed), time.process_time()
    with session(machine):
        failing = searcher.find(
            Limits(MOST_RUNS, None, machine.TestCase.settings.stateful_step_count)
        )
        found = time.process_time()
        if failing is None:
            return math.inf, math.inf, None, None
        steps = searcher.shrink(failing).example()
    return searcher.coverage.runs, found - began, time.process_time() - found, steps


def measure(bug):
    machine = bug.load()
    plain = [baseline.runs_to_find(machine, BASELINE_RUNS, seed) for seed in range(BASELINE_SEEDS)]
    ours = [hunt(machine, seed) for seed in range(SEEDS)]
    return [(*each[:3], each[3] and len(each[3])) for each in ours], plain


def _runs(count, most=MOST_RUNS):
    return f"over {most:,}" if count == math.inf else f"{count:g}"


def corpus():
    ratios = []

    def row(bug, measured):
        runs, finding, shrinking, steps = zip(*measured[0], strict=True)
        plain = statistics.median(each or math.inf for each in measured[1])
        if plain > 20:
            ratios.append(statistics.median(runs) / min(plain, BASELINE_RUNS))
        return [
            *(bug, *(sum(each <= most for each in runs) for most in (100, MOST_RUNS))),
            *(
                _runs(statistics.median(runs)),
                _runs(plain, BASELINE_RUNS),
                f"{statistics.median(finding):.2f}",
            ),
            f"{statistics.median([each for each in shrinking if each is not None] or [0]):.2f}",
            f"{statistics.median([each for each in steps if each is not None] or [0]):g}",
        ]

    header = ["Bug", f"Of {SEEDS} seeds, in 100 runs", "In 1,000", "Runs", "Default generator's"]
    with fresh_processes() as pool:
        listed = bugs()
        rows = map(row, listed, pool.map(measure, listed))
        print_table([*header, "Find, s", "Shrink, s", "Steps"], rows)
    print(
        f"\nOn the {len(ratios)} bugs that take the default generator over 20 runs, ours takes "
        f"{statistics.median(ratios):.2f} as many, in the median."
    )


def race():
    hunt(Reuse, 0)
    hunts = [hunt(Reuse, seed) for seed in range(100)]
    kinds = [[type(step).__name__ for step in steps or ()] for *_, steps in hunts]
    minimal = sum(sorted(each) == ["call"] * 3 + ["hold", "release"] for each in kinds)
    seconds = statistics.median(find + (shrink or 0) for _, find, shrink, _ in hunts)
    print_table(
        ["The alarm race, default faults, 100 seeds", ""],
        [
            *((f"Found within {n} runs", sum(each[0] <= n for each in hunts)) for n in (100, 200)),
            ("Median runs", f"{statistics.median(each[0] for each in hunts):g}"),
            ("Shrunk to three calls, a hold and its release", minimal),
            ("Median seconds to find and shrink", f"{seconds:.2f}"),
        ],
    )
