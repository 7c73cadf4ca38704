"""psycopg under the scheduler: locks, time, faults and state."""

import asyncio
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis.stateful import invariant

from holdback import (
    Deadlock,
    Escape,
    Nondeterminism,
    UsageError,
    advance,
    call,
    crash,
    fail,
    has_postgres,
    heal,
    hold,
    lose_reply,
    outage,
    release,
    search,
)
from tests import helpers
from tests.helpers import results

if not has_postgres():
    pytest.skip("needs psycopg and PostgreSQL: apt-get install postgresql", allow_module_level=True)

import psycopg

psycopg_pool = pytest.importorskip("psycopg_pool")
sqlalchemy = pytest.importorskip("sqlalchemy")
create_async_engine = pytest.importorskip("sqlalchemy.ext.asyncio").create_async_engine

SCHEMA = """
CREATE TABLE t (id serial PRIMARY KEY, n int, at timestamptz DEFAULT CURRENT_TIMESTAMP);
INSERT INTO t (n) VALUES (0), (0);
"""
START = datetime(2026, 1, 1, tzinfo=UTC)


def machine(boot=lambda dsn: dsn, schema=SCHEMA, **operations):
    """Two nodes, whose operations are given ``boot(dsn)``."""

    class Machine(
        helpers.machine(
            boot=lambda node: boot(Machine.last.database.dsn),
            nodes=("n1", "n2"),
            raises=psycopg.Error,
            **operations,
        )
    ):
        def __init__(self):
            super().__init__()
            self.database = self.world.postgres(schema)

        def teardown(self):
            Machine.rows = self.database.query("SELECT id, n FROM t ORDER BY id")

    return Machine


def transaction(*statements, **options):
    """An operation that runs the statements, and returns the last one's first value."""

    def run(dsn):
        with psycopg.connect(dsn, **options) as db:
            for statement in statements:
                cursor = db.execute(statement)
            return cursor.fetchone()[0] if cursor.description else None

    return run


def bump(row):
    return f"UPDATE t SET n = n + 1 WHERE id = {row}"


def test_statements_and_commits_are_steps_with_their_outcome():
    M = machine(add=transaction(bump(1), "SELECT n FROM t WHERE id = 1"))
    trace = [str(event) for event in M.replay([call("add")]).trace]
    assert f"n1/add: {bump(1)} -> UPDATE 1" in trace
    assert "n1/add: SELECT n FROM t WHERE id = 1 -> SELECT 1: 1" in trace
    assert "n1/add: COMMIT -> COMMIT" in trace


def test_every_run_starts_from_the_same_state():
    M = machine(
        insert=transaction("INSERT INTO t (n) VALUES (5) RETURNING id"),
        alter=transaction("CREATE TABLE more ()", "SET search_path = nowhere", "SELECT random()"),
    )
    steps = [call("insert"), call("alter")]
    first = results(M, steps)
    assert first[0] == 3
    assert results(M, steps) == results(M, steps) == first


def test_waiters_go_on_in_the_order_in_which_they_came():
    M = machine(add=transaction(f"{bump(1)} RETURNING n"))
    steps = [hold("n1: COMMIT"), call("add"), *[call("add_2")] * 4, release("n1: COMMIT")]
    for _ in range(10):
        assert results(M, steps) == [1, 2, 3, 4, 5]


def test_a_deadlock_in_the_server_has_a_real_error_and_one_victim():
    M = machine(up=transaction(bump(1), bump(2)), down=transaction(bump(2), bump(1)))
    steps = [hold(f"n1: {bump(2)}"), call("up"), call("down_2")]
    for _ in range(5):
        up, down = results(M, steps)
        assert (type(up), down) == (psycopg.errors.DeadlockDetected, None)
    assert M.rows == [(1, 1), (2, 1)]


def test_a_serialization_failure_reaches_the_application():
    skew = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "SELECT sum(n) FROM t"
    M = machine(one=transaction(*skew, bump(1)), two=transaction(*skew, bump(2)))
    one, two = results(M, [hold("n1: COMMIT"), call("one"), call("two_2")])
    assert (type(one), one.sqlstate, two) == (psycopg.errors.SerializationFailure, "40001", None)
    assert M.rows == [(1, 0), (2, 1)]


@pytest.mark.parametrize(
    ("operation", "error"),
    [
        (transaction("SET lock_timeout = '90s'", bump(1)), "LockNotAvailable"),
        (
            transaction("SELECT set_config('lock_timeout', '90s', true)", bump(1)),
            "LockNotAvailable",
        ),
        (transaction(bump(1), options="-c statement_timeout=90000"), "QueryCanceled"),
    ],
)
@pytest.mark.parametrize("seconds", [89, 91])
def test_timeouts_count_simulated_time(operation, error, seconds):
    M = machine(first=transaction(bump(1)), second=operation)
    steps = [hold("n1: COMMIT"), call("first"), call("second_2"), advance(seconds)]
    assert type(results(M, steps)[1]).__name__ == (error if seconds > 90 else "NoneType")


