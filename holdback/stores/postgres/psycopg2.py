"""The patches on psycopg2. Its wait callback lets a task drive libpq without blocking."""

import contextlib
import functools
import io
import weakref
from collections.abc import Iterator
from typing import Any

import psycopg2
import psycopg2.errors
import psycopg2.extras
from psycopg2 import extensions

from holdback.adapter import (
    Patch,
    Task,
    acting_as,
    current_task,
    escape,
    injected,
    intercept,
    refuse_outside_tasks,
    simulate,
    wake_all,
    watch_relay,
)
from holdback.stores.postgres import libpq, psycopg2_inherited, wire
from holdback.stores.postgres.database import VIEW, Databases
from holdback.stores.postgres.libpq import SocketSession

_OPENING = "psycopg2 connection"
_CONNECTION_METHODS = "commit rollback reset set_session set_isolation_level set_client_encoding"
# These ask the server nothing, and still fail once the connection is closed.
_LOCAL_METHODS = "cursor __enter__ fileno poll get_parameter_status get_backend_pid"
_CURSOR_METHODS = "execute executemany callproc fetchone fetchmany fetchall scroll"


def _connect(
    real: Any,
    dsn: Any = None,
    connection_factory: Any = None,
    cursor_factory: Any = None,
    **kwargs: Any,
) -> Any:
    task = current_task()
    if task is None:
        refuse_outside_tasks("psycopg2", VIEW)
        return real(dsn, connection_factory, cursor_factory, **kwargs)
    if kwargs.pop("async_", False) or kwargs.pop("async", False):
        escape(
            task, "uses psycopg2 in its asynchronous mode", "Use psycopg 3 or asyncpg, which are."
        )
    asked = extensions.parse_dsn(extensions.make_dsn(dsn, **kwargs))
    database = libpq.database_for(task, asked)
    libpq.Connect(psycopg2.OperationalError).send(task)
    folder = task.scheduler.state(Databases).listener.folder
    task.data[_OPENING] = (database, asked)
    relay = libpq.RELAY_OPTIONS | {"host": folder, "dbname": database.address.name}
    return real(None, connection_factory, cursor_factory, **relay)


def _open(task: Task, connection: Any) -> None:
    database, asked = task.data.pop(_OPENING)
    with acting_as(None), task.scheduler.real_wait():
        while connection.poll() == extensions.POLL_WRITE:
            pass
        session = SocketSession(database, task)
        task.scheduler.state(Databases).by_socket[connection.fileno()] = session
        session.greet(libpq.settings_of(asked))
    task.scheduler.state(psycopg2_inherited.Inherited).opened[id(connection)] = (session, asked)
    stir = watch_relay(task.scheduler, connection.fileno())

    def notify() -> None:
        session.pass_on()
        stir()

    session.on_notification = notify
    weakref.finalize(connection, session.close).atexit = False


def _session_of(task: Task, connection: Any) -> SocketSession:
    task.stop_if_dead()
    session = task.scheduler.state(Databases).by_socket.get(connection.fileno())
    if not isinstance(session, SocketSession):
        escape(task, "uses a PostgreSQL connection from outside this run", "Connect in boot.")
    if not session.is_for(task):
        remedy = "Give each process its own connection and cursors."
        escape(task, "uses a PostgreSQL connection that another process has used", remedy)
    return session


def _wait(connection: Any) -> None:
    task = current_task()
    if task is None:
        psycopg2.extras.wait_select(connection)
        return
    if _OPENING in task.data:
        _open(task, connection)
    session = _session_of(task, connection)
    session.user, session.user_name = task, task.name
    while (state := connection.poll()) != extensions.POLL_OK:
        session.move_bytes()
        if state == extensions.POLL_READ and not libpq.is_readable(connection.fileno()):
            session.exchange(task, None)
            session.move_bytes()


@contextlib.contextmanager
def _blaming_its_loss(task: Task, connection: Any) -> Iterator[None]:
    try:
        yield
    except psycopg2.InterfaceError as error:
        is_lost = connection in task.scheduler.state(Databases).lost
        raise injected(error) if is_lost else error from None


