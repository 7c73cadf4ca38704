"""holdback, detangle, simloom and frontrun on the same programs, each in a process of its own."""

import contextlib
import functools
import json
import statistics
import subprocess
import sys
import tempfile
import time

import boto3
from moto import mock_aws

import conftest  # noqa: F401  (dummy credentials)
from tests.benchmarks import programs
from tests.benchmarks.measuring import around, print_table

RELEASES = ["detangle==0.1.0", "simloom==0.5.0", "frontrun==0.7.0"]
TOOLS = ("holdback", "detangle", "simloom", "frontrun")
RUNS, SEEDS = 100, 5
# Each is a program of an S3 client, and whether it has a race to find.
CASES = {
    "3 tasks of 300 yields: steps a second": (lambda _: programs.yields(), False),
    "Three alarm calls, no race: runs a second": (
        lambda s3: programs.three_calls(s3, False, 0),
        False,
    ),
    "Alarm race, asyncio": (lambda s3: programs.three_calls(s3, True, 0), True),
    "The same, the client waits 1 s": (lambda s3: programs.three_calls(s3, True, 1), True),
    "The same, cleanup in a thread": (
        lambda s3: programs.three_calls_with_a_thread(s3, True, 0),
        True,
    ),
}


@contextlib.contextmanager
def empty_buckets():
    """One mock and one client for all runs, which is the cheapest way to give a peer S3."""
    with mock_aws():
        from moto.s3.models import s3_backends

        s3 = boto3.client("s3")
        s3.create_bucket(Bucket=programs.BUCKET)
        keys = s3_backends["123456789012"]["aws"].buckets[programs.BUCKET].keys
        yield lambda: dict.clear(keys) or s3


def by_holdback(program, seed, _):
    from holdback import search

    machine = around(program, lambda _: boto3.client("s3"), [programs.BUCKET])
    return search(machine, runs=RUNS, seed=seed).failure is not None


def by_detangle(program, seed, s3):
    import detangle

    async def main():
        await program(s3())

    try:
        detangle.explore(main, runs=RUNS, seed=seed, database=False)
    except detangle.BugFound:
        return True
    return False


def by_simloom(program, seed, s3):
    import simloom

    async def main():
        await program(s3())

    found = simloom.explore(main, runs=RUNS, start_seed=seed * RUNS)
    if found.first_failure is not None:
        simloom.shrink(main, found.first_failure)
    return found.first_failure is not None


def by_frontrun(_, seed, s3):
    """It starts the threads itself, so it gets the threaded program's two halves."""
    import frontrun

    host = programs.ThreadedHost
    result = frontrun.explore(
        lambda: host(s3(), True), [host.client, host.clean], host.has_entry, max_executions=RUNS
    )
    return not result.property_holds


def measure(tool, case):
    program, has_race = CASES[case]
    explore, calls = globals()[f"by_{tool}"], []

    def counted(s3):
        calls.append(None)
        return program(s3)

    figures = []
    with empty_buckets() as s3:
        for seed in range(-1, SEEDS):  # the first only warms up
            calls.clear()
            began = time.process_time()
            found = explore(counted, abs(seed), s3)
            figures.append((found, time.process_time() - began, len(calls)))
    del figures[0]
    if not has_race:
        assert not any(found for found, _, _ in figures)
        rate = statistics.median(runs / seconds for _, seconds, runs in figures)
        return f"{rate * (900 if 'yields' in case else 1):,.0f}"
    taken = [seconds for found, seconds, _ in figures if found]
    return f"{len(taken)} of {SEEDS}" + (f", {statistics.median(taken):.2f} s" if taken else "")


def transactions(tool):
    """Wall time, since the server's work is part of the cost."""
    import psycopg
    from hypothesis import settings
    from hypothesis.stateful import rule

    from holdback import Simulation, search

    @settings(stateful_step_count=1)
    class Deposits(Simulation):
        faults = ()

        def __init__(self):
            super().__init__()
            connect = functools.partial(psycopg.connect, self.world.postgres(programs.ACCOUNTS).dsn)
            self.nodes = [self.world.node(name, lambda _: connect) for name in ("n1", "n2")]

        @rule()
        def both(self):
            for node in self.nodes:
                node.call(programs.deposit)

    if tool == "holdback":
        search(Deposits, runs=1, seed=0)
        began = time.monotonic()
        return f"{search(Deposits, runs=500, seed=0).runs / (time.monotonic() - began):.0f}"
    return frontrun_transactions()


def frontrun_transactions():
    import frontrun
    import psycopg

    from holdback.adapters.postgres.server import server

    dsn, runs = server().conninfo("postgres"), []
    with psycopg.connect(dsn) as db:
        db.execute(programs.ACCOUNTS)

    def reset():
        runs.append(None)
        with psycopg.connect(dsn) as db:
            db.execute("UPDATE accounts SET n = 0")
        return lambda: psycopg.connect(dsn)

    began = time.monotonic()
    while time.monotonic() < began + 10:
        frontrun.explore(reset, programs.deposit, lambda _: True, count=2, max_executions=RUNS)
    return f"{len(runs) / (time.monotonic() - began):.1f}"


def can_run(tool, case):
    if case not in CASES:
        return tool in ("holdback", "frontrun")
    return tool != "frontrun" or "thread" in case


def compare(environment):
    def figure(tool, case):
        if not can_run(tool, case):
            return "not run"
        with tempfile.NamedTemporaryFile("r") as answer:
            launcher = [environment / "bin/frontrun"] * (tool == "frontrun")
            command = [environment / "bin/python", "-m", __name__, tool, case, answer.name]
            done = subprocess.run(
                [*launcher, *command], capture_output=True, text=True, check=False
            )
            if done.returncode:
                return f"error: {done.stderr.strip().splitlines()[-1][:60]}"
            return json.load(answer)

    cases = [*CASES, "Two conflicting PostgreSQL transactions: runs a second"]
    print_table(["Program", *TOOLS], ([case, *(figure(t, case) for t in TOOLS)] for case in cases))


if __name__ == "__main__":
    tool, case, path = sys.argv[1:]
    with open(path, "w") as file:
        json.dump(measure(tool, case) if case in CASES else transactions(tool), file)
