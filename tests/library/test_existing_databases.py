"""No task changes a database that was there before the run, however it gets at it."""

import contextlib
import sqlite3
from types import SimpleNamespace

import pytest

from holdback import Escape, call
from tests.helpers import machine, results, simulate

WRITE = "INSERT INTO t VALUES (x'01')"


@pytest.fixture
def real(tmp_path):
    path = tmp_path / "café mode=ro.db"
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(f"CREATE TABLE t (n); {WRITE}")
        before, cursor = path.read_bytes(), db.cursor()
        yield SimpleNamespace(path=path, db=db, cursor=cursor, bound=cursor.execute)
        assert db.execute("SELECT * FROM t").fetchall() == [(b"\1",)]
    assert path.read_bytes() == before


def attach(real, node):
    db = sqlite3.connect(":memory:", isolation_level=None)
    db.execute("ATTACH ? AS other", [str(real.path)])
    db.execute("DELETE FROM other.t")


def through_a_link(real, node):
    (node.disk / "link").symlink_to(real.path)
    sqlite3.connect(node.disk / "link").execute("DROP TABLE t")


WAYS = {
    "connect": lambda real, _: sqlite3.connect(real.path).execute("DROP TABLE t"),
    "uri": lambda real, _: sqlite3.connect(f"{real.path.as_uri()}?x=mode=ro", uri=True),
    "link": through_a_link,
    "attach": attach,
    "execute": lambda real, _: real.db.execute(WRITE),
    "semicolon": lambda real, _: real.db.execute(f"; /* SELECT */ {WRITE}"),
    "with": lambda real, _: real.db.execute("WITH a AS (SELECT 1) REPLACE INTO t SELECT * FROM a"),
    "cursor": lambda real, _: real.cursor.execute(WRITE),
    "bound method": lambda real, _: real.bound("DROP TABLE t"),
    "many": lambda real, _: real.db.executemany("INSERT INTO t VALUES (?)", [[1], [2]]),
    "script": lambda real, _: real.db.executescript(f"SELECT 1; {WRITE}"),
    "pragma": lambda real, _: real.db.execute("PRAGMA user_version = 7"),
    "journal": lambda real, _: real.db.execute("PRAGMA journal_mode = WAL"),
    "vacuum": lambda real, _: real.db.execute("VACUUM"),
    "backup": lambda real, _: sqlite3.connect(":memory:").backup(real.db),
    "blob": lambda real, _: real.db.blobopen("t", "n", 1).write(b"\2"),
    "deserialize": lambda real, _: real.db.deserialize(b""),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_write_is_refused(real, way):
    with pytest.raises(Escape, match="existing database"):
        simulate(lambda node: WAYS[way](real, node))


@pytest.mark.parametrize("attaches", [False, True])
def test_so_is_one_through_a_connection_that_the_machine_opened(real, attaches):
    class M(machine(run=lambda _: M.last.db.execute(WRITE))):
        def __init__(self):
            super().__init__()
            self.db = sqlite3.connect(":memory:" if attaches else real.path)
            self.db.executescript(f"ATTACH '{real.path}' AS other" * attaches)

    with pytest.raises(Escape, match="existing database"):
        M.replay([call("run")])


def test_an_open_transaction_or_blob_is_left_to_its_owner(real):
    with real.db.blobopen("t", "n", 1) as blob, pytest.raises(Escape, match="blob"):
        simulate(lambda _: blob.write(b"\2"))
    real.db.execute(WRITE)
    with pytest.raises(Escape, match="transaction"):
        simulate(lambda _: real.db.commit())
    assert real.db.in_transaction
    real.db.rollback()


def test_reading_works_and_closing_does_not_reach_it(real):
    def run(_):
        other = sqlite3.connect(f"{real.path.as_uri()}?mode=ro", uri=True)
        counts = [db.execute("SELECT count(*) FROM t").fetchone() for db in (real.db, other)]
        real.db.close()
        return counts

    assert simulate(run) == [(1,), (1,)]


@pytest.mark.parametrize("reopens", [False, True])
def test_a_database_in_memory_is_put_back_after_each_run(reopens):
    def connect():
        return sqlite3.connect("file:kept?mode=memory&cache=shared", uri=True)

    def add(_):
        with connect() if reopens else db as own:
            own.execute(WRITE)
        return own.execute("SELECT count(*) FROM t").fetchone()[0]

    with contextlib.closing(connect()) as db:
        db.execute("CREATE TABLE t (n)")
        M = machine(add=add)
        assert [results(M, [call("add")] * 2) for _ in range(2)] == [[1, 2], [1, 2]]
        assert db.execute("SELECT * FROM t").fetchall() == []
