"""Long searches: every broken variant must be caught, and every correct design must pass."""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys

import conftest  # noqa: F401  (dummy credentials)
from holdback import exhaust
from holdback.engine.machine import Definition
from holdback.engine.playback import play
from holdback.engine.session import session
from machines.alarms import Alarms
from machines.catalogue import VARIANTS
from machines.celld import Celld
from machines.followers import Followers
from machines.lease_stages import STAGES
from machines.leases import Leases
from tests.benchmarks.measuring import print_table
from tests.searches import fresh_processes, verdict_of
from tests.test_stateful_alarms import RACE
from tests.test_stateful_leases import EXAMPLES, THREE_PARTIES

MOST_RUNS, MOST_STEPS, SEEDS = 5000, 10, 5
# Each is split over this many seeds, so that every core has work.
PARTS = 4
CORRECT = {Celld: 20_000, Followers: 10_000, Leases: 5_000}
REPEATS = 100


class AlarmsUnderHolds(Alarms):
    faults = ()


def verdicts_of(variant):
    return [verdict_of(variant, MOST_RUNS, seed) for seed in range(SEEDS)]


def variants(pool):
    broken, rows, seen = [*VARIANTS, *STAGES], [], set()
    for variant, found in zip(broken, pool.map(verdicts_of, broken), strict=True):
        promises, runs, steps, _ = zip(*found, strict=True)
        seen |= set(promises)
        if None in promises:
            yield f"{variant.__name__} was missed in {MOST_RUNS} runs"
        if max(steps) > MOST_STEPS:
            yield f"{variant.__name__} shrank only to {max(steps)} steps"
        span = "-".join(map(str, sorted({min(steps), max(steps)})))
        names = ", ".join(sorted(set(map(str, promises))))
        rows.append((variant.__name__, names, f"{statistics.median(runs):g}", span))
    print_table(["Variant", "Promise broken", f"Median runs ({SEEDS} seeds)", "Steps"], rows)
    promised = {promise for variant in broken for promise in variant.promises()}
    yield from (f"no variant broke {promise}" for promise in sorted(promised - seen))


def correct(pool):
    for machine, runs in CORRECT.items():
        parts = [pool.submit(verdict_of, machine, runs // PARTS, seed) for seed in range(PARTS)]
        for seed, part in enumerate(parts):
            if part.result().verdict:
                yield part.result().report
            else:
                print(f"{machine.__name__}, seed {seed}: {part.result().report}", flush=True)


def every_order(machine, steps, departures):
    result = exhaust(machine, steps, departures)
    return result.complete, result.failure.report if result.failure else str(result)


def exhaustive(pool):
    cases = [(AlarmsUnderHolds, RACE, 2), (Leases, THREE_PARTIES, 2), (Celld, RACE, 1)]
    for case, job in [(case, pool.submit(every_order, *case)) for case in cases]:
        is_complete, verdict = job.result()
        print(f"{case[0].__name__}: {verdict}", flush=True)
        yield from [f"{case[0].__name__} did not pass every order"] * (not is_complete)


@contextlib.contextmanager
def every_core_busy():
    spin = [
        sys.executable,
        "-c",
        "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass",
    ]
    spinners = [subprocess.Popen(spin) for _ in range(os.cpu_count())]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def repeatable(_):
    with every_core_busy():
        for stage, steps, _ in EXAMPLES:
            with session(stage):
                outcomes = [play(Definition(stage), steps) for _ in range(REPEATS)]
            traces = [[each.signature(), *(e.key() for e in each.trace)] for each in outcomes]
            same = traces.count(traces[0])
            print(f"{stage.__name__}: the same trace {same} times of {REPEATS}", flush=True)
            yield from [f"{stage.__name__} is not repeatable"] * (same < REPEATS)


SECTIONS = {each.__name__: each for each in (variants, correct, exhaustive, repeatable)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SECTIONS)
    only = parser.parse_args().only
    with fresh_processes() as pool:
        problems = [
            each for name in ([only] if only else SECTIONS) for each in SECTIONS[name](pool)
        ]
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
