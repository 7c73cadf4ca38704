"""What a run knows of its SQLite connections and databases."""

import contextlib
import os
import sqlite3
import weakref
from collections.abc import Callable
from sqlite3 import Connection, Cursor
from typing import Any

from holdback.adapter import (
    Process,
    Scheduler,
    Store,
    Table,
    Task,
    acting_as,
    is_copied,
    is_own_thread,
    is_real,
    may_change,
    world_path,
)
from holdback.stores.sqlite import existing, functions
from holdback.stores.sqlite.functions import Unsimulated
from holdback.stores.sqlite.in_memory import Copies

_execute, _rollback = Cursor.execute, Connection.rollback
_close, _backup = Connection.close, Connection.backup
# Which databases in memory are one and the same cannot be asked, so all count as one.
_MEMORY = ":memory:"


class WeakConnection(Connection):
    """Unlike its base, this can be referred to weakly, so dropping it still frees its locks."""


def query(connection: Connection, sql: str) -> list[Any]:
    return _execute(Cursor(connection), sql).fetchall()


def _space(path: str) -> str:
    """The same for a real database and for its copy."""
    return world_path(path) or os.path.basename(path) or _MEMORY


def thread_of(task: Task) -> Task | None:
    # Boots and calls stand for the process's main thread, however many of them overlap.
    return task if is_own_thread(task) else None


class Tracked:
    def __init__(self, connection: Connection, path: str, timeout: float) -> None:
        try:
            self.get: Callable[[], Connection | None] = weakref.ref(connection)
        except TypeError:
            self.get = lambda: connection
        self.path = path
        self.name = _space(path)
        self.timeout = timeout
        # Its databases, attached ones included. SQLite locks each as a whole.
        self.spaces: tuple[object, ...] = (_space(path),)
        self.is_real = bool(path) and is_real(path)
        self.committed_changes = 0
        # Who may use it, if it checks: a thread of the program's own, or None for the others.
        self.thread: tuple[Task | None] | None = None
        self.user: Task | None = None
        self.cursors: weakref.WeakSet[Cursor] = weakref.WeakSet()
        self.adopted = False
        self.maker: Process | None = None
        # Its real files, by their numbers on this connection.
        self.existing: dict[int, str] = {}
        # For a database in memory from before the run: what to put back afterwards.
        self.original: Connection | None = None

    def check_thread(self, task: Task) -> None:
        if self.thread is not None and self.thread[0] is not thread_of(task):
            raise sqlite3.ProgrammingError(
                "SQLite objects created in a thread can only be used in that same thread."
            )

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
        self.copies = Copies()
        self.keepers: list[Connection] = []
        self._seen: dict[str, dict[str, Table]] = {}

    def find(self, connection: Connection) -> Tracked | None:
        tracked = self.connections.get(id(connection))
        return tracked if tracked is not None and tracked.get() is connection else None

    def find_existing(self, tracked: Tracked, connection: Connection) -> None:
        with acting_as(None):
            paths = existing.attached(connection)
        tracked.spaces = tuple(map(_space, paths.values()))
        files = {number: path for number, path in paths.items() if path}
        tracked.existing = {n: p for n, p in files.items() if is_real(p) and not may_change(p)}
        for path in files.values():
            if not is_real(path):
                self.paths.setdefault(path, _space(path))

    def add(self, connection: Connection, path: str, timeout: float) -> Tracked:
        tracked = self.connections[id(connection)] = Tracked(connection, path, timeout)
        functions.override(connection)
        return tracked

    def of(self, task: Task, connection: Connection) -> Tracked:
        tracked = self.find(connection)
        if tracked is None:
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
        if tracked.maker is None:  # the machine's own code may have attached anything
            self.find_existing(tracked, connection)
        for path in filter(is_copied, tracked.existing.values()):
            existing.refuse(task, "reads past the run's copy of", path)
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
