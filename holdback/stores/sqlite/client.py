"""Real SQLite, with each statement a point and each busy wait in simulated time."""

import contextlib
import functools
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from sqlite3 import Connection, Cursor
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from holdback.adapter import (
    SECOND,
    Patch,
    Point,
    Task,
    acting_as,
    current_scheduler,
    current_task,
    injected,
    intercept,
    is_own_thread,
    note_written,
    rebind_methods_of,
    refuse_outside_tasks,
    regions,
    register,
    simulate,
    wake_all,
)
from holdback.stores.sqlite import existing
from holdback.stores.sqlite.connections import Databases, Tracked, WeakConnection, query
from holdback.stores.sqlite.functions import Unsimulated

_commit, _rollback = Connection.commit, Connection.rollback
_READS = ("SELECT", "PRAGMA", "EXPLAIN", "VALUES", "WITH")
_ROUTINE = re.compile(r"PRAGMA |CREATE (TABLE|INDEX)|\(empty\)")
_ENDINGS = ("COMMIT", "END", "RELEASE")
# SQLite's own longest pause between two tries for a lock.
_RETRY_EVERY = 0.1


def _connect(real: Any, *args: Any, **kwargs: Any) -> Any:
    if current_scheduler() is not None and len(args) < 6:
        kwargs.setdefault("factory", WeakConnection)
    return real(*args, **kwargs)


_PARAMETERS = ("database", "timeout", "detect_types", "isolation_level", "check_same_thread")
_MORE_PARAMETERS = ("factory", "cached_statements", "uri")


def _init(real: Any, connection: Connection, *args: Any, **kwargs: Any) -> None:
    scheduler, task = current_scheduler(), current_task()
    if scheduler is None or isinstance(connection, Unsimulated):
        real(connection, *args, **kwargs)
        return
    options = dict(zip(_PARAMETERS + _MORE_PARAMETERS, args, strict=False)) | kwargs
    database = options.pop("database")
    path = os.fsdecode(database)
    asked: dict[str, list[str]] = {}
    if path.startswith("file:"):
        uri = urlsplit(path)
        path, asked = unquote(uri.path), parse_qs(uri.query)
    name, path = path, "" if path == ":memory:" or asked.get("mode") == ["memory"] else path
    only_reads = asked.get("mode") == ["ro"] or asked.get("immutable") == ["1"]
    state = scheduler.state(Databases)
    if task is not None:
        task.stop_if_dead()
    with acting_as(None):
        path = path and os.path.realpath(path)
        is_existing = state.is_existing(path)
    if is_existing and task is None:
        real(connection, *args, **kwargs)
        return
    if is_existing and task is not None and not only_reads:
        existing.refuse(task, "opens", path)
    real(connection, database, **options | {"timeout": 0, "check_same_thread": False})
    tracked = state.add(connection, path, options.get("timeout", 5.0))
    if path and not is_existing:
        state.paths[path] = tracked.name
    elif not path and asked.get("cache") == ["shared"] and name not in state.shared:
        # A connection from before the run may be keeping it alive.
        state.shared.add(name)
        keeper = Unsimulated(database, uri=True)
        state.add(keeper, "", 0).keep_original(keeper)
        state.keepers.append(keeper)
    if task is not None:
        tracked.made_by_task = True
        if options.get("check_same_thread", True):
            tracked.thread = (_thread_of(task),)

        def on_death() -> None:
            tracked.release()
            wake_all(state.waiters)

        task.process.on_death.append(on_death)


def _thread_of(task: Task) -> Task | None:
    # Boots and calls stand for the process's main thread, however many of them overlap.
    return task if is_own_thread(task) else None


@functools.lru_cache(maxsize=2048)
def _describe(sql: str) -> tuple[str, str, bool]:
    text = " ".join(sql.split()).rstrip(";")
    word = re.match(r"(?:[\s;]+|--[^\n]*|/\*.*?\*/)*(\w*)", sql, re.DOTALL)
    verb = word[1].upper() if word else ""
    changes = verb == "WITH" and re.search(
        r"\b(INSERT|REPLACE|UPDATE|DELETE)\b", sql, re.IGNORECASE
    )
    return text or "(empty)", verb, verb not in _READS or bool(changes)


@functools.lru_cache(maxsize=2048)
def _point(sql: str, spaces: tuple[object, ...], is_idle: bool) -> Point:
    text, verb, writes = _describe(sql)
    writes |= verb == "PRAGMA"
    touched = tuple(map(regions.whole, spaces))
    first, _, rest = text.partition(" ")
    return Point(
        *("statement", first, rest, touched * (not writes), touched * writes, "SQLite"),
        is_routine=is_idle or bool(_ROUTINE.match(text)),
    )


