"""One clock for everything, and randomness that repeats from run to run."""

import os
import random
import secrets
import sqlite3
import tempfile
import time
import uuid
from datetime import UTC, date, datetime

import boto3
import pytest

from holdback import call, reseed, restart, search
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
        return {*now, (node.disk / "file").stat().st_mtime}, today

    assert simulate(run) == ({datetime(2026, 1, 1, tzinfo=UTC).timestamp() + 100_000}, True)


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
