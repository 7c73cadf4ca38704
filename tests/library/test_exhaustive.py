"""Exhaustive mode, against brute force."""

import contextlib
import itertools
import re
import threading

import boto3
import pytest
from botocore.config import Config

from holdback import StaleExample, advance, call, exhaust, hold
from holdback.engine.machine import Definition
from holdback.engine.session import session
from holdback.search.exhaustive import Exhaustive
from holdback.search.searcher import Limits
from tests.helpers import counter, get, machine, put


def watched(faults, **operations):
    """A machine that notes, for each run, what its programs saw and how it ended."""
    seen, log = set(), []
    M = machine(**{name: lambda _, f=f: f(log) for name, f in operations.items()})

    def teardown(self):
        stored = [(key, self.bucket.read(key)) for key in self.bucket.keys()]
        seen.add((tuple(log), tuple(stored), tuple(map(repr, M.calls))))
        log.clear()

    M.faults, M.teardown = faults, teardown
    return M, seen


def writer(name):
    def write(log):
        for _ in range(2):
            put(name)
            log.append(name)

    return write


@pytest.mark.parametrize("holds", [0, 1, 2, 3])
def test_it_reaches_exactly_the_interleavings_that_so_many_holds_allow(holds):
    def holds_needed(order):
        """A task is held each time that it gives way unfinished, before its start too."""
        turns = [name for name, _ in itertools.groupby(order)]
        return len(turns) - 2 + (turns[0] == "b")

    M, seen = watched((), a=writer("a"), b=writer("b"))
    assert exhaust(M, [call("a"), call("b")], holds).complete
    expected = {each for each in itertools.permutations("aabb") if holds_needed(each) <= holds}
    assert {log for log, _, _ in seen} == expected


def with_a_thread(log):
    threading.Thread(target=writer("t"), args=[log]).start()
    log.append("started")


def reads_then_writes(log):
    s3 = boto3.client("s3", config=Config(retries={"total_max_attempts": 1}))
    with contextlib.suppress(s3.exceptions.NoSuchKey):
        log.append(s3.get_object(Bucket="test", Key="k")["Body"].read())
    s3.put_object(Bucket="test", Key="k", Body=str(len(log)))


@pytest.mark.parametrize(
    ("faults", "program", "departures"),
    [
        ((), with_a_thread, 2),
        (("stall", "crash", "late_effect", "lost_reply"), reads_then_writes, 2),
        (("error", "outage", "lost_reply"), reads_then_writes, 1),
        (("error", "lost_reply"), lambda log: put("k", b"v") and log.append(get("k")), 1),
    ],
)
def test_skipping_loses_no_outcome(faults, program, departures):
    def run(skips):
        M, seen = watched(faults, run=program)
        done = Exhaustive(Definition(M), Limits(None), skips=skips)
        with session(M):
            done.run([call("run"), *[advance(61)] * (departures == 1), call("run")], departures)
        assert done.finished == departures
        return done.orders, seen

    (fewer, seen), (all_of_them, brute_force) = run(True), run(False)
    assert seen == brute_force
    assert fewer < all_of_them


def test_it_finds_a_race_says_when_the_budget_ran_out_and_refuses_a_stale_example():
    Counter, calls = counter(), [call("increment")] * 2
    assert exhaust(Counter, calls).failure.promise == "nothing_is_lost"
    assert re.match(r"all \d+ orders pass with up to 1 ", str(exhaust(Counter, calls[:1])))
    cut_short = exhaust(Counter, calls, runs=2)
    assert (cut_short.complete, cut_short.failure) == (False, None)
    assert str(cut_short).startswith("the budget ran out after 2 orders")
    with pytest.raises(StaleExample):
        exhaust(Counter, [hold("n1: DELETE *"), *calls])