def _would_wait(connection: Connection, sql: str, error: sqlite3.OperationalError) -> bool:
    """Whether real SQLite calls the busy handler here. It does not where that could deadlock."""
    verb = _describe(sql)[1]
    if error.sqlite_errorcode == sqlite3.SQLITE_BUSY_SNAPSHOT:
        return False
    if verb in _ENDINGS:
        return True
    try:
        if verb == "PRAGMA" and "journal_mode" in sql.lower():
            # Changing the journal waits for readers, but not for a writer.
            query(connection, "BEGIN IMMEDIATE")
            query(connection, "ROLLBACK")
        else:
            # Refused as "locked" exactly when this connection is reading already.
            query(connection, "PRAGMA wal_checkpoint(PASSIVE)")
    except sqlite3.OperationalError as probe:
        return verb != "PRAGMA" and probe.sqlite_errorcode & 0xFF != sqlite3.SQLITE_LOCKED
    return True


def _statement(
    task: Task,
    connection: Connection,
    sql: str,
    parameters: Any,
    run: Callable[[], Any],
    many: bool = False,
) -> Any:
    if isinstance(connection, Unsimulated) or not isinstance(sql, str):
        return run()
    task.stop_if_dead()
    scheduler = task.scheduler
    state = scheduler.state(Databases)
    tracked = state.of(task, connection)
    if tracked.thread is not None and tracked.thread[0] is not _thread_of(task):
        raise sqlite3.ProgrammingError(
            "SQLite objects created in a thread can only be used in that same thread."
        )
    _, verb, writes = _describe(sql)
    is_idle_commit = verb == "COMMIT" and connection.total_changes == tracked.committed_changes
    event = task.reach(_point(sql, tracked.spaces, is_idle_commit))
    if scheduler.detailed:
        event.detail = {"database": tracked.name, "parameters": repr(parameters or "").strip("'")}
    tracked.user = task
    changes = connection.total_changes

    def guarded() -> Any:
        # executemany's rows all go to one statement, and so to the same databases.
        for row in parameters[:1] if many else [parameters or ()]:
            existing.refuse_writes(task, connection, tracked.existing, sql, row)
        return run()

    try:
        attempt = guarded if tracked.existing else run
        result = _until_not_busy(task, state, tracked, connection, sql, attempt)
    except sqlite3.Error as error:
        event.result = str(error)
        raise
    finally:
        if state.waiters:
            wake_all(state.waiters)
    if verb in ("ATTACH", "DETACH"):
        state.find_existing(tracked, connection)
    if writes:
        note_written(tracked.path)
        if not connection.in_transaction:
            tracked.committed_changes = connection.total_changes
        changes = connection.total_changes - changes
        if changes:
            event.result = f"{changes} row{'s' * (changes != 1)}"
            task.made_progress()
    if isinstance(result, Cursor) and result.description is not None:
        tracked.cursors.add(result)
    return result


def _until_not_busy(
    task: Task,
    state: Databases,
    tracked: Tracked,
    connection: Connection,
    sql: str,
    run: Callable[[], Any],
) -> Any:
    scheduler = task.scheduler
    deadline = scheduler.clock.elapsed + round(tracked.timeout * SECOND)
    shown = stalled = False

    def blockers() -> Iterator[tuple[Task, str]]:
        for other in state.connections.values():
            rival = other.get()
            if other is not tracked and other.path == tracked.path and other.user and rival:
                with contextlib.suppress(sqlite3.ProgrammingError):
                    if rival.in_transaction:
                        yield other.user, "has a transaction open"

    while True:
        # The program's own SQL functions run inside SQLite, where a task cannot be held.
        try:
            with task.untraced:
                return run()
        except sqlite3.OperationalError as error:
            busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
            left = (deadline - scheduler.clock.elapsed) / SECOND
            if busy and left <= 0 and stalled:
                injected(error)
            if not busy or left <= 0 or not _would_wait(connection, sql, error):
                raise
        pause = min(left, _RETRY_EVERY)
        what = f"the lock on {tracked.name}"
        if not task.wait(what, state.waiters, pause, None if shown else blockers):
            stalled |= scheduler.is_holding
        shown = True


def _outside_tasks(connection: Connection, sql: Any) -> None:
    scheduler = current_scheduler()
    if scheduler is not None and scheduler.phase == "rule" and isinstance(sql, str):
        tracked = scheduler.state(Databases).connections.get(id(connection))
        is_ours = tracked is not None and tracked.path and tracked.get() is connection
        if is_ours and _describe(sql)[2]:
            refuse_outside_tasks("SQLite", "sqlite3.connect(path).execute('SELECT ...')")


def _cursor_execute(real: Any, cursor: Cursor, sql: str, parameters: Any = (), /) -> Any:
    task, connection = current_task(), cursor.connection
    if task is None:
        _outside_tasks(connection, sql)
        return real(cursor, sql, parameters)
    run = functools.partial(real, cursor, sql, parameters)
    if isinstance(sql, str) and "busy_timeout" in sql.lower() and _describe(sql)[1] == "PRAGMA":
        run = functools.partial(_with_real_timeout, task, connection, run)
    return _statement(task, connection, sql, parameters, run)


