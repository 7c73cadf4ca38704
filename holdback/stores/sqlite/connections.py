"""What a run knows of its SQLite connections and databases."""

import contextlib
import os
import sqlite3
import weakref
from collections.abc import Callable
from sqlite3 import Connection, Cursor
from typing import Any

from holdback.adapter import (
    Scheduler,
    Store,
    Table,
    Task,
    acting_as,
    world_path,
)
from holdback.stores.sqlite import existing, functions
from holdback.stores.sqlite.functions import Unsimulated

_execute, _rollback = Cursor.execute, Connection.rollback
_close, _backup = Connection.close, Connection.backup
# Which databases in memory are one and the same cannot be asked, so all count as one.
_MEMORY = ":memory:"


class WeakConnection(Connection):
    """Unlike its base, this can be referred to weakly, so dropping it still frees its locks."""


def query(connection: Connection, sql: str) -> list[Any]:
    return _execute(Cursor(connection), sql).fetchall()


class Tracked:
    def __init__(self, connection: Connection, path: str, timeout: float) -> None:
        try:
            self.get: Callable[[], Connection | None] = weakref.ref(connection)
        except TypeError:
            self.get = lambda: connection
        self.path = path
        self.name = world_path(path) or os.path.basename(path) or ":memory:"
        self.timeout = timeout
        # Its databases, attached ones included. SQLite locks each as a whole.
        self.spaces: tuple[object, ...] = (path or _MEMORY,)
        self.committed_changes = 0
        # Who may use it, if it checks: a thread of the program's own, or None for the others.
        self.thread: tuple[Task | None] | None = None
        self.user: Task | None = None
        self.cursors: weakref.WeakSet[Cursor] = weakref.WeakSet()
        self.adopted = self.made_by_task = False
        # Its files from before the run, by their numbers on this connection.
        self.existing: dict[int, str] = {}
        # For a database in memory from before the run: what to put back afterwards.
        self.original: Connection | None = None

    def keep_original(self, connection: Connection) -> None:
        self.original = Unsimulated(":memory:")
        _backup(connection, self.original)

    def release(self) -> None:
        connection = self.get()
        if connection is None:
            return
        with contextlib.suppress(sqlite3.ProgrammingError):  # closed already
            # A half-read cursor would keep its read lock past the close.
            for cursor in list(self.cursors):
                Cursor.close(cursor)
            if self.adopted or self.original:
                _rollback(connection)
            if self.original is not None:
                _backup(self.original, connection)
                _close(self.original)
                self.original = None
            if self.adopted:
                query(connection, f"PRAGMA busy_timeout = {round(self.timeout * 1000)}")
            else:
                _close(connection)


class Databases(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        self.connections: dict[int, Tracked] = {}
        self.waiters: list[Task] = []
        self.paths: dict[str, str] = {}
        self.blobs: weakref.WeakSet[sqlite3.Blob] = weakref.WeakSet()
        # The URIs of databases in memory that several connections share.
        self.shared: set[str] = set()
        self.keepers: list[Connection] = []
        self._seen: dict[str, dict[str, Table]] = {}

    def is_existing(self, path: str) -> bool:
        """Whether the file is somebody's data from before the run."""
        path = os.path.realpath(path)
        outside = path not in self.paths and world_path(path) is None
        return outside and os.path.isfile(path) and os.path.getsize(path) > 0

    def find_existing(self, tracked: Tracked, connection: Connection) -> None:
        with acting_as(None):
            paths = existing.attached(connection)
            tracked.existing = {n: path for n, path in paths.items() if self.is_existing(path)}
        tracked.spaces = tuple(path or _MEMORY for path in paths.values())
        for number, path in paths.items():
            if path and number not in tracked.existing:
                self.paths.setdefault(path, world_path(path) or os.path.basename(path))

    def add(self, connection: Connection, path: str, timeout: float) -> Tracked:
        tracked = self.connections[id(connection)] = Tracked(connection, path, timeout)
        functions.override(connection)
        return tracked

    def of(self, task: Task, connection: Connection) -> Tracked:
        tracked = self.connections.get(id(connection))
        if tracked is None or tracked.get() is not connection:
            # Opened before the simulation, at import time for example.
            path = existing.attached(connection)[0]
            if connection.in_transaction:
                existing.refuse(task, "uses a transaction that is open on", path)
            timeout = query(connection, "PRAGMA busy_timeout")[0][0] / 1000
            query(connection, "PRAGMA busy_timeout = 0")
            tracked = self.add(connection, path, timeout)
            tracked.adopted = True
            if not path:
                tracked.keep_original(connection)
        if not tracked.made_by_task:  # the machine's own code may have attached anything
            self.find_existing(tracked, connection)
        return tracked

    def snapshot(self) -> dict[str, Table]:
        for path, name in self.paths.items():
            # While a writer locks readers out, the committed rows are those last seen.
            with contextlib.suppress(sqlite3.Error):
                self._seen[path] = _read_tables(path, name) if os.path.exists(path) else {}
        return {name: table for tables in self._seen.values() for name, table in tables.items()}

    def close(self) -> None:
        # What is put back goes last, when no other connection has it locked.
        for tracked in sorted(self.connections.values(), key=lambda each: bool(each.original)):
            tracked.release()


def _read_tables(path: str, name: str) -> dict[str, Table]:
    tables: dict[str, Table] = {}
    with contextlib.closing(Unsimulated(path, timeout=0)) as reader:
        listing = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY 1"
        for (table,) in query(reader, listing):
            quoted = table.replace('"', '""')
            cursor = _execute(Cursor(reader), f'SELECT * FROM "{quoted}" LIMIT 1000')
            columns = [column[0] for column in cursor.description]
            tables[f"SQLite {name}: {table}"] = (columns, [list(row) for row in cursor])
    return tables
