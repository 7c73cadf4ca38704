import contextlib
import os
import sqlite3
import threading
import time

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import (
    ClientError,
    ConnectionClosedError,
    EndpointConnectionError,
    ReadTimeoutError,
)
from hypothesis.stateful import invariant

from holdback import (
    advance,
    call,
    crash,
    eventually,
    fail,
    heal,
    hold,
    land_late,
    lose_reply,
    outage,
    release,
    restart,
    search,
    skew,
)
from holdback.core.steps import FAULTS, OCCASIONAL_FAULTS
from tests.helpers import counter, get, machine, put, results, simulate


def client(attempts, mode="standard"):
    retries = {"total_max_attempts": attempts, "mode": mode}
    return boto3.client("s3", config=Config(retries=retries, read_timeout=7))


def create_once(node):
    return client(1).put_object(Bucket="test", Key="k", IfNoneMatch="*")


@pytest.mark.parametrize(
    ("error", "kind", "code"),
    [
        ("500", ClientError, "InternalError"),
        ("503", ClientError, "SlowDown"),
        ("409", ClientError, "ConditionalRequestConflict"),
        ("refused", EndpointConnectionError, ""),
        ("dropped", ConnectionClosedError, ""),
    ],
)
def test_an_error_has_no_effect_and_the_clients_own_type(error, kind, code):
    M = machine(create=create_once)
    (raised,) = results(M, [fail("n1: PUT k", error), call("create")])
    assert isinstance(raised, kind)
    assert code in str(raised)
    assert M.last.bucket.keys() == []


@pytest.mark.parametrize("mode", ["standard", "legacy", "adaptive"])
def test_the_clients_retry_settings_apply_in_simulated_time(mode):
    def write(node):
        began = time.monotonic()
        reply = client(4, mode).put_object(Bucket="test", Key="k")
        return reply["ResponseMetadata"]["RetryAttempts"], time.monotonic() > began

    assert simulate(write, fail("n1: PUT k", "503", times=3)) == (3, True)
    assert isinstance(simulate(write, fail("n1: PUT k", "503", times=4)), ClientError)


def test_a_lost_reply_takes_effect_and_the_read_timeout():
    def create(node):
        began = time.time()
        with pytest.raises(ReadTimeoutError):
            create_once(node)
        return round(time.time() - began, 5), get("k")

    assert simulate(create, lose_reply("n1: PUT k")) == (7, b"")


def test_a_retry_after_a_lost_reply_meets_its_own_write_and_that_is_no_fault():
    with pytest.raises(ClientError, match="PreconditionFailed"):
        simulate(lambda node: put("k", IfNoneMatch="*"), lose_reply("n1: PUT k"))


def test_a_late_request_lands_after_later_ones():
    M = machine(
        old=lambda node: put("k", "old"),
        new=lambda node: put("k", "new"),
        read=lambda node: get("k"),
    )
    steps = [land_late("n1: PUT k"), call("old"), advance(100), call("new"), call("read")]
    assert results(M, [*steps, release("n1: PUT k"), call("read")])[2:] == [b"new", b"old"]


def test_a_request_already_sent_may_land_after_a_crash_or_not():
    M = machine(write=lambda node: put("k"))
    steps = [hold("n1: PUT k"), call("write"), crash("n1")]
    M.replay(steps)
    assert M.last.bucket.keys() == []
    M.replay([*steps, release("n1: PUT k")])
    assert M.last.bucket.keys() == ["k"]
    assert (M.calls[0].done, M.calls[0].returned, M.calls[0].error) == (True, False, None)


def test_an_outage_cuts_off_one_node_or_all_until_it_heals():
    M = machine(nodes=("n1", "n2"), write=lambda node: client(1).put_object(Bucket="test", Key="k"))
    both = [call("write"), call("write_2")]
    M.replay([outage("n1"), *both, outage(), *both, heal(), *both])
    assert [each.returned for each in M.calls] == [False, True, False, False, True, True]


def test_a_node_that_boots_during_an_outage_starts_again_and_then_serves():
    M = machine(boot=lambda node: put("booted"), ping=lambda app: "pong")
    assert results(M, [outage(), restart("n1"), call("ping"), advance(30)]) == ["pong"]


def test_skew_moves_one_nodes_wall_clock_only():
    M = machine(nodes=("n1", "n2"), clocks=lambda node: (time.time(), time.monotonic()))
    steps = [call("clocks"), skew("n1", -9), call("clocks"), call("clocks_2")]
    before, skewed, other = results(M, steps)
    assert (skewed[0], other[0]) == (before[0] - 9, before[0])
    assert 0 < skewed[1] - before[1] < 1e-8


def test_the_retry_budget_does_not_carry_over():
    shared = client(3)

    def exhaust(node):
        attempts = []
        for _ in range(60):
            try:
                shared.put_object(Bucket="test", Key="k")
            except ClientError as error:
                attempts.append(error.response["ResponseMetadata"]["RetryAttempts"])
        return attempts

    first, second = (simulate(exhaust, fail("n1: PUT k", "500", times=999)) for _ in range(2))
    assert (first[0], first[-1]) == (2, 0)
    assert first == second


