"""Searches in other processes, for the field cases, the soak and the benchmarks."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

from holdback import search


class Verdict(NamedTuple):
    # The promise that broke or the exception that was raised; None for a pass.
    verdict: str | None
    runs: int
    steps: int
    report: str


def fresh_processes(workers=None):
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), max_tasks_per_child=1)


def verdict_of(machine, runs, seed):
    result = search(machine, runs=runs, seed=seed)
    failure = result.failure
    if failure is None:
        return Verdict(None, result.runs, 0, str(result.coverage))
    verdict = failure.promise or type(failure.error).__name__
    return Verdict(verdict, result.runs, len(failure.steps), failure.report)


def replayed(machine):
    try:
        machine.replay(machine.steps)
    except AssertionError as error:
        report = error.__notes__[-1].strip()
        return Verdict(report.splitlines()[0].split()[-1], 1, len(machine.steps), report)
    return Verdict(None, 1, 0, "")


def judge(case, runs, seeds):
    machine = case.load()
    if case.is_replayed:
        return [replayed(machine)]
    return [verdict_of(machine, runs, seed) for seed in seeds]
