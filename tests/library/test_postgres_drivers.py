"""One relay for every driver; the application's own URL and set-up; and the server's rules."""

import contextlib
import io
import select
import threading
import time

import pytest
from hypothesis import settings
from hypothesis.stateful import invariant, rule

from holdback import Simulation, advance, call, crash, fail, has_postgres, hold, search
from tests.helpers import machine, results

if not has_postgres():
    pytest.skip("needs psycopg and PostgreSQL: apt-get install postgresql", allow_module_level=True)

import asyncpg
import pg8000.dbapi
import psycopg
import psycopg2
import psycopg2.extras
import sqlalchemy

URL, SCHEMA, RUN = (
    "postgresql://app:secret@db.test:6000/shop",
    "CREATE TABLE t AS SELECT 0 n",
    call("run"),
)


def with_database(schema=SCHEMA, setup=None, **operations):
    class M(machine(nodes=("n1", "n2"), **operations)):
        def __init__(self):
            super().__init__()
            self.db = self.world.postgres(schema, setup, URL)

    return M


def outcome(run, *steps, **options):
    return results(with_database(run=lambda _: run(), **options), [*steps, RUN])[0]


def by_dbapi(connect):
    def add(lock):
        with contextlib.closing(connect()) as db:
            cursor = db.cursor()
            cursor.execute(f"SELECT n FROM t {lock}")
            cursor.execute("UPDATE t SET n = %s", [cursor.fetchone()[0] + 1])
            db.commit()

    return add


async def by_asyncpg(lock):
    async with asyncpg.create_pool(URL, min_size=1) as pool, pool.acquire() as db, db.transaction():
        await db.execute("UPDATE t SET n = $1", await db.fetchval(f"SELECT n FROM t {lock}") + 1)


DRIVERS = {
    "psycopg2": (by_dbapi(lambda: psycopg2.connect(URL)), psycopg2.Error),
    "pg8000": (by_dbapi(lambda: pg8000.dbapi.connect("app", "db.test", "shop", 6000)), Exception),
    "asyncpg": (by_asyncpg, Exception),
}


@pytest.mark.long
@pytest.mark.parametrize("driver", DRIVERS)
def test_a_lost_update_is_found_and_its_repair_passes(driver):
    @settings(stateful_step_count=6)
    class M(Simulation):
        lock = ""

        def __init__(self):
            super().__init__()
            self.db = self.world.postgres(SCHEMA, url=URL)
            self.node, self.calls = self.world.node("n1", id), []

        @rule()
        def add(self):
            self.calls.append(self.node.call(lambda _: DRIVERS[driver][0](self.lock)))

        @invariant()
        def nothing_is_lost(self):
            assert self.db.query("TABLE t")[0][0] >= sum(each.returned for each in self.calls)

    assert search(M, seed=0).failure.promise == "nothing_is_lost"
    M.lock = "FOR UPDATE"
    failure = search(M, runs=30, seed=0).failure
    assert failure is None, failure.report


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_dropped_connection_is_the_drivers_own_error(driver):
    add, error = DRIVERS[driver]
    assert isinstance(outcome(lambda: add(""), fail("n1: UPDATE t *")), error)


@pytest.mark.parametrize("connect", [psycopg.connect, psycopg2.connect])
def test_so_is_the_error_of_rolling_back_through_a_new_cursor(connect):
    def add():
        db = connect(URL)
        try:
            db.cursor().execute("UPDATE t SET n = 1")
        except Exception:
            db.cursor().execute("ROLLBACK")
            raise

    assert isinstance(outcome(add, fail("n1: UPDATE t *")), psycopg.Error | psycopg2.Error)


def test_psycopg2_copies_listens_and_is_shared_by_threads():
    def run():
        db, listener = psycopg2.connect(URL), psycopg2.connect(URL)
        listener.autocommit, cursor, copied = True, db.cursor(), io.StringIO()
        listener.cursor().execute("LISTEN news")
        cursor.copy_from(io.StringIO("1\n"), "t")
        sleeper = threading.Thread(target=db.cursor().execute, args=["SELECT pg_sleep(3)"])
        sleeper.start()
        time.sleep(1)
        cursor.copy_expert("COPY t TO stdout", copied)
        threading.Timer(5, lambda: (cursor.execute("NOTIFY news, 'hi'"), db.commit())).start()
        select.select([listener], [], [], 60)
        listener.poll()
        return (
            copied.getvalue(),
            [each.payload for each in listener.notifies],
            round(time.time()) % 60,
        )

    assert outcome(run) == ("0\n1\n", ["hi"], 8)


ENGINE = sqlalchemy.create_engine(URL.replace("postgresql", "postgresql+psycopg"))


def execute(statement):
    with ENGINE.begin() as db:
        result = db.execute(sqlalchemy.text(statement))
        return result.all() if result.returns_rows else None


def test_setup_runs_once_and_every_run_starts_from_what_it_left():
    def migrate():
        made.append(execute(SCHEMA))

    def use(_):
        execute(
            "ALTER TABLE t ADD IF NOT EXISTS m int"
            if time.time() % 60 > 1
            else "INSERT INTO t VALUES (1)"
        )

    class M(with_database("", migrate, run=use)):
        def __init__(self):
            super().__init__()
            assert self.world.prepare(lambda: execute("TABLE t")) == [(0,)]

    made, M.faults = [], ()
    assert search(settings(stateful_step_count=3)(M), runs=8, seed=0).failure is None
    assert len(made) == 1


