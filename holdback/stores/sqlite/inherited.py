"""Connections that a process did not open, such as the one in a pool that was filled at import.

Each process gets one of its own, to the run's copy of the database, and the inherited one passes
everything on to that. Until somebody writes, a real database is read where it is.
"""

import contextlib
import functools
import sqlite3
import weakref
from sqlite3 import Connection, Cursor

from holdback.adapter import (
    Patch,
    Scheduler,
    Store,
    Task,
    UsageError,
    current_scheduler,
    current_task,
    forward,
    is_copied,
    is_real,
    may_change,
)
from holdback.stores.sqlite import existing
from holdback.stores.sqlite.connections import Databases, query
from holdback.stores.sqlite.functions import Unsimulated
from holdback.stores.sqlite.likeness import Likeness, can_be_imitated

_bind_cursor = Cursor.__init__
_MEMBERS = {
    name: member
    for name, member in vars(Connection).items()
    if (name[0].islower() and not name.startswith("execute")) or name == "__exit__"
}


class Inherited(Store):
    # The one whose patches are in place.
    forwarding: "Inherited | None" = None

    def __init__(self, scheduler: Scheduler) -> None:
        self._databases = scheduler.state(Databases)
        # By the id of the original, which each keeps alive.
        self._likenesses: dict[int, Likeness] = {}
        self._paths: dict[int, tuple[Connection, str]] = {}
        self._own: dict[tuple[int, object], Connection] = {}
        self._originals: dict[int, Connection] = {}
        self._moved: weakref.WeakKeyDictionary[Cursor, Connection] = weakref.WeakKeyDictionary()

    def connection_for(self, task: Task | None, given: Connection, writes: bool) -> Connection:
        process = task.process if task else None
        original = self._originals.get(id(given), given)
        if own := self._own.get((id(original), process)):
            return own
        if id(original) not in self._likenesses:
            if not self._needs_another(task, original, writes):
                return original
            self._learn(original)
        likeness = self._likenesses[id(original)]
        if task is None and is_real(likeness.name.path) and not is_copied(likeness.name.path):
            return original
        likeness.name.located(writes=not likeness.name.only_reads)
        own = self._own[id(original), process] = likeness.connect()
        self._originals[id(own)] = original
        return own

    def _needs_another(self, task: Task | None, connection: Connection, writes: bool) -> bool:
        tracked = self._databases.find(connection)
        path = tracked.path if tracked else self._path_of(connection)
        if not path:
            return False
        if not (is_real(path) or tracked or existing.attached(connection)[0]):  # it is in memory
            if not can_be_imitated(connection):
                raise UsageError(
                    "The nodes have a copy of this database in memory, which a connection from "
                    "before the run cannot see while it has a transaction. Read with world.look."
                )
            return True
        if not is_real(path):
            maker = tracked.maker if tracked else None
            is_inherited = task is not None and maker is not None and maker is not task.process
            return is_inherited and can_be_imitated(connection)
        is_stale = is_copied(path)
        if not is_stale and (not writes or may_change(path) or (tracked and tracked.maker)):
            return False
        if is_stale and task is None and not can_be_imitated(connection):
            raise UsageError(
                f"The nodes have changed a copy of {path}, which this connection cannot see "
                "while it has a transaction, a temporary table or an attached database. "
                "Open another for the check."
            )
        return can_be_imitated(connection)

    def _path_of(self, connection: Connection) -> str:
        if id(connection) not in self._paths:
            self._paths[id(connection)] = (connection, existing.attached(connection)[0])
        return self._paths[id(connection)][1] or self._databases.copies.of_connection(connection)

    def _learn(self, original: Connection) -> None:
        tracked = self._databases.find(original)
        timeout = (
            tracked.timeout if tracked else query(original, "PRAGMA busy_timeout")[0][0] / 1000
        )
        self._likenesses[id(original)] = Likeness(original, self._path_of(original), timeout)
        if Inherited.forwarding is None:  # only now, so that other programs do not pay for it
            Inherited.forwarding = self
            for patch in _forwarding():
                patch.apply()

    def stand_in(self, connection: Connection) -> Connection:
        task = current_task()
        return self._own.get((id(connection), task.process if task else None), connection)

    def move(self, cursor: Cursor, connection: Connection) -> None:
        original = self._originals.get(id(cursor.connection), cursor.connection)
        self._moved.setdefault(cursor, original)
        _bind(cursor, connection)

    def close(self) -> None:
        if Inherited.forwarding is self:
            Inherited.forwarding = None
            for patch in _forwarding():
                patch.revert()
        for cursor, original in list(self._moved.items()):
            with contextlib.suppress(sqlite3.ProgrammingError):
                _bind(cursor, original)


def _bind(cursor: Cursor, connection: Connection) -> None:
    kept = cursor.row_factory, cursor.arraysize
    _bind_cursor(cursor, connection)
    cursor.row_factory, cursor.arraysize = kept


def for_caller(connection: Connection, writes: bool) -> Connection:
    """The connection that the running code is to use in place of that one."""
    scheduler, task = current_scheduler(), current_task()
    if scheduler is None or isinstance(connection, Unsimulated):
        return connection
    tracked = scheduler.state(Databases).find(connection)
    if task is not None:
        if tracked is not None and tracked.maker is task.process and not tracked.is_real:
            return connection
        task.stop_if_dead()
    return scheduler.state(Inherited).connection_for(task, connection, writes)


def adopt(cursor: Cursor, writes: bool) -> Connection:
    """Moves the cursor to the connection that the running code is to use."""
    connection = for_caller(cursor.connection, writes)
    if connection is not cursor.connection and (scheduler := current_scheduler()):
        scheduler.state(Inherited).move(cursor, connection)
    return connection


def _stand_in(connection: Connection) -> Connection:
    state = Inherited.forwarding
    return state.stand_in(connection) if state and current_scheduler() else connection


@functools.cache
def _forwarding() -> list[Patch]:
    return forward(Connection, _MEMBERS, _stand_in)
