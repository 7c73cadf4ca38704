"""One clock for everything, and randomness that repeats from run to run."""

import asyncio
import os
import random
import secrets
import sqlite3
import tempfile
import threading
import time
import uuid
from datetime import UTC, date, datetime

import boto3
import pytest
from hypothesis.stateful import invariant

from holdback import Nondeterminism, advance, call, hold, reseed, restart, search
from tests.helpers import machine, put, results, simulate


def test_every_clock_shows_the_same_time():
    def run(node):
        time.sleep(100_000)
        put("k")
        (node.disk / "file").write_text("x")
        database = sqlite3.connect(":memory:")
        database.executescript("CREATE TABLE t (at DEFAULT CURRENT_TIMESTAMP)")
        database.execute("INSERT INTO t DEFAULT VALUES")
        now = [
            *(time.time(), time.time_ns() / 1e9, time.mktime(time.localtime())),
            *(datetime.now().timestamp(), datetime.now(UTC).timestamp()),
            boto3.client("s3").head_object(Bucket="test", Key="k")["LastModified"].timestamp(),
            *database.execute("SELECT unixepoch('now'), unixepoch(at) FROM t").fetchone(),
        ]
        today = date.today() == datetime.now().date()
        time.sleep(50)
        return {round(each, 4) for each in (*now, (node.disk / "file").stat().st_mtime)}, today

    assert simulate(run) == ({datetime(2026, 1, 1, tzinfo=UTC).timestamp() + 100_000}, True)


FINE = [time.time_ns, time.monotonic_ns, time.perf_counter_ns, time.monotonic, time.perf_counter]
PROCESSOR = [time.process_time, time.thread_time, time.process_time_ns, time.thread_time_ns]


def test_no_request_lasts_zero_seconds_on_any_clock():
    def run(node):
        database, file = sqlite3.connect(":memory:"), node.disk / "file"
        for work in (lambda: put("k"), lambda: database.execute("SELECT 1"), file.touch):
            for read in (time.time, datetime.now, *FINE, *PROCESSOR):
                began = read()
                work()
                assert read() > began, read

    simulate(run)

    class Prepared(machine(run=run)):
        def __init__(self):
            super().__init__()
            self.world.prepare(lambda: run(self.world))

    Prepared.replay([])


def test_successive_readings_differ():
    def run(_):
        for read in FINE:
            readings = [read() for _ in range(1000)]
            assert readings == sorted(set(readings)), read
        for _ in range(20):
            began = time.time()
            assert time.time() > began

    simulate(run)


def test_a_later_reading_is_later_on_any_node_and_for_the_checks():
    seen = []

    def run(_):
        for pause in (0, 1e-6, 0.1):
            seen.extend(time.time_ns() for _ in range(300))
            put("k")
            time.sleep(pause)

    class M(machine(run=run, nodes=("n1", "n2"))):
        @invariant()
        def nothing_is_from_the_future(self):
            assert not seen or seen[-1] / 10**9 <= self.world.now

    M.replay([call("run"), call("run_2")])
    assert len(seen) == 1800
    assert seen == sorted(set(seen))


def test_no_sleep_seems_to_end_early():
    def run(_):
        for read in (time.time, time.monotonic):
            for pause in (0.1, 1, 0.0123, 1e-5, random.random()) * 5:
                deadline = read() + pause
                put("k")
                time.sleep(max(0, deadline - read()))
                assert deadline <= read() < deadline + 1e-3

    simulate(run)


@pytest.mark.parametrize("read", [time.time, time.time_ns, time.monotonic])
def test_the_trace_does_not_depend_on_how_often_the_clock_was_read(read):
    def trace(readings):
        def run(_):
            deadline = time.time() + 0.1
            for _ in range(readings):
                read()
            put("a")
            time.sleep(deadline - time.time())
            time.sleep(random.random())
            asyncio.run(asyncio.sleep(1))
            time.sleep(60 - time.time() % 60)
            put("b")

        outcome = machine(run=run, nodes=("n1", "n2")).replay([call("run"), call("run_2")])
        return [event.key() for event in outcome.trace]

    assert trace(0) == trace(1) == trace(333) == trace(5000)
    assert [key[1:3] for key in trace(0) if key[4] == "PUT b"] == [(6e7, "n1"), (6e7, "n2")]


