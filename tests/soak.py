"""Long searches: every broken variant must be caught, and every correct design must pass."""

import argparse
import multiprocessing
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor

import conftest  # noqa: F401  (dummy credentials)
from holdback import search
from machines.catalogue import VARIANTS
from machines.celld import Celld
from machines.lease_stages import STAGES
from machines.leases import Leases

MOST_RUNS, MOST_STEPS = 5000, 10
# Each is split over this many seeds, so that every core has work.
PARTS = 4
CORRECT = {Celld: 20_000, Leases: 5_000}


def catch(variant, seed):
    result = search(variant, runs=MOST_RUNS, seed=seed)
    if result.failure is None:
        return None
    promise = result.failure.promise or type(result.failure.error).__name__
    return promise, result.runs, len(result.failure.steps)


def variants_table(pool, variants, seeds):
    jobs = {each: [pool.submit(catch, each, seed) for seed in range(seeds)] for each in variants}
    print(f"| Variant | Promise broken | Median runs to find ({seeds} seeds) | Steps |")
    print("|---|---|---|---|")
    problems, seen = [], set()
    for variant, futures in jobs.items():
        found = [future.result() for future in futures]
        if None in found:
            problems.append(f"{variant.__name__} was missed in {MOST_RUNS} runs")
            continue
        promises, runs, steps = zip(*found, strict=True)
        seen |= set(promises)
        if max(steps) > MOST_STEPS:
            problems.append(f"{variant.__name__} shrank only to {max(steps)} steps")
        span = "-".join(map(str, sorted({min(steps), max(steps)})))
        broken = ", ".join(sorted(set(promises)))
        print(
            f"| {variant.__name__} | {broken} | {statistics.median(runs):g} | {span} |", flush=True
        )
    promised = {promise for variant in variants for promise in variant.promises()}
    return problems + [f"no variant broke {promise}" for promise in sorted(promised - seen)]


def withstand(machine, runs, seed):
    result = search(machine, runs=runs, seed=seed)
    return str(result.coverage), result.failure and result.failure.report


def correct_designs(pool, designs):
    problems = []
    for machine, runs in designs.items():
        parts = [pool.submit(withstand, machine, runs // PARTS, seed) for seed in range(PARTS)]
        for seed, part in enumerate(parts):
            coverage, report = part.result()
            print(f"{machine.__name__}, seed {seed}: {coverage}", flush=True)
            problems += [report] if report else []
    return problems


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["variants", "correct"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    problems = []
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn")) as pool:
        if args.only != "correct":
            problems += variants_table(pool, [*VARIANTS, *STAGES], args.seeds)
        if args.only != "variants":
            problems += correct_designs(pool, CORRECT)
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