def _use_locally(task: Task, real: Any, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _blaming_its_loss(task, connection):
        return real(connection, *args, **kwargs)


@contextlib.contextmanager
def _turn(task: Task, connection: Any) -> Iterator[SocketSession | None]:
    """psycopg2 keeps a real mutex while it waits, so a second task must wait here instead."""
    if connection.closed:
        with _blaming_its_loss(task, connection):
            yield None
        return
    session = _session_of(task, connection)
    while session.turn not in (None, task):
        task.wait(
            f"connection {session.number}", session.queue, None, lambda: [(session.turn, "uses it")]
        )
    outer, session.turn = session.turn, task
    try:
        yield session
    except psycopg2.Error as error:
        if session.faulted:
            task.scheduler.state(Databases).lost.add(connection)
        raise injected(error) if session.faulted or session.stalled else error from error.__cause__
    finally:
        session.turn = outer
        wake_all(session.queue)
        if connection.closed:
            session.close()


def _use(real: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    task = current_task()
    if task is None:
        refuse_outside_tasks("psycopg2", VIEW)
        return real(owner, *args, **kwargs)
    with _turn(task, owner.connection if isinstance(owner, extensions.cursor) else owner):
        return real(owner, *args, **kwargs)


def _close(task: Task, real: Any, connection: Any) -> None:
    if task.process.alive:  # or else its mutex may be taken, by a task that is yet to be unwound
        with _turn(task, connection):
            real(connection)


def _copy(task: Task, _: Any, cursor: Any, sql: Any, file: Any, size: int = 8192) -> None:
    """psycopg2 cannot COPY under a wait callback, so this speaks to the session itself."""
    connection = cursor.connection
    text = sql.as_string(cursor) if hasattr(sql, "as_string") else sql
    encoding = extensions.encodings[connection.encoding]
    if not connection.autocommit:
        connection.cursor().execute("SHOW timezone")  # for the BEGIN that comes with it
    with _turn(task, connection) as session:
        assert session is not None
        replies = session.ask(task, [wire.query(text if isinstance(text, str) else text.decode())])
        if replies and replies[-1][0] == b"G":
            chunks = []
            while chunk := file.read(size):
                chunks.append((b"d", chunk.encode(encoding) if isinstance(chunk, str) else chunk))
            replies = session.ask(task, [*chunks, (b"c", b"")])
        for kind, body in replies:
            if kind == b"d":
                file.write(body.decode(encoding) if isinstance(file, io.TextIOBase) else body)
            elif kind == b"E":
                raise psycopg2.errors.lookup(wire.fields(body)["C"])(wire.fields(body)["M"])
        if session.closed:
            raise psycopg2.OperationalError("server closed the connection unexpectedly")


def _copy_table(
    direction: str,
    task: Task,
    _: Any,
    cursor: Any,
    file: Any,
    table: str,
    sep: str = "\t",
    null: str = "\\N",
    size: int = 8192,
    columns: Any = None,
) -> None:
    names = ", ".join(extensions.quote_ident(each, cursor) for each in columns or ())
    options = cursor.mogrify("WITH DELIMITER AS %s NULL AS %s", (sep, null)).decode()
    target = extensions.quote_ident(table, cursor) + f" ({names})" * bool(names)
    _copy(task, None, cursor, f"COPY {target} {direction} {options}", file, size)


class _WaitCallback:
    def apply(self) -> None:
        self._previous = extensions.get_wait_callback()
        extensions.set_wait_callback(_wait)

    def revert(self) -> None:
        extensions.set_wait_callback(self._previous)


def patches() -> list[Patch]:
    connection, cursor = extensions.connection, extensions.cursor
    return [
        _WaitCallback(),
        intercept(psycopg2, "connect", _connect),
        *(intercept(connection, name, _use) for name in _CONNECTION_METHODS.split()),
        *(intercept(cursor, name, _use) for name in _CURSOR_METHODS.split()),
        *(simulate(connection, name, _use_locally) for name in _LOCAL_METHODS.split()),
        simulate(connection, "close", _close),
        simulate(
            connection, "cancel", lambda task, _, own: _session_of(task, own).cancel() and None
        ),
        simulate(cursor, "copy_expert", _copy),
        simulate(cursor, "copy_from", functools.partial(_copy_table, "FROM stdin")),
        simulate(cursor, "copy_to", functools.partial(_copy_table, "TO stdout")),
        *psycopg2_inherited.patches(),
    ]
