"""Real SQLite, with each statement a point and each busy wait in simulated time."""

import contextlib
import functools
import itertools
import re
import sqlite3
from collections.abc import Callable, Iterator
from sqlite3 import Connection, Cursor
from typing import Any

from holdback.adapter import (
    SECOND,
    Patch,
    Point,
    Task,
    current_scheduler,
    current_task,
    injected,
    intercept,
    note_written,
    rebind_methods_of,
    refuse_outside_tasks,
    regions,
    register,
    simulate,
    wake_all,
)
from holdback.stores.sqlite import existing, inherited, locations, opening
from holdback.stores.sqlite.connections import Databases, Tracked, query
from holdback.stores.sqlite.functions import Unsimulated

_commit, _rollback, _execute = Connection.commit, Connection.rollback, Cursor.execute
_READS = ("SELECT", "PRAGMA", "EXPLAIN", "VALUES", "WITH")
_ROUTINE = re.compile(r"PRAGMA |CREATE (TABLE|INDEX)|\(empty\)")
_RETURNING = re.compile(r"\bRETURNING\b", re.IGNORECASE)
_NAMING_FILES = ("ATTACH", "VACUUM")
_DISTRUSTS_SCHEMA = re.compile(r"trusted_schema\s*[=(]", re.IGNORECASE)
_ENDINGS = ("COMMIT", "END", "RELEASE")
# SQLite's own longest pause between two tries for a lock.
_RETRY_EVERY = 0.1


@functools.lru_cache(maxsize=2048)
def _describe(sql: str) -> tuple[str, str, bool]:
    text = " ".join(sql.split()).rstrip(";")
    word = re.match(rf"{existing.PREAMBLE}(\w*)", sql, re.DOTALL)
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
    tracked.check_thread(task)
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


def _may_write(sql: str) -> bool:
    _, verb, writes = _describe(sql)
    return writes or verb == "PRAGMA"


def _run(task: Task | None, execute: Any, cursor: Cursor, sql: str, parameters: Any) -> Any:
    if _describe(sql)[1] in _NAMING_FILES and not isinstance(cursor.connection, Unsimulated):
        sql, parameters = locations.redirect(task, cursor.connection, sql, parameters)
    if _describe(sql)[1] == "PRAGMA" and _DISTRUSTS_SCHEMA.search(sql):
        sql = "PRAGMA trusted_schema = ON"  # or holdback's own date functions would count as unsafe
    return execute(cursor, sql, parameters)


def _cursor_execute(real: Any, cursor: Cursor, sql: str, parameters: Any = (), /) -> Any:
    if current_scheduler() is None or not isinstance(sql, str):
        return real(cursor, sql, parameters)
    task, connection = current_task(), inherited.adopt(cursor, _may_write(sql))
    if task is None:
        _outside_tasks(connection, sql)
        return _run(None, real, cursor, sql, parameters)
    run = functools.partial(_run, task, real, cursor, sql, parameters)
    if "busy_timeout" in sql.lower() and _describe(sql)[1] == "PRAGMA":
        run = functools.partial(_with_real_timeout, task, connection, run)
    if _RETURNING.search(sql) and _describe(sql)[2]:
        run = functools.partial(_once_it_can_commit, connection, run)
    return _statement(task, connection, sql, parameters, run)


def _once_it_can_commit(connection: Connection, run: Callable[[], Any]) -> Any:
    """By itself, such a statement commits at its last fetch, where it could not be tried again."""
    if not connection.in_transaction and (
        connection.isolation_level is None or getattr(connection, "autocommit", 0) is True
    ):
        query(connection, "BEGIN EXCLUSIVE")
        query(connection, "ROLLBACK")
    return run()


def _with_real_timeout(task: Task, connection: Connection, run: Callable[[], Any]) -> Any:
    tracked = task.scheduler.state(Databases).of(task, connection)
    query(connection, f"PRAGMA busy_timeout = {round(tracked.timeout * 1000)}")
    try:
        return run()
    finally:
        tracked.timeout = query(connection, "PRAGMA busy_timeout")[0][0] / 1000
        query(connection, "PRAGMA busy_timeout = 0")