def test_nothing_of_a_crashed_process_touches_the_world():
    class App:
        def __init__(self, node):
            self.disk = node.disk

        def __del__(self):
            put("finaliser")

        def work(self):
            with open(self.disk / "log", "w") as log, sqlite3.connect(self.disk / "db") as db:
                db.executescript("CREATE TABLE t (x); INSERT INTO t VALUES ('kept');")
                db.execute("INSERT INTO t VALUES ('open')")
                log.write("buffered")
                try:
                    put("step")
                finally:
                    (self.disk / "finally").touch()
                    put("finally")

        def inspect(self):
            with contextlib.closing(sqlite3.connect(self.disk / "db", timeout=0)) as db:
                db.execute("BEGIN EXCLUSIVE")
                rows = db.execute("SELECT x FROM t").fetchall()
            return rows, sorted(os.listdir(self.disk)), (self.disk / "log").read_text()

    M = machine(boot=App, work=App.work, inspect=App.inspect)
    steps = [hold("n1: PUT step"), call("work"), restart("n1"), call("inspect")]
    assert results(M, steps)[1] == ([("kept",)], ["db", "log"], "")
    assert M.last.bucket.keys() == []


def test_a_crash_frees_locks_and_half_read_cursors():
    lock = threading.Lock()

    def read(node):
        db = sqlite3.connect(M.last.world.disk / "db")
        db.executescript("CREATE TABLE t (x); INSERT INTO t VALUES (1), (2), (3);")
        with lock:
            for _ in db.execute("SELECT * FROM t"):
                put("step")

    def write(node):
        with lock, sqlite3.connect(M.last.world.disk / "db", timeout=0) as db:
            return db.execute("DELETE FROM t").rowcount

    M = machine(nodes=("n1", "n2"), read=read, write=write)
    assert results(M, [hold("n1: PUT step"), call("read"), call("write_2"), crash("n1")])[1] == 3
    assert not lock.locked()


def test_a_task_that_swallows_every_exception_still_dies():
    def stubborn():
        while True:
            with contextlib.suppress(BaseException):
                time.sleep(10)
                put("alive")

    M = machine(start=lambda node: threading.Thread(target=stubborn).start())
    M.replay([call("start"), crash("n1"), advance(60)])
    assert M.last.bucket.keys() == []


def test_the_disk_outlives_a_restart_unless_it_is_lost():
    M = machine(save=lambda node: (node.disk / "f").touch(), ls=lambda node: os.listdir(node.disk))
    steps = [call("save"), restart("n1"), call("ls"), restart("n1", disk_loss=True), call("ls")]
    assert results(M, steps)[1:] == [["f"], []]


def test_a_process_that_exits_is_started_again():
    M = machine(stop=lambda node: os._exit(1), pid=lambda node: os.getpid())
    before, _, after = results(M, [call("pid"), call("stop"), call("pid")])
    assert after not in (before, None)
    assert not M.calls[1].returned


def test_an_eventual_check_starts_after_the_timeout_that_a_fault_caused():
    class Prompt(machine(write=lambda node: put("k"))):
        @eventually(within=5)
        def answered(self):
            assert all(each.done for each in self.calls)

    assert Prompt.replay([lose_reply("n1: PUT k"), call("write")]).seconds > 60


@pytest.mark.parametrize("fault", [each for each in FAULTS if each not in OCCASIONAL_FAULTS])
def test_only_the_listed_fault_is_injected(fault):
    M = machine(write=lambda node: put("k", str(time.time())))
    M.faults = (fault,)
    seen = +search(M, runs=40, seed=0).coverage.faults
    assert set(seen) - {"crash"} == {fault} - {"crash"}
    assert ("crash" in seen) == (fault in ("crash", "disk_loss"))


def test_without_stall_no_time_passes_while_a_step_is_held():
    def timed(node):
        time.sleep(1)
        began = time.monotonic()
        put("k")
        return time.monotonic() - began

    class Quick(machine(timed=timed)):
        faults = ()

        @invariant()
        def requests_take_next_to_no_time(self):
            assert all(each.result < 1e-4 for each in self.calls if each.returned)

    class Stalling(Quick):
        faults = ("stall",)

    assert search(Quick, runs=100, seed=0).failure is None
    assert advance in map(type, search(Stalling, seed=0).failure.steps)


def test_nor_does_it_after_another_node_has_crashed():
    class Crashing(machine(work=lambda _: (put("k"), time.sleep(9), put("k")), nodes=("a", "b"))):
        faults = ("crash",)

    faults = search(Crashing, runs=100, seed=0).coverage.faults
    assert faults["crash"] and not faults["stall"]


@pytest.mark.parametrize("seed", range(5))
def test_shrinking_prefers_the_explanation_without_faults(seed):
    Counter = counter()
    Counter.faults = FAULTS
    assert set(map(type, search(Counter, seed=seed).failure.steps)) <= {call, hold, release}