def test_each_node_has_an_origin_for_monotonic_which_a_restart_keeps():
    M = machine(read=lambda _: round(time.monotonic()), nodes=("n1", "n2"))
    steps = [call("read"), call("read_2"), advance(5), restart("n1"), call("read")]
    first, other, restarted = results(M, steps)
    assert abs(first - other) > 1000
    assert restarted == first + 5


def test_processor_time_counts_neither_sleep_nor_the_work_of_others():
    def sleep(_):
        began = [read() for read in PROCESSOR[2:]]
        time.sleep(10)
        return [read() - before for read, before in zip(PROCESSOR[2:], began, strict=True)]

    M = machine(sleep=sleep, work=lambda _: put("k"), nodes=("n1", "n2"))
    assert results(M, [call("sleep"), call("work_2")])[0] == [2, 2]


@pytest.mark.parametrize(
    "name",
    [
        *(id, hash, repr, lambda it: hex(id(it)), lambda it: f"node{id(it):x}end"),
        *(lambda it: f"{id(it):016X}", lambda it: f"a-long-name-of-{id(it)}-cut-short"),
        *(lambda it: f"{os.getpid()}.{id(threading.current_thread())}", lambda it: f"{hash(it):x}"),
        lambda it: f"{threading.get_ident()}-{threading.get_native_id()}",
    ],
)
def test_a_name_made_from_an_address_leaves_a_run_repeatable(name):
    kept = []

    def run(node):
        kept.append(it := type("Owner", (), {})())
        put(f"locks/{name(it)}")
        (node.disk / f"{name(it)}.tmp").write_text("x")
        sqlite3.connect(":memory:").execute(f"SELECT '{name(it)}'")
        threading.Thread(target=put, args=["k"], name=f"worker-{name(it)}").start()
        return name(it), str(name(it)).encode()

    M = machine(run=run)
    traces = [[event.key() for event in M.replay([call("run")]).trace] for _ in range(3)]
    assert traces[0] == traces[1] == traces[2]


def test_a_race_on_such_a_name_is_found_and_replays():
    kept = []

    def run(_):
        kept.append(owner := object())
        M.last.inside += 1
        assert M.last.inside == 1
        put(f"lock{id(owner):x}")
        M.last.inside -= 1

    M = machine(run=run)
    M.faults, M.inside = (), 0
    steps = search(M, seed=0).failure.steps
    assert hold("n1: PUT lock*") in steps


def test_other_long_numbers_that_differ_are_still_nondeterminism():
    numbers = iter(range(1_767_225_600_000, 2 * 10**12, 16))
    with pytest.raises(Nondeterminism):
        search(machine(run=lambda _: put(str(next(numbers)))), runs=5, seed=0)


@pytest.mark.parametrize(
    "draw",
    [
        *(random.random, lambda: random.Random().getrandbits(64), random.SystemRandom().random),
        *(lambda: random.sample(range(1000), 5), uuid.uuid4, uuid.uuid1, secrets.token_hex),
        *(lambda: os.urandom(8), os.getpid, lambda: os.path.basename(tempfile.mktemp())),
        lambda: sqlite3.connect(":memory:").execute("SELECT random()").fetchone(),
    ],
)
def test_values_repeat_between_runs_and_differ_between_nodes_and_restarts(draw):
    M = machine(draw=lambda _: str(draw()), nodes=("n1", "n2"))
    steps = [call("draw"), call("draw_2"), restart("n1"), call("draw")]
    first = results(M, steps)
    assert len(set(first)) == 3
    assert results(M, steps) == first


def test_the_search_tries_other_random_values_and_keeps_the_ones_that_fail():
    def run(drawn_at_boot):
        assert drawn_at_boot != 3

    M = machine(boot=lambda _: random.randrange(10), run=run)
    M.faults = ()
    M.replay([call("run")])
    steps = search(M, seed=0).failure.steps
    assert any(isinstance(step, reseed) for step in steps)
    with pytest.raises(AssertionError):
        M.replay(steps)


def test_a_finaliser_runs_where_the_last_reference_goes_and_never_at_the_collectors_whim():
    class Noisy:
        def __init__(self, key):
            self.key = key

        def __del__(self):
            put(self.key)

    def run(_):
        Noisy("plain")
        cycle = Noisy("cycle")
        cycle.itself = cycle
        del cycle
        return len([[] for _ in range(100_000)])

    M = machine(run=run)
    M.replay([call("run")])
    assert M.last.bucket.keys() == ["plain"]