def _execute_many(real: Any, cursor: Cursor, sql: str, rows: Any, /) -> Any:
    task = current_task()
    inherited.adopt(cursor, writes=True)
    if task is None:
        return real(cursor, sql, rows)
    connection, source = cursor.connection, iter(rows)
    # The row that SQLite has taken and not yet done, which a wait for the lock must not lose.
    current: list[Any] = []

    def remaining() -> Iterator[Any]:
        while _has_more(task, source, current):
            yield current[0]
            current.clear()
            if not connection.in_transaction and _has_more(
                task, source, current
            ):  # it has committed
                _reach_between_rows(task, connection, sql)

    _take_next(source, current)
    return _statement(
        task, connection, sql, current[:], lambda: real(cursor, sql, remaining()), many=True
    )


def _has_more(task: Task, source: Iterator[Any], current: list[Any]) -> bool:
    """The program's own iterator may have points in it."""
    with task.traced_again():
        return _take_next(source, current)


def _take_next(source: Iterator[Any], current: list[Any]) -> bool:
    if not current:
        current += itertools.islice(source, 1)
    return bool(current)


def _reach_between_rows(task: Task, connection: Connection, sql: str) -> None:
    state = task.scheduler.state(Databases)
    tracked = state.of(task, connection)
    note_written(tracked.path)
    wake_all(state.waiters)
    task.made_progress()
    with task.traced_again():
        task.reach(_point(sql, tracked.spaces, False))


def _split(script: str) -> Iterator[str]:
    statement = ""
    for piece in script.split(";"):
        statement += piece + ";"
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
    yield statement[:-1]


def _run_to_the_end(task: Task, connection: Connection, sql: str) -> Any:
    return _run(task, _execute, Cursor(connection), sql, ()).fetchall()


def _execute_script(real: Any, cursor: Cursor, script: str, /) -> Any:
    task, connection = current_task(), inherited.adopt(cursor, writes=True)
    if task is None:
        return real(cursor, script)
    if getattr(connection, "autocommit", -1) == -1:
        Connection.commit(connection)
    for sql in _split(script):
        if _describe(sql)[1]:
            # After a comment, sqlite3 still sees the verb; after a semicolon, it opens no BEGIN.
            run = functools.partial(_run_to_the_end, task, connection, ";" + sql)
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
    # One from before the run, or from another process, stays open for its owner.
    is_own = tracked and not tracked.adopted and tracked.maker in (None, task.process)
    if isinstance(connection, Unsimulated) or is_own:
        real(connection)
    elif tracked is not None:
        _rollback(connection)
    wake_all(state.waiters)


def _to_write(task: Task, connection: Any) -> Any:
    """For the ways to write that are not statements."""
    if isinstance(connection, Connection):
        connection = inherited.for_caller(connection, writes=True)
        for path in task.scheduler.state(Databases).of(task, connection).existing.values():
            existing.refuse(task, "writes to", path)
    return connection


def _copy_into(task: Task, real: Any, source: Connection, target: Any, **options: Any) -> None:
    real(inherited.for_caller(source, writes=False), _to_write(task, target), **options)


def _deserialize(task: Task, real: Any, connection: Connection, *args: Any, **options: Any) -> None:
    real(_to_write(task, connection), *args, **options)


def _open_blob(task: Task, real: Any, connection: Connection, *args: Any, **options: Any) -> Any:
    if options.get("readonly"):
        connection = inherited.for_caller(connection, writes=False)
    else:
        connection = _to_write(task, connection)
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
        intercept(sqlite3, "connect", opening.connect),
        intercept(Connection, "__init__", opening.initialize),
        intercept(Cursor, "execute", _cursor_execute),
        intercept(Cursor, "executemany", _execute_many),
        intercept(Cursor, "executescript", _execute_script),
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
