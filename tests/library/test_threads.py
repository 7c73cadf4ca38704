"""Threads under the scheduler: whatever was imported first, and however they wait."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from threading import Lock
from time import sleep

import pytest

from holdback import Deadlock, call, hold, release, search
from tests.helpers import machine, put, results, simulate

EARLY_LOCK, EARLY_CONDITION, EARLY_POOL = Lock(), threading.Condition(), ThreadPoolExecutor(2)


@dataclass
class Stamped:
    at: datetime = field(default_factory=datetime.now)


def test_names_bound_at_import_are_simulated():
    def run(_):
        before = Stamped().at
        sleep(86_400)
        return (Stamped().at - before).days, EARLY_POOL.submit(time.time).result() - time.time()

    assert simulate(run) == (1, 0)


def assert_calls_take_turns(lock):
    order = []

    def run(_):
        with lock:
            order.append("in")
            put("k")
            order.append("out")

    machine(run=run).replay([hold("n1: PUT k"), call("run"), call("run"), release("n1: PUT k")])
    assert order == ["in", "out", "in", "out"]


@pytest.mark.parametrize("lock", [EARLY_LOCK, EARLY_CONDITION])
def test_a_lock_made_at_import_blocks_tasks_and_is_free_after_the_run(lock):
    assert_calls_take_turns(lock)
    machine(run=lambda _: lock.acquire()).replay([call("run")])
    assert lock.acquire(blocking=False)
    lock.release()


def test_search_finds_a_race_between_a_pools_workers():
    def run(_):
        lock, balance = Lock(), [1]

        def withdraw():
            with lock:
                enough = balance[0] > 0
            with lock:
                balance[0] -= enough

        with ThreadPoolExecutor(2) as pool:
            for job in [pool.submit(withdraw) for _ in "ab"]:
                job.result()
        assert balance == [0]

    failure = search(machine(run=run), seed=0).failure
    assert [type(step) for step in failure.steps] == [hold, call, release]


def test_an_error_that_stays_in_a_future_fails_the_run():
    with pytest.raises(ZeroDivisionError):
        simulate(lambda _: ThreadPoolExecutor().submit(divmod, 1, 0) and None)


@pytest.mark.parametrize("poll", ["while not event.is_set(): pass", "while not flag: pass"])
def test_a_task_that_polls_is_set_aside_while_another_is_held(poll):
    def wait(shared):
        exec(compile(f"def poll(event, flag):\n {poll}", __file__, "exec"), scope := {})
        scope["poll"](*shared)
        return "seen"

    def signal(shared):
        put("k")
        shared[0].set()
        shared[1].append(True)

    M = machine(boot=lambda _: (threading.Event(), []), wait=wait, signal=signal)
    steps = [hold("n1: PUT k"), call("signal"), call("wait"), release("n1: PUT k")]
    assert results(M, steps) == [None, "seen"]


def test_a_daemon_may_outlive_the_run_but_a_call_may_not():
    def start(_):
        threading.Thread(target=threading.Event().wait, daemon=True).start()

    assert simulate(start) is None
    with pytest.raises(Deadlock, match=r"Event\.wait"):
        simulate(lambda _: threading.Event().wait())


def test_a_condition_made_between_two_replays_blocks_tasks_too():
    simulate(id)
    assert_calls_take_turns(threading.Condition())
