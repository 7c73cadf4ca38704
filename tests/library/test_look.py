"""`world.look`: a check that reads through the program's own libraries."""

import sqlite3
import time

import pytest
from hypothesis.stateful import invariant

from holdback import UsageError, call, has_postgres, hold, outage
from tests.helpers import get, machine, put

redis, sqlalchemy = pytest.importorskip("redis"), pytest.importorskip("sqlalchemy")


def looking(prepare, look, write):
    class M(machine(write=lambda _: write(M.place))):
        def __init__(self):
            super().__init__()
            M.place, M.seen = prepare(self.world), []

        @invariant()
        def sees(self):
            M.seen.append(self.world.look(lambda: look(M.place)))

    return M


def in_sqlite(world):
    world.prepare(lambda: sqlite3.connect(world.disk / "db").execute("CREATE TABLE t (n int)"))
    return sqlalchemy.create_engine(f"sqlite:///{world.disk}/db")


def in_postgres(world):
    dsn = world.postgres("CREATE TABLE t (n int)").dsn.replace("://", "+psycopg://")
    return sqlalchemy.create_engine(dsn, poolclass=sqlalchemy.NullPool)


def count(engine):
    with engine.connect() as db:
        return db.exec_driver_sql("SELECT count(*) FROM t").scalar()


def insert(engine):
    with engine.begin() as db:
        db.exec_driver_sql("INSERT INTO t VALUES (1)")


STORES = [
    (in_sqlite, count, insert),
    pytest.param(
        in_postgres, count, insert, marks=pytest.mark.skipif(not has_postgres(), reason="apt")
    ),
    (lambda w: w.prepare(lambda: put("n", "0")), lambda _: int(get("n")), lambda _: put("n", "1")),
    (
        lambda world: world.redis().url,
        lambda url: redis.from_url(url).llen("n"),
        lambda url: redis.from_url(url).rpush("n", 1),
    ),
]


@pytest.mark.parametrize("prepare, look, write", STORES)
def test_it_sees_each_state_and_leaves_no_step(prepare, look, write):
    M = looking(prepare, look, write)
    trace = M.replay([call("write"), outage()]).trace
    assert M.seen == sorted(M.seen) and set(M.seen) == {0, 1}
    assert {each.node for each in trace} <= {"n1", ""}


@pytest.mark.parametrize("prepare, look, write", STORES)
def test_writing_is_an_error(prepare, look, write):
    with pytest.raises(UsageError, match="may only read"):
        looking(prepare, write, write).replay([])


def test_waiting_is_an_error():
    with pytest.raises(UsageError, match="would have to wait for the end of a sleep"):
        looking(id, lambda _: time.sleep(1), id).replay([])


def test_it_may_be_async_and_run_beside_a_held_coroutine():
    async def look(_):
        return int(get("n"))

    async def write(_):
        put("n", "1")

    M = looking(STORES[2][0], look, write)
    M.replay([hold("n1: PUT n"), call("write")])
    assert set(M.seen) == {0, 1}
