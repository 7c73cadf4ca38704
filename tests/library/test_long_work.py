"""Long loops and long jobs finish; loops that poll are parked; endless ones are reported."""

import asyncio
import gc
import itertools
import sqlite3
import threading
import time
import types
import weakref

import boto3
import pytest

from holdback import NeverFinishes, Spinning, call, search
from holdback.core import garbage
from tests.helpers import machine, simulate

LOCK = threading.Lock()


def counts_under_a_lock():
    for _ in itertools.repeat(None, 40_000):
        with LOCK:
            pass


def counts_in_an_attribute():
    app = types.SimpleNamespace(stats={"turns": 0})
    while app.stats["turns"] < 5000:
        with LOCK:
            app.stats["turns"] += 1


def reads_the_clock():
    turns, deadline = 0, time.time() + 5
    while turns < 100_000 and time.time() < deadline:
        turns += 1


def counts_beside_nanoseconds():
    turns, began = 0, time.monotonic_ns()
    while turns < 20_000 and (taken := time.monotonic_ns() - began) < 1e9:
        turns += taken > 0


def reads_many_objects():
    for number in range(3000):
        boto3.client("s3").list_objects_v2(Bucket="test", Prefix=str(number))


def reads_many_rows():
    db = sqlite3.connect(":memory:")
    for number in range(30_000):
        db.execute("SELECT ?", [number])


def yields_beside_a_poller():
    async def work():
        for _ in range(5000):
            await asyncio.sleep(0)

    async def main():
        job = asyncio.create_task(work())
        while not job.done():
            await asyncio.sleep(0)

    asyncio.run(main())


@pytest.mark.parametrize(
    "work",
    [
        *(counts_under_a_lock, counts_in_an_attribute, reads_the_clock),
        *(counts_beside_nanoseconds, reads_many_objects, reads_many_rows, yields_beside_a_poller),
    ],
)
def test_a_finite_loop_finishes_in_next_to_no_time(work):
    M = machine(run=lambda _: -time.time() + (work() or time.time()))
    outcome = M.replay([call("run")])
    requests = sum(bool(e.point.store) and e.point.phase == "request" for e in outcome.trace)
    assert outcome.seconds == 0
    assert 0 < M.calls[0].result < requests * 1e-6 + 0.002


@pytest.mark.parametrize(
    ("work", "most_seconds"), [(reads_many_objects, 0.0031), (reads_many_rows, 0.0301)]
)
def test_a_long_loop_of_requests_takes_only_their_time(work, most_seconds):
    assert simulate(lambda _: -time.time() + (work() or time.time())) <= most_seconds


def waits_for_a_time():
    turns, deadline = 0, time.monotonic() + 30
    while (now := time.monotonic()) < deadline:
        turns += 1
    return now


def waits_in_nanoseconds():
    began, taken = time.time_ns(), 0
    while taken < 30e9:
        now = time.time_ns()
        taken = now - began


def waits_in_milliseconds():
    deadline, left = time.perf_counter() + 30, 1
    while left > 0:
        left = (deadline - time.perf_counter()) * 1000


def waits_between_statements():
    db, deadline = sqlite3.connect(":memory:"), time.time() + 30
    while (now := time.time()) < deadline:
        db.execute("SELECT ?", [now])


def burns_processor_time():
    began = time.process_time()
    while (used := time.process_time() - began) < 30:
        pass
    return used


def waits_for_a_timer():
    threading.Timer(30, (event := threading.Event()).set).start()
    while not event.is_set():
        pass


@pytest.mark.parametrize(
    "wait",
    [
        *(waits_for_a_time, waits_in_nanoseconds, waits_in_milliseconds),
        *(waits_between_statements, burns_processor_time, waits_for_a_timer),
    ],
)
def test_a_busy_wait_lets_time_pass_in_few_steps(wait):
    M = machine(run=lambda _: -time.time() + (wait(), time.time())[1])
    # Too many for the end of a long turn to be what parks it.
    M.max_steps = 10**9
    assert len(M.replay([call("run")]).trace) < (
        40_000 if wait is waits_between_statements else 3000
    )
    assert 30 <= M.calls[0].result < 38


def test_a_loop_whose_progress_is_hidden_gets_its_turn_before_it_is_said_to_spin():
    def run(_, turns=5000):
        more = (True for _ in range(turns))
        while next(more, False):
            with LOCK:
                pass
        return time.time() % 100

    assert simulate(run) == 0
    M = machine(run=lambda node: run(node, 10**9))
    M.max_steps = 20_000
    with pytest.raises(Spinning, match="max_steps"):
        M.replay([call("run")])


def test_a_job_of_75_minutes_is_ordinary_and_the_limit_on_one_is_named():
    def job(_):
        for _ in range(4500):
            time.sleep(1)

    M = machine(job=job)
    assert M.replay([call("job")]).seconds == 4500
    M.max_call_seconds = 4000
    with pytest.raises(NeverFinishes, match="max_call_seconds"):
        M.replay([call("job")])


def test_a_bug_at_the_end_of_a_long_job_is_found_as_itself():
    def job(_):
        for _ in range(450):
            time.sleep(10)
        raise KeyError

    assert isinstance(search(machine(job=job), seed=0).failure.error, KeyError)


@pytest.mark.long
def test_a_search_has_room_for_calls_of_10_000_inserts():
    def load(_):
        db = sqlite3.connect(":memory:")
        db.execute("CREATE TABLE t (n)")
        for number in range(10_000):
            db.execute("INSERT INTO t VALUES (?)", [number])

    M = machine(load=load)
    M.max_steps, M.faults = 100_000, ()
    assert search(M, runs=1, seed=0).failure is None


class Cycle:
    def __init__(self):
        self.itself = self


class Finalised(Cycle):
    def __init__(self, log):
        super().__init__()
        self.log = log

    def __del__(self):
        self.log.append("finalised")


@pytest.mark.parametrize(("growth", "is_spared"), [(2, True), (3, False)])
def test_garbage_is_collected_within_a_run_that_grows(monkeypatch, growth, is_spared):
    monkeypatch.setattr(garbage, "_peak_memory", lambda: peak[0])
    peak, log = [100], []

    def run(_):
        watched = weakref.ref(Finalised(log))
        garbage.collector.watch_memory()
        peak[0] *= growth
        garbage.collector.watch_memory()
        for _ in range(20_000):
            Cycle()
        left = sum(type(each) is Cycle for each in gc.get_objects())
        return left < 5000, watched() is not None, not log

    assert simulate(run) == (True, is_spared, is_spared)
    assert log == ["finalised"]