def _with_real_timeout(task: Task, connection: Connection, run: Callable[[], Any]) -> Any:
    tracked = task.scheduler.state(Databases).of(task, connection)
    query(connection, f"PRAGMA busy_timeout = {round(tracked.timeout * 1000)}")
    try:
        return run()
    finally:
        tracked.timeout = query(connection, "PRAGMA busy_timeout")[0][0] / 1000
        query(connection, "PRAGMA busy_timeout = 0")


def _execute_many(task: Task, real: Any, cursor: Cursor, sql: str, rows: Any, /) -> Any:
    pending = list(rows)
    done = 0

    def remaining() -> Iterator[Any]:
        nonlocal done
        while done < len(pending):
            yield pending[done]
            done += 1

    return _statement(
        task, cursor.connection, sql, pending, lambda: real(cursor, sql, remaining()), many=True
    )


def _split(script: str) -> Iterator[str]:
    statement = ""
    for piece in script.split(";"):
        statement += piece + ";"
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
    yield statement[:-1]


def _execute_script(task: Task, _: Any, cursor: Cursor, script: str, /) -> Cursor:
    connection = cursor.connection
    if getattr(connection, "autocommit", -1) == -1:
        Connection.commit(connection)
    for sql in _split(script):
        if _describe(sql)[1]:
            # After a comment, sqlite3 still sees the verb; after a semicolon, it opens no BEGIN.
            run = functools.partial(query, connection, ";" + sql)
            if "busy_timeout" in sql.lower():
                run = functools.partial(_with_real_timeout, task, connection, run)
            _statement(task, connection, sql, None, run)
    return cursor


def _through_cursor(name: str) -> Patch:
    def run(real: Any, connection: Connection, *args: Any) -> Any:
        if current_scheduler() is None:
            return real(connection, *args)
        return getattr(Connection.cursor(connection), name)(*args)

    return intercept(Connection, name, run)


def _end_transaction(sql: str, task: Task, real: Any, connection: Connection) -> None:
    task.stop_if_dead()
    if connection.in_transaction:
        _statement(task, connection, sql, None, lambda: real(connection))
    else:
        real(connection)
        wake_all(task.scheduler.state(Databases).waiters)


def _leave(task: Task, _: Any, connection: Connection, kind: Any, *__: Any) -> bool:
    if kind is None:
        try:
            _end_transaction("COMMIT", task, _commit, connection)
        except sqlite3.Error:
            _end_transaction("ROLLBACK", task, _rollback, connection)
            raise
    else:
        _end_transaction("ROLLBACK", task, _rollback, connection)
    return False


def _close_connection(task: Task, real: Any, connection: Connection) -> None:
    state = task.scheduler.state(Databases)
    tracked = state.connections.get(id(connection))
    # One from before the run stays open for its owner.
    if isinstance(connection, Unsimulated) or (tracked and not tracked.adopted):
        real(connection)
    elif tracked is not None:
        _rollback(connection)
    wake_all(state.waiters)


def _refuse_if_existing(task: Task, connection: Any) -> None:
    """For the ways to write that are not statements."""
    if isinstance(connection, Connection):
        for path in task.scheduler.state(Databases).of(task, connection).existing.values():
            existing.refuse(task, "writes to", path)


def _copy_into(task: Task, real: Any, source: Connection, target: Any, **options: Any) -> None:
    _refuse_if_existing(task, target)
    real(source, target, **options)


def _deserialize(task: Task, real: Any, connection: Connection, *args: Any, **options: Any) -> None:
    _refuse_if_existing(task, connection)
    real(connection, *args, **options)


def _open_blob(task: Task, real: Any, connection: Connection, *args: Any, **options: Any) -> Any:
    if not options.get("readonly"):
        _refuse_if_existing(task, connection)
    blob = real(connection, *args, **options)
    task.scheduler.state(Databases).blobs.add(blob)
    return blob


def _write_blob(task: Task, real: Any, blob: sqlite3.Blob, *args: Any) -> None:
    if blob not in task.scheduler.state(Databases).blobs:
        existing.refuse(task, "writes to a blob of", "from before the run")
    real(blob, *args)


rebind_methods_of(Connection, Cursor)


@register("sqlite3")
def _patches() -> list[Patch]:
    return [
        intercept(sqlite3, "connect", _connect),
        intercept(Connection, "__init__", _init),
        intercept(Cursor, "execute", _cursor_execute),
        simulate(Cursor, "executemany", _execute_many),
        simulate(Cursor, "executescript", _execute_script),
        *(_through_cursor(name) for name in ("execute", "executemany", "executescript")),
        simulate(Connection, "commit", functools.partial(_end_transaction, "COMMIT")),
        simulate(Connection, "rollback", functools.partial(_end_transaction, "ROLLBACK")),
        simulate(Connection, "__exit__", _leave),
        simulate(Connection, "close", _close_connection),
        simulate(Connection, "backup", _copy_into),
        simulate(Connection, "deserialize", _deserialize),
        simulate(Connection, "blobopen", _open_blob),
        *(simulate(sqlite3.Blob, name, _write_blob) for name in ("write", "__setitem__")),
    ]
