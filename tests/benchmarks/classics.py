"""Classic bugs on plain memory, beside frontrun."""

import json
import math
import statistics
import subprocess
import sys
import tempfile
import time

from tests.benchmarks import peers
from tests.benchmarks.measuring import print_table, sized
from tests.classics import held_out, machine_of, programs_in, tuning

MOST_RUNS, SEEDS, PEER_SEEDS, PATIENCE = 1000, sized(10, 3), sized(3, 1), 20
PROGRAMS = {cls.__name__: cls for cls in programs_in(tuning) + programs_in(held_out)}
PROGRAMS = dict(list(PROGRAMS.items())[:: sized(1, 8)])


def by_holdback(cls):
    """For each seed: the runs, or infinity, the CPU seconds with shrinking, and the steps."""
    from holdback import search

    search(machine_of(tuning.LostWakeUp, is_repaired=True), runs=1, seed=0)
    found = []
    for seed in range(SEEDS):
        began = time.process_time()
        result = search(machine_of(cls), runs=MOST_RUNS, seed=seed)
        steps = len(result.failure.steps) if result.failure else math.inf
        found.append(
            (result.runs if result.failure else math.inf, time.process_time() - began, steps)
        )
    assert search(machine_of(cls, is_repaired=True), runs=200, seed=0).failure is None
    return found


def by_frontrun(cls, strategy):
    """The median CPU seconds to a failure, without its replays; infinity for a miss."""
    import frontrun

    def holds(program):
        try:
            program.check()
        except AssertionError:
            return False
        return True

    workers = [lambda program, n=n: program.threads()[n]() for n in range(len(cls().threads()))]
    taken = []
    for seed in range(PEER_SEEDS if strategy == "random" else 1):
        limits = {"seed": seed, "max_attempts": MOST_RUNS} if strategy == "random" else {}
        began = time.process_time()
        try:
            is_found = not frontrun.explore(
                cls, workers, holds, strategy=strategy, reproduce_on_failure=0,
                total_timeout=PATIENCE / 4, **limits,
            ).property_holds  # fmt: skip
        except (AssertionError, LookupError, AttributeError, RuntimeError):
            is_found = True
        taken.append(time.process_time() - began if is_found else math.inf)
    return statistics.median(taken)


def measured(tool, name):
    launcher = [peers.ENVIRONMENT / "bin/frontrun"] * (tool != "holdback")
    with tempfile.NamedTemporaryFile("r") as answer:
        command = [
            *launcher,
            peers.ENVIRONMENT / "bin/python",
            "-m",
            __name__,
            tool,
            name,
            answer.name,
        ]
        patience = ["timeout", str(PATIENCE * (1 if launcher else 10))]
        done = subprocess.run([*patience, *command], capture_output=True, check=False)
        return math.inf if launcher and done.returncode else json.load(answer)


def classics():
    peers.install()
    ratios = []

    def row(name, cls):
        runs, seconds, steps = zip(*measured("holdback", name), strict=True)
        theirs = [measured(strategy, name) for strategy in ("dpor", "random")]
        if min(theirs) < math.inf:
            ratios.append(statistics.median(seconds) / min(theirs))
        return [
            name + " †" * (cls.__module__ == tuning.__name__),
            sum(each <= MOST_RUNS for each in runs),
            *(f"{statistics.median(each):g}" for each in (runs, steps)),
            f"{statistics.median(seconds):.2f}",
            *("missed" if each == math.inf else f"{each:.2f}" for each in theirs),
        ]

    header = ["Program", f"Of {SEEDS} seeds", "Runs", "Steps", "Seconds"]
    print_table(
        [*header, "frontrun, DPOR", "frontrun, random"],
        map(row, *zip(*PROGRAMS.items(), strict=True)),
    )
    print(
        f"\nOn the {len(ratios)} that frontrun finds: {statistics.median(ratios):.2f} of its time."
    )


if __name__ == "__main__":
    tool, name, path = sys.argv[1:]
    cls = PROGRAMS[name]
    with open(path, "w") as file:
        json.dump(by_holdback(cls) if tool == "holdback" else by_frontrun(cls, tool), file)
