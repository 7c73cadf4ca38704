"""The three interfaces: points as data, stores, and strategies."""

import itertools
import sqlite3
import threading
from random import Random

import boto3
import pytest
from hypothesis.stateful import rule

from holdback import Simulation, StaleExample, UsageError, call, has_postgres, prefer
from holdback.adapter import Point, Request, Store, current_task, regions
from holdback.core.trace import Event, contested
from holdback.engine.machine import Definition
from holdback.engine.session import session
from holdback.search.searcher import Limits, Searcher
from holdback.search.strategy import Rotation
from tests.helpers import machine, put, results


def points(run, M=machine, steps=()):
    trace = M(run=run).replay([*steps, call("run")]).trace
    return [each.point for each in trace if each.point.store and each.point.phase == "request"]


def conflicts(first, *others):
    return [first.conflicts_with(other) for other in others]


def test_a_listing_a_batch_and_a_copy_conflict_with_a_write_to_one_of_their_keys():
    def run(_):
        s3, bucket = boto3.client("s3"), {"Bucket": "test"}
        put("wake/1")
        s3.list_objects_v2(**bucket, Prefix="wake/")
        s3.list_objects_v2(**bucket)
        s3.copy_object(**bucket, Key="copy", CopySource="test/wake/1")
        s3.delete_objects(**bucket, Delete={"Objects": [{"Key": k} for k in (*"abc", "wake/1")]})
        s3.list_objects_v2(**bucket, Prefix="wake/2")
        put("wake/10")

    assert conflicts(*points(run)) == [True, True, True, True, False, False]


def test_a_statement_conflicts_through_an_attached_database():
    def run(node):
        own, other = (sqlite3.connect(node.disk / name, isolation_level=None) for name in "ab")
        own.execute("CREATE TABLE t (n)")
        other.execute("ATTACH ? AS a", [str(node.disk / "a")])
        other.execute("SELECT * FROM t")

    assert conflicts(*points(run)) == [False, True]


@pytest.mark.skipif(not has_postgres(), reason="needs PostgreSQL")
def test_postgres_statements_conflict_by_what_they_really_use():
    import psycopg

    class M(Simulation):
        def __init__(self):
            super().__init__()
            self.db = self.world.postgres(
                "CREATE TABLE jobs (created date); CREATE TABLE b (n int)"
            )
            self.node = self.world.node("n1", lambda node: psycopg.connect(self.db.dsn))

        @rule()
        def run(self):
            self.node.call(work)

    def work(db):
        db.execute("DELETE FROM jobs")
        db.commit()
        db.execute("SELECT extract(epoch FROM created) FROM jobs")
        db.execute("SELECT * FROM b")
        db.execute("CREATE VIEW v AS SELECT * FROM jobs")
        db.commit()
        db.execute("SELECT * FROM v")
        db.execute("SELECT * FROM b")

    found = points(None, lambda run: M)[1:]
    assert conflicts(*found) == [True, True, False, True, True, True, False]


@pytest.mark.parametrize("seed", range(20))
def test_every_conflict_between_two_tasks_is_contested(seed):
    random = Random(seed)

    def event():
        make = random.choice([regions.key, regions.key, regions.prefix])
        touched = (
            make(random.choice("xy"), "".join(random.choices("abc", k=random.randint(1, 3)))),
        )
        point = Point("request", "", "", *random.choice([(touched, ()), ((), touched)]))
        return Event("point", "n", "t", random.randint(1, 2), "", point)

    events = [event() for _ in range(12)]
    racing = [
        a.point.regions
        for a, b in itertools.permutations(events, 2)
        if a.lane != b.lane and a.point.conflicts_with(b.point)
    ]
    assert contested(events) == [i for i, each in enumerate(events) if each.point.regions in racing]


def test_a_store_of_ones_own_goes_through_its_life_cycle():
    seen = []

    class Ledger(Store):
        def __init__(self, name):
            self.name, self.entries = name, []

        def attach(self, scheduler):
            seen.append(f"attach {self.name}")

        def finish(self):
            seen.append(f"finish {self.name} with {self.entries}")

        def close(self):
            seen.append(f"close {self.name}")

    class Append(Request):
        def apply(self):
            current_task().scheduler.state(Ledger).entries.append(self.subject)

    class M(machine(run=lambda _: Append("APPEND", writes=True, subject="x").send(current_task()))):
        def __init__(self):
            super().__init__()
            assert [self.world.use(Ledger(name)).name for name in "ab"] == ["a", "b"]

    assert "reply to APPEND x" in [event.what for event in M.replay([call("run")]).trace]
    assert seen == [
        *("attach a", "attach b", "finish a with ['x']", "finish b with []", "close b", "close a")
    ]


def race(_):
    order = []
    threads = [threading.Thread(target=order.append, args=[n], name="worker") for n in range(20)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return order


def test_one_step_lets_the_last_thread_go_first():
    M = machine(race=race)
    assert results(M, [prefer("n1/worker", nth=20), call("race")]) == [[19, *range(19)]]
    with pytest.raises(StaleExample, match="no such task"):
        M.replay([prefer("n1/worker", nth=21), call("race")])


class RandomTasks:
    """One call, and then any order."""

    def __init__(self, definition, random):
        self.random = random

    def begin(self, run, most_actions, like):
        self.run = run
        return self

    def next_action(self):
        self.run.call(call("race"))
        return False

    def next_task(self, ready):
        return self.random.randrange(len(ready))

    def next_departure(self, arrival):
        return None


def test_a_strategy_picks_the_tasks_and_its_order_shrinks_to_named_steps():
    def check(node):
        assert race(node)[0] != 19

    M = machine(race=check)
    searcher = Searcher(
        Definition(M), 0, strategies=lambda *given: Rotation(itertools.repeat(RandomTasks(*given)))
    )
    with session(M):
        smallest = searcher.shrink(searcher.find(Limits(500)))
    assert searcher.coverage.runs > 1
    assert smallest.example() == [prefer("n1/worker", nth=20), call("race")]


def test_a_snapshot_of_the_wrong_shape_is_named():
    class Counts:
        def snapshot(self):
            return {"visits": 1}

    class M(machine(divide=lambda _: 1 / 0)):
        def __init__(self):
            super().__init__()
            self.world.use(Counts())

    with pytest.raises(UsageError, match=r"Counts.snapshot\(\) must return"):
        M.replay([call("divide")])