def test_each_process_gets_its_own_session_from_an_inherited_pool():
    class M(with_database(run=lambda _: execute("UPDATE t SET n = n + 1 RETURNING n"))):
        def __init__(self):
            super().__init__()
            self.world.prepare(lambda: execute("TABLE t"))

    assert results(M, [hold("n1: COMMIT"), RUN, call("run_2"), crash("n1")]) == [None, [(1,)]]


DUMP = """--
-- PostgreSQL database dump
--
\\restrict abc
SET statement_timeout = 0;
SET transaction_timeout = 0;
SELECT pg_catalog.set_config('search_path', '', false);
CREATE TABLE public.t (n text);
ALTER TABLE public.t OWNER TO somebody;
COPY public.t (n) FROM stdin;
GRANT é;
\\.
GRANT ALL ON TABLE public.t TO somebody;
\\unrestrict abc
"""


def ask(*statements):
    with psycopg.connect(URL, autocommit=True) as db:
        try:
            return [db.execute(each) for each in statements][-1].fetchall()
        except psycopg.Error as error:
            return type(error).__name__


POLICY = f"""{SCHEMA}; CREATE POLICY p ON t USING (n = 1);
    ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"""


@pytest.mark.parametrize(
    "schema, statements, expected",
    [
        (DUMP, ["TABLE t"], [("GRANT é;",)]),
        (DUMP.replace("\n", "\r\n"), ["TABLE t"], [("GRANT é;",)]),
        (POLICY, ["DISCARD ALL", "TABLE t"], []),
        (SCHEMA, ["SET lock_timeout = '5 seconds'"], "InvalidParameterValue"),
        (
            SCHEMA,
            [
                "SELECT pg_sleep_until(now() + '1 day')",
                "SELECT age(current_date)::text, current_date::text",
            ],
            [("00:00:00", "2026-01-02")],
        ),
        (
            SCHEMA,
            [
                "BEGIN",
                "UPDATE t SET n = 1",
                "PREPARE TRANSACTION 'a'",
                "COMMIT PREPARED 'a'",
                "TABLE t",
            ],
            [(1,)],
        ),
        (SCHEMA, ["BEGIN", "UPDATE t SET n = 1", "PREPARE TRANSACTION 'a'", "TABLE t"], [(0,)]),
    ],
)
def test_the_servers_rules_hold_in_every_run(schema, statements, expected):
    assert [outcome(lambda: ask(*statements), schema=schema) for _ in range(2)] == [expected] * 2


@pytest.mark.parametrize(
    "setting, expected", [("lock_timeout", [(1,)]), ("statement_timeout", "QueryCanceled")]
)
def test_plpgsql_catches_a_lock_timeout_and_not_a_statement_timeout(setting, expected):
    def run():
        with psycopg.connect(URL) as holder:
            holder.execute("LOCK t")
            block = "DO $$ BEGIN LOCK t; EXCEPTION WHEN others THEN NULL; END $$"
            return ask(f"SET {setting} = '2s'", block, "SELECT 1")

    assert outcome(run) == expected


@pytest.mark.parametrize("limit, expected", [(400, "LockNotAvailable"), (4000, "DeadlockDetected")])
def test_a_short_lock_timeout_comes_before_the_check_for_a_deadlock(limit, expected):
    def cross(first, second, pause):
        locks = [f"SELECT pg_advisory_lock({each})" for each in (first, second)]
        return lambda _: ask(
            f"SET lock_timeout = {limit}", locks[0], f"SELECT pg_sleep({pause})", locks[1]
        )

    M = with_database(one=cross(1, 2, 0.5), other=cross(2, 1, 0.7))
    assert [each for each in results(M, [call("one"), call("other")]) if each != [("",)]] == [
        expected
    ]


def test_an_idle_transaction_ends_with_the_servers_own_error():
    def run():
        db = psycopg.connect(URL, options="-c idle_in_transaction_session_timeout=100")
        db.execute("SELECT 1")
        time.sleep(1)
        db.execute("SELECT 1")

    assert isinstance(
        outcome(run, raises=psycopg.Error), psycopg.errors.IdleInTransactionSessionTimeout
    )


def test_a_dead_clients_waiting_statement_still_commits():
    M = with_database(
        lock=lambda _: ask("BEGIN", "SELECT FROM t FOR UPDATE", "SELECT pg_sleep(5)"),
        add=lambda _: ask("UPDATE t SET n = 1"),
        run=lambda _: ask("TABLE t"),
    )
    assert results(M, [call("lock"), call("add_2"), crash("n2"), advance(9), RUN])[-1] == [(1,)]


def test_each_process_gets_its_own_session_from_an_inherited_psycopg2_pool():
    engine = sqlalchemy.create_engine(URL.replace("://", "+psycopg2://"))

    def add(_=None):
        with engine.begin() as db:
            return db.exec_driver_sql("UPDATE t SET n = n + 1 RETURNING n").scalar()

    class M(with_database(run=add)):
        def __init__(self):
            super().__init__()
            self.world.prepare(add)

    assert results(M, [hold("n1: COMMIT"), RUN, call("run_2")]) == [2, 3]