def test_the_servers_clock_is_the_simulated_one():
    def times(dsn):
        time.sleep(60)
        with psycopg.connect(dsn) as db:
            db.execute("SELECT pg_sleep(30)")
            inserted = db.execute("INSERT INTO t DEFAULT VALUES RETURNING at").fetchone()
            asked = "SELECT now(), current_timestamp, clock_timestamp(), 'current_date'"
            return (*inserted, *db.execute(asked).fetchone(), datetime.now(UTC))

    # A microsecond for each request: connecting, then the three statements.
    began, after = START + timedelta(0, 60, 1), START + timedelta(0, 90, 4)
    assert results(machine(times=times), [call("times")]) == [
        (began, began, began, after, "current_date", after)
    ]


def test_the_server_is_never_behind_what_a_node_has_read():
    def times(dsn):
        with psycopg.connect(dsn) as db:
            before = datetime.now(UTC)
            db.execute("SELECT 1")
            seen = [before, db.execute("SELECT now()").fetchone()[0]]
            db.rollback()
            return [*seen, db.execute("SELECT now()").fetchone()[0], datetime.now(UTC)]

    # Nothing in this schema reads the clock, so the first reading comes within a transaction.
    M = machine(times=times, schema="CREATE TABLE t (id int, n int)")
    [(before, first, second, after)] = results(M, [call("times")])
    assert before <= first < second < after


def test_time_that_cannot_be_simulated_shows_as_nondeterminism():
    M = machine(look=transaction("SELECT 'now'::timestamptz"))
    with pytest.raises(Nondeterminism, match="PostgreSQL server"):
        search(M, runs=5, seed=0)


def test_a_cycle_through_a_python_lock_is_reported_as_a_cycle():
    def row_then_lock(app):
        with psycopg.connect(app[0]) as db:
            db.execute(bump(1))
            with app[1]:
                pass

    def lock_then_row(app):
        with app[1]:
            transaction(bump(1))(app[0])

    M = machine(lambda dsn: (dsn, threading.Lock()), one=row_then_lock, two=lock_then_row)
    with pytest.raises(Deadlock, match=r"(?s)2 tasks wait in a cycle.*that row lock") as raised:
        M.replay([hold("n1/one: Lock.acquire *"), call("one"), call("two")])
    assert "holds that Lock" in str(raised.value)


def test_a_task_that_waits_for_its_own_other_connection_is_a_cycle():
    def nested(dsn):
        with psycopg.connect(dsn) as db:
            db.execute(bump(1))
            transaction(bump(1))(dsn)

    with pytest.raises(Deadlock, match=r"(?s)waits for itself.*idle in transaction"):
        machine(nested=nested).replay([call("nested")])


@pytest.mark.parametrize(
    ("fault", "count"),
    [(fail("n1: UPDATE *"), 0), (fail("n1: COMMIT"), 0), (lose_reply("n1: COMMIT"), 1)],
)
def test_a_dropped_connection_and_a_lost_commit(fault, count):
    M = machine(add=transaction(bump(1)))
    assert type(results(M, [fault, call("add")])[0]) is psycopg.OperationalError
    assert M.rows[0] == (1, count)


def test_an_outage_refuses_connections_until_it_heals():
    M = machine(add=transaction(bump(1)))
    refused, served = results(M, [outage("n1"), call("add"), heal(), call("add")])
    assert (type(refused), served, M.rows[0]) == (psycopg.OperationalError, None, (1, 1))


def test_a_crash_rolls_back_and_frees_its_locks_before_the_next_step():
    M = machine(
        take=transaction("SELECT pg_advisory_lock(1)", bump(1)),
        probe=transaction("SELECT pg_try_advisory_lock(1)"),
    )
    steps = [hold("n1: COMMIT"), call("take"), call("probe_2"), crash("n1"), call("probe_2")]
    assert results(M, steps)[1:] == [False, True]
    assert M.rows[0] == (1, 0)


def test_checks_see_only_what_is_committed():
    class M(machine(both=transaction(bump(1), bump(2)))):
        @invariant()
        def rows_agree(self):
            assert len(self.database.query("SELECT DISTINCT n FROM t")) == 1

    assert search(M, runs=10, seed=0).failure is None


def test_copy_pipelines_server_cursors_and_large_values():
    def work(dsn):
        with psycopg.connect(dsn) as db:
            with db.cursor().copy("COPY t (n) FROM STDIN") as copy:
                for n in range(1000):
                    copy.write_row([n])
            with db.pipeline():
                for _ in range(8):  # enough for psycopg to prepare it
                    db.execute("UPDATE t SET n = n + %s WHERE id = 1", [1])
            with db.cursor().copy("COPY (SELECT n FROM t WHERE id = 1) TO STDOUT") as copy:
                copied = list(copy.rows())
            with db.cursor("named") as cursor:
                count = len(list(cursor.execute("SELECT * FROM t")))
            large = "é" * 1_000_000
            return copied, count, db.execute("SELECT %s", [large]).fetchone() == (large,)

    assert results(machine(work=work), [call("work")]) == [([("8",)], 1002, True)]


