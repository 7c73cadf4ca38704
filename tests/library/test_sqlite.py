"""SQLite: busy waits where real SQLite has them, and the ways in which programs use it."""

import sqlite3
import threading
import time

import pytest
import sqlite_utils

from holdback import advance, call, hold, release
from tests.helpers import machine, results, simulate

READ, WRITE = "SELECT * FROM t", "INSERT INTO t VALUES (1)"


@pytest.mark.parametrize(
    ("journal", "script", "seconds"),
    [
        *((mode, ["a BEGIN IMMEDIATE", "b BEGIN IMMEDIATE"], 5) for mode in ("DELETE", "WAL")),
        *((mode, ["a BEGIN IMMEDIATE", f"b {WRITE}"], 5) for mode in ("DELETE", "WAL")),
        *((mode, ["a BEGIN IMMEDIATE", "b BEGIN", f"b {WRITE}"], 5) for mode in ("DELETE", "WAL")),
        *(
            (mode, ["a BEGIN IMMEDIATE", "b BEGIN", f"b {READ}", f"b {WRITE}"], 0)
            for mode in ("DELETE", "WAL")
        ),
        ("DELETE", ["a BEGIN", f"a {READ}", "b BEGIN", f"b {WRITE}", "b COMMIT"], 5),
        ("WAL", ["b BEGIN", f"b {READ}", f"a {WRITE}", f"b {WRITE}"], 0),
        ("DELETE", ["a BEGIN IMMEDIATE", "b PRAGMA journal_mode = WAL"], 0),
        ("WAL", ["a BEGIN IMMEDIATE", "b PRAGMA busy_timeout = 2000", f"b {WRITE}"], 2),
    ],
)
def test_a_busy_database_is_waited_for_only_where_sqlite_waits(journal, script, seconds):
    def run(node):
        both = {name: sqlite3.connect(node.disk / "db", isolation_level=None) for name in "ab"}
        both["a"].executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE t (n)")
        began = time.monotonic()
        for line in script[:-1]:
            both[line[0]].execute(line[2:]).fetchall()
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            both["b"].execute(script[-1][2:])
        return time.monotonic() - began

    assert simulate(run) == pytest.approx(seconds, abs=0.001)


class Custom(sqlite3.Connection):
    def add(self):
        with self:
            self.execute(WRITE)


def with_a_factory(path):
    sqlite3.connect(path, factory=Custom).add()


def with_sqlalchemy(path):
    sqlalchemy = pytest.importorskip("sqlalchemy")
    with sqlalchemy.create_engine(f"sqlite:///{path}").begin() as connection:
        connection.execute(sqlalchemy.text(WRITE))


def with_sqlite_utils(path):
    sqlite_utils.Database(path)["t"].insert({"n": 1})


@pytest.mark.parametrize("add", [with_a_factory, with_sqlalchemy, with_sqlite_utils])
def test_a_commit_can_be_held_and_another_node_waits_behind_it(add):
    def connect():
        return sqlite3.connect(M.last.world.disk / "db")

    M = machine(
        nodes=("n1", "n2"),
        create=lambda _: connect().execute("CREATE TABLE t (n)") and None,
        add=lambda _: add(M.last.world.disk / "db") or round(time.time() % 100, 4),
        count=lambda _: len(connect().execute(READ).fetchall()),
    )
    steps = [call("create"), hold("n1: COMMIT"), call("add"), call("add_2"), call("count")]
    steps += [advance(2), release("n1: COMMIT"), call("count")]
    assert results(M, steps) == [None, 2, 2, 0, 2]


def test_a_connection_refuses_another_thread_unless_told_not_to():
    def run(_):
        seen = []

        def use(connection):
            try:
                seen.append(connection.execute("SELECT 1").fetchone())
            except sqlite3.ProgrammingError:
                seen.append("refused")

        for check in (True, False):
            connection = sqlite3.connect(":memory:", check_same_thread=check)
            (thread := threading.Thread(target=use, args=[connection])).start()
            thread.join()
        return seen

    assert simulate(run) == ["refused", (1,)]
