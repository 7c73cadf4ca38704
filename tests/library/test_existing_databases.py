"""No task changes a database that was there before the run, however it gets at it."""

import contextlib
import os
import sqlite3
from types import SimpleNamespace

import pytest

from holdback import Escape, call, restart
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
    assert os.listdir(tmp_path) == [path.name]


def attach(real, node):
    db = sqlite3.connect(":memory:", isolation_level=None)
    db.execute("ATTACH ? AS other", [str(real.path)])
    db.execute("DELETE FROM other.t")


def through_a_link(real, node):
    (node.disk / "link").symlink_to(real.path)
    sqlite3.connect(node.disk / "link").executescript(DELETE)


def vacuum_into(real, _):
    real.db.execute("VACUUM INTO ? || '2'", [str(real.path)])
    assert sqlite3.connect(f"{real.path}2").execute("SELECT * FROM t").fetchall() == ONE


def restore(real, _):
    (source := sqlite3.connect(":memory:")).execute("CREATE TABLE t (n)")
    source.backup(real.db)


def write_blob(real, _):
    with real.db.blobopen("t", "n", 1) as blob:
        blob.write(b"\2")


ONE, TWO, DELETE = [(b"\1",)], [(b"\1",)] * 2, "DELETE FROM t"
WAYS = {
    "connect": (lambda real, _: sqlite3.connect(real.path).executescript(DELETE), []),
    "uri": (
        lambda real, _: sqlite3.connect(f"{real.path.as_uri()}?x=mode=ro", uri=True).executescript(
            DELETE
        ),
        [],
    ),
    "relative": (
        lambda real, _: (
            os.chdir(real.path.parent) or sqlite3.connect(real.path.name).executescript(DELETE)
        ),
        [],
    ),
    "link": (through_a_link, []),
    "attach": (attach, []),
    "execute": (lambda real, _: real.db.execute(WRITE), TWO),
    "semicolon": (lambda real, _: real.db.execute(f"; /* SELECT */ {WRITE}"), TWO),
    "with": (
        lambda real, _: real.db.execute("WITH a AS (SELECT x'01') REPLACE INTO t SELECT * FROM a"),
        TWO,
    ),
    "cursor": (lambda real, _: real.cursor.execute(WRITE), TWO),
    "bound method": (lambda real, _: real.bound(DELETE), []),
    "many": (lambda real, _: real.db.executemany("INSERT INTO t VALUES (?)", [[b"\1"]]), TWO),
    "script": (lambda real, _: real.db.executescript(f"SELECT 1; {WRITE}"), TWO),
    "pragma": (lambda real, _: real.db.execute("PRAGMA user_version = 7"), ONE),
    "journal": (lambda real, _: real.db.execute("PRAGMA journal_mode = WAL").fetchall(), ONE),
    "vacuum": (lambda real, _: real.db.execute("VACUUM"), ONE),
    "vacuum into": (vacuum_into, ONE),
    "backup": (restore, []),
    "blob": (write_blob, [(b"\2",)]),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_write_goes_to_a_copy_that_other_nodes_and_checks_see(real, way):
    write, expected = WAYS[way]
    seen = []

    def rows(db):
        return db.execute("SELECT * FROM t").fetchall()

    def look(_):
        seen.extend(map(rows, (real.db, sqlite3.connect(real.path), M.last.db)))

    class M(machine(nodes="ab", run=lambda node: (write(real, node), real.db.commit()), look=look)):
        def __init__(self):
            super().__init__()
            self.db = sqlite3.connect(real.path)

        def teardown(self):
            look(None)
            self.db.close()

    M.replay([call("run"), call("look_2")])
    assert seen == [expected] * 6


def test_each_process_has_its_own_transaction_on_an_inherited_connection(real):
    def look(_):
        return real.db.in_transaction, real.db.execute("SELECT * FROM t").fetchall()

    M = machine(nodes="ab", write=lambda _: real.db.execute(WRITE).rowcount, look=look)
    steps = [call("write"), call("look"), call("look_2"), restart("a"), call("look")]
    assert results(M, steps) == [1, (True, TWO), (False, ONE), (False, ONE)]


def test_an_inherited_connection_keeps_its_settings_and_functions(real, monkeypatch):
    class Longest:
        text = ""

        def step(self, text):
            self.text = max(self.text, text, key=len)

        def finalize(self):
            return self.text

    monkeypatch.setitem(sqlite3.converters, "LOUD", bytes.upper)
    db = sqlite3.connect(real.path, detect_types=sqlite3.PARSE_DECLTYPES, isolation_level=None)
    db.row_factory = sqlite3.Row
    db.execute("PRAGMA foreign_keys = ON")
    db.create_function("twice", 1, lambda text: text * 2)
    db.create_aggregate("longest", 1, Longest)
    db.create_collation("backwards", lambda a, b: (a < b) - (a > b))

    def run(_):
        for _ in db.execute("SELECT * FROM t UNION ALL SELECT 1 UNION ALL SELECT 2"):
            db.execute("CREATE TABLE IF NOT EXISTS u (a LOUD UNIQUE)")
        db.execute("INSERT INTO u VALUES ('a'), (twice('b'))")
        return (
            [row["a"] for row in db.execute("SELECT a FROM u ORDER BY a COLLATE backwards")],
            db.execute("SELECT longest(a) FROM u").fetchone()[0],
            db.execute("PRAGMA foreign_keys").fetchone()[0],
            db.in_transaction,
        )

    with contextlib.closing(db):
        assert simulate(run) == ([b"BB", b"A"], "bb", 1, False)


def test_a_connection_that_only_reads_stays_so_and_sees_the_copy(real):
    def run(_):
        readers = [early, sqlite3.connect(uri, uri=True)]
        real.db.executescript(WRITE)
        for reader in readers:
            assert reader.execute("SELECT * FROM t").fetchall() == TWO
            with pytest.raises(sqlite3.OperationalError, match="readonly"):
                reader.execute(WRITE)

    with contextlib.closing(
        early := sqlite3.connect(uri := f"{real.path.as_uri()}?mode=ro", uri=True)
    ):
        simulate(run)


def test_an_engine_whose_pool_was_filled_at_import(real):
    sqlalchemy = pytest.importorskip("sqlalchemy")
    engine = sqlalchemy.create_engine(f"sqlite:///{real.path}")

    def add(_):
        with engine.begin() as connection:
            connection.exec_driver_sql(WRITE)
            return connection.exec_driver_sql("SELECT count(*) FROM t").scalar()

    engine.connect().close()
    M = machine(nodes="ab", add=add)
    assert [results(M, [call("add"), call("add_2")]) for _ in range(2)] == [[2, 3]] * 2
    engine.dispose()


def test_a_write_is_refused_where_the_connection_cannot_be_moved(real):
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.execute("ATTACH ? AS other", [str(real.path)])
        with pytest.raises(Escape, match="writes to the existing database"):
            simulate(lambda _: db.execute(WRITE))
        with pytest.raises(Escape, match="reads past the run's copy"):
            simulate(lambda _: (real.db.executescript(WRITE), db.execute("SELECT * FROM t")))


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
