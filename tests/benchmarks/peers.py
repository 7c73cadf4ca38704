"""holdback, detangle, simloom and frontrun on the same programs, each in a process of its own."""

import contextlib
import functools
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import boto3
from moto import mock_aws

import conftest  # noqa: F401  (dummy credentials)
from tests.benchmarks import programs
from tests.benchmarks.measuring import around, print_table, sized
from tests.helpers import ROOT

RELEASES = ["detangle==0.1.0", "simloom==0.5.0", "frontrun[sql]==0.7.0", "aiohttp"]
ENVIRONMENT = ROOT / ".peers"
PATIENCE = 120
TOOLS = ("holdback", "detangle", "simloom", "frontrun")
RUNS, SEEDS = 100, sized(5, 1)
HTTP = "aiohttp's client and server: exchanges a second"
TRANSACTIONS = "Two conflicting PostgreSQL transactions: runs a second"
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


def by_holdback(program, seed, runs, _):
    """Each of these explores, and for a failure gives a function that says if a replay fails."""
    from holdback import search

    machine = around(program, lambda _: boto3.client("s3"), [programs.BUCKET])
    failure = search(machine, runs=runs, seed=seed).failure
    return failure and (lambda: raises(machine.replay, failure.steps))


def by_detangle(program, seed, runs, s3):
    import detangle

    async def main():
        await program(s3())

    try:
        detangle.explore(main, runs=runs, seed=seed, database=False)
    except detangle.BugFound as found:
        return functools.partial(raises, detangle.replay, main, found.report.token)
    return None


def by_simloom(program, seed, runs, s3):
    import simloom

    async def main():
        await program(s3())

    failure = simloom.explore(main, runs=min(runs, RUNS), start_seed=seed * RUNS).first_failure
    if failure is None:
        return None
    with contextlib.suppress(ValueError):  # it did not fail again
        simloom.shrink(main, failure)
    return lambda: raises(lambda: simloom.run(main, seed=failure.seed))


def by_frontrun(_, seed, runs, s3):
    """It starts the threads itself, so it gets the threaded program's two halves."""
    import frontrun

    host = programs.ThreadedHost
    result = frontrun.explore(
        lambda: host(s3(), True),
        [host.client, host.clean],
        host.has_entry,
        max_executions=runs,
        clock="explored",
    )
    own_replays = iter([True] * result.reproduction_successes)
    return None if result.property_holds else lambda: next(own_replays, False)


def raises(replay, *args):
    try:
        replay(*args)
    except AssertionError:
        return True
    return False


def measure(tool, case):
    program, has_race = CASES[case]
    explore, calls = globals()[f"by_{tool}"], []

    def counted(s3):
        calls.append(None)
        return program(s3)

    rates, taken, replays = [], [], []
    with empty_buckets() as s3:
        explore(counted, 0, 2, s3)
        for seed in range(SEEDS):
            calls.clear()
            began = time.process_time()
            replay = explore(counted, seed, RUNS if has_race else sized(10, 2) * RUNS, s3)
            seconds = time.process_time() - began
            rates.append(len(calls) / seconds)
            if replay is not None:
                taken.append(seconds)
                replays += [replay() for _ in range(10)]
    if not has_race:
        assert not taken
        return f"{statistics.median(rates) * (900 if 'yields' in case else 1):,.0f}"
    if not taken:
        return "missed"
    found = f"{len(taken)} of {SEEDS} seeds, {statistics.median(taken):.2f} s"
    return f"{found}; {sum(replays)} of {len(replays)} replays"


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


def exchanges(tool):
    """Neither injects a fault, and both vary the order."""
    from hypothesis import settings
    from hypothesis.stateful import rule

    from holdback import Simulation, search

    @settings(stateful_step_count=1)
    class Echoes(Simulation):
        faults = ()

        def __init__(self):
            super().__init__()
            self.world.node("server", lambda _: programs.serve_http())
            self.client = self.world.node("client", lambda _: None)

        @rule()
        def ask(self):
            self.client.call(lambda _: programs.ask_over_http())

    async def in_simloom(world):
        world.host("server").spawn(programs.serve_http)
        await programs.ask_over_http()

    def explore(runs):
        if tool == "holdback":
            result = search(Echoes, runs=runs, seed=0)
            assert result.failure is None, result.failure.report
            return result.coverage.returned.total()
        import simloom

        assert simloom.explore(in_simloom, runs=runs).first_failure is None
        return runs

    explore(2)
    began = time.process_time()
    finished = explore(sized(500, 100))
    return f"{finished * programs.EXCHANGES / (time.process_time() - began):,.0f}"


def frontrun_transactions():
    import frontrun
    import psycopg

    dsn, runs = os.environ["PEER_DSN"], []

    def reset():
        runs.append(None)
        with psycopg.connect(dsn, autocommit=True) as db:
            db.execute("UPDATE accounts SET n = 0")
        return lambda: psycopg.connect(dsn)

    began = time.monotonic()
    while time.monotonic() < began + 10:
        frontrun.explore(reset, programs.deposit, bool, count=2, total_timeout=10)
    return f"{len(runs) / (time.monotonic() - began):.1f}"


def can_run(tool, case):
    if case not in CASES:
        return tool in ("holdback", "simloom" if case == HTTP else "frontrun")
    return tool != "frontrun" or "thread" in case


def recent_python():
    check = ["-c", "import sys; sys.exit(not (3, 12) <= sys.version_info < (3, 14))"]
    pyenv = sorted(Path.home().glob(".pyenv/versions/3.*/bin/python3"), reverse=True)
    for python in [os.environ.get("PEERS_PYTHON"), sys.executable, "python3.13", *pyenv]:
        if python and shutil.which(python):
            if not subprocess.run([python, *check], capture_output=True, check=False).returncode:
                return python
    sys.exit("The peers need Python 3.12 or 3.13. Set PEERS_PYTHON to one.")


def install():
    installed, wanted = (
        ENVIRONMENT / "installed",
        (ROOT / "pyproject.toml").read_text() + str(RELEASES),
    )
    if not installed.exists() or installed.read_text() != wanted:
        subprocess.run([recent_python(), "-m", "venv", "--clear", ENVIRONMENT], check=True)
        pip = [ENVIRONMENT / "bin/pip", "install", "--quiet", "--editable", f"{ROOT}[postgres]"]
        subprocess.run([*pip, *RELEASES], check=True)
        installed.write_text(wanted)


def figure(tool, case, dsn):
    if not can_run(tool, case):
        return "not run"
    launcher = [ENVIRONMENT / "bin/frontrun"] * (tool == "frontrun")
    with tempfile.NamedTemporaryFile("r") as answer:
        command = [*launcher, ENVIRONMENT / "bin/python", "-m", __name__, tool, case, answer.name]
        options = {"env": os.environ | {"PEER_DSN": dsn}, "start_new_session": True}
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
            try:
                return "error" if process.wait(PATIENCE) else json.load(answer)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                return f"no answer in {PATIENCE} s"


def peers():
    import psycopg

    from holdback.stores.postgres.server import server

    install()
    dsn = server().conninfo(server().create_database())
    with psycopg.connect(dsn) as db:
        db.execute(programs.ACCOUNTS)
    cases = [*CASES, HTTP, TRANSACTIONS]
    rows = ([case, *(figure(tool, case, dsn) for tool in TOOLS)] for case in cases)
    print_table(["Program", *TOOLS], rows)


if __name__ == "__main__":
    tool, case, path = sys.argv[1:]
    with open(path, "w") as file:
        other = exchanges if case == HTTP else transactions
        json.dump(measure(tool, case) if case in CASES else other(tool), file)
