"""The leases, and the fixtures built on them, as they first were."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import psycopg

SCHEMA = """
CREATE TABLE consent (id serial PRIMARY KEY, key text NOT NULL UNIQUE, text text NOT NULL);
CREATE TABLE invite (id int PRIMARY KEY, uses int NOT NULL);
INSERT INTO consent (key, text) VALUES ('invite', 'v1');
INSERT INTO invite VALUES (1, 0);
"""
SHARED_KEY, PRIVATE_KEY = "invite", "private"
_LEASES = {SHARED_KEY: 1, PRIVATE_KEY: 2}

Connection = psycopg.Connection[Any]


class Row(NamedTuple):
    id: int
    text: str


class Fixtures:
    find_sql = "SELECT id, text FROM consent WHERE key = %s LIMIT 1"

    def __init__(self, dsn: str) -> None:
        self.dsn = dsn

    def connect(self) -> Connection:
        """Commits at the end of a `with`, or rolls back after a failure."""
        return psycopg.connect(self.dsn)

    @contextlib.contextmanager
    def lease(self, key: str = SHARED_KEY, shared: bool = False) -> Iterator[Connection]:
        with self.connect() as db:
            self.lock(db, key, shared)
            yield db

    def lock(self, db: Connection, key: str, shared: bool) -> None:
        if shared:
            db.execute("SELECT pg_advisory_xact_lock_shared(%s)", [_LEASES[key]])
        else:
            db.execute("SELECT pg_advisory_xact_lock(%s)", [_LEASES[key]])

    def find(self, db: Connection, key: str = SHARED_KEY) -> Row | None:
        found = db.execute(self.find_sql.encode(), [key]).fetchone()
        return Row(*found) if found else None

    def find_or_create(self, db: Connection, key: str) -> Row:
        create = "INSERT INTO consent (key, text) VALUES (%s, 'v1') RETURNING id, text"
        return self.find(db, key) or Row(*db.execute(create, [key]).fetchall()[0])

    def remove(self, db: Connection, key: str = SHARED_KEY) -> None:
        db.execute("DELETE FROM consent WHERE key = %s", [key])

    def restore(self, db: Connection, key: str, snapshot: Row | None) -> None:
        self.remove(db, key)
        if snapshot is not None:
            db.execute("INSERT INTO consent VALUES (%s, %s, %s)", [snapshot.id, key, snapshot.text])

    def ensure(self, key: str = SHARED_KEY) -> Row:
        with self.lease(key), self.connect() as db:
            return self.find_or_create(db, key)

    def with_consent(self) -> Row:
        while True:
            self.ensure()
            with self.lease(shared=True), self.connect() as db:
                if row := self.find(db):
                    return row

    def take_away(self, key: str, set_up: Callable[[], None]) -> Row | None:
        with self.lease(key) as db:
            snapshot = self.find(db, key)
            self.remove(db, key)
            set_up()
        return snapshot

    @contextlib.contextmanager
    def missing_consent(
        self, key: str = SHARED_KEY, set_up: Callable[[], None] = lambda: None
    ) -> Iterator[Row | None]:
        """The body runs with the row absent, and is given what it was."""
        snapshot = self.take_away(key, set_up)
        try:
            yield snapshot
        finally:
            with self.lease(key) as db:
                self.restore(db, key, snapshot)

    @contextlib.contextmanager
    def mutable_consent(self) -> Iterator[Row]:
        """The body may change the row."""
        with self.lease():
            with self.connect() as db:
                snapshot = self.find(db)
                row = snapshot or self.find_or_create(db, SHARED_KEY)
            try:
                yield row
            finally:
                with self.connect() as db:
                    self.restore(db, SHARED_KEY, snapshot)