def test_a_notification_wakes_its_listener():
    def listen(dsn):
        with psycopg.connect(dsn, autocommit=True) as db:
            db.execute("LISTEN news")
            heard = [each.payload for each in db.notifies(timeout=100)]
            return heard, datetime.now(UTC)

    M = machine(listen=listen, tell=transaction("NOTIFY news, 'hello'"))
    heard, ended = results(M, [call("listen"), advance(5), call("tell_2")])[0]
    assert heard == ["hello"]
    assert 100 <= (ended - START).total_seconds() < 101


def _engine(dsn, make=sqlalchemy.create_engine):
    return make(dsn.replace("postgresql", "postgresql+psycopg", 1), pool_size=2)


def _add_with_sqlalchemy(engine):
    with engine.begin() as db:
        n = db.scalar(sqlalchemy.text("SELECT n FROM t WHERE id = 1"))
        db.execute(sqlalchemy.text("UPDATE t SET n = :n WHERE id = 1"), {"n": n + 1})


async def _add_with_async_sqlalchemy(engine):
    async with engine.begin() as db:
        n = await db.scalar(sqlalchemy.text("SELECT n FROM t WHERE id = 1"))
        await db.execute(sqlalchemy.text("UPDATE t SET n = :n WHERE id = 1"), {"n": n + 1})


def _add_with_pool(pool):
    with pool.connection() as db:
        (n,) = db.execute("SELECT n FROM t WHERE id = 1").fetchone()
        db.execute("UPDATE t SET n = %s WHERE id = 1", [n + 1])


async def _async_pool(dsn):
    pool = psycopg_pool.AsyncConnectionPool(dsn, min_size=2, open=False)
    await pool.open()
    return pool


async def _add_with_async_pool(pool):
    async with pool.connection() as db:
        (n,) = await (await db.execute("SELECT n FROM t WHERE id = 1")).fetchone()
        await db.execute("UPDATE t SET n = %s WHERE id = 1", [n + 1])


@pytest.mark.long
@pytest.mark.parametrize(
    ("boot", "add"),
    [
        (_engine, _add_with_sqlalchemy),
        (lambda dsn: _engine(dsn, create_async_engine), _add_with_async_sqlalchemy),
        (lambda dsn: psycopg_pool.ConnectionPool(dsn, min_size=2, open=True), _add_with_pool),
        (_async_pool, _add_with_async_pool),
    ],
    ids=["sqlalchemy", "async sqlalchemy", "pool", "async pool"],
)
def test_a_lost_update_is_found_through_pools(boot, add):
    class Survives(machine(boot, add=add)):
        # Behind a stalled holder, enough calls would exhaust any pool.
        faults = ("error", "lost_reply", "outage", "crash")

    class Counts(Survives):
        @invariant()
        def nothing_is_lost(self):
            added = sum(each.returned for each in self.calls)
            assert self.database.query("SELECT n FROM t WHERE id = 1")[0][0] >= added

    failure = search(Counts, runs=100, seed=0).failure
    assert failure.promise == "nothing_is_lost"
    assert len(failure.steps) <= 4
    assert search(Survives, runs=12, seed=0).failure is None


def test_cancelling_a_coroutine_cancels_its_statement():
    async def impatient(dsn):
        async with await psycopg.AsyncConnection.connect(dsn, autocommit=True) as db:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(db.execute(bump(1)), 5)
            return (await (await db.execute("SELECT 7")).fetchone())[0]

    M = machine(first=transaction(bump(1)), second=impatient)
    assert results(M, [hold("n1: COMMIT"), call("first"), call("second_2"), advance(6)])[1] == 7
    assert M.rows[0] == (1, 1)


def test_any_other_database_is_refused(tmp_path):
    M = machine(
        other=lambda dsn: psycopg.connect(host=str(tmp_path), dbname="mine"),
        sibling=lambda dsn: psycopg.connect(dsn, dbname="postgres"),
        wide=transaction("CREATE DATABASE more", autocommit=True),
    )
    for rule, message in [
        ("other", "mine on"),
        ("sibling", "postgres on"),
        ("wide", "CREATE DATA"),
    ]:
        with pytest.raises(Escape, match=message):
            M.replay([call(rule)])


def test_a_schema_that_does_not_load_says_why():
    class M(helpers.machine(nothing=print)):
        def __init__(self):
            super().__init__()
            self.world.postgres("CREATE TABEL t ()")

    with pytest.raises(UsageError, match=r'does not load.*"TABEL"'):
        M.replay([])
