"""The patches on psycopg: where it connects, and how it waits."""

import asyncio
import weakref
from collections.abc import Generator
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from holdback.adapter import (
    Patch,
    Task,
    acting_as,
    beside_loop,
    current_task,
    escape,
    injected,
    intercept,
    refuse,
    refuse_outside_tasks,
    simulate,
)
from holdback.private import psycopg as private
from holdback.stores.postgres import libpq
from holdback.stores.postgres.database import VIEW, Database, Databases
from holdback.stores.postgres.instance import OwnConnection
from holdback.stores.postgres.session import Session

_SESSION = "_holdback_session"


def _connect(real: Any, cls: Any, conninfo: str = "", **kwargs: Any) -> Any:
    task = current_task()
    if task is None:
        if cls is not OwnConnection:
            refuse_outside_tasks("psycopg", VIEW)
        return real(cls, conninfo, **kwargs)
    asked = conninfo_to_dict(conninfo) | {k: v for k, v in kwargs.items() if v is not None}
    databases = task.scheduler.state(Databases)
    number = list(databases.by_address.values()).index(libpq.database_for(task, asked))
    # A folder, so that psycopg looks up no host name; and as its port, which database is meant.
    return real(cls, conninfo, **kwargs | {"host": databases.listener.folder, "port": number + 1})


def _open(task: Task, cls: Any, conninfo: str) -> Any:
    asked = conninfo_to_dict(conninfo)
    databases = list(task.scheduler.state(Databases).by_address.values())
    database = databases[int(str(asked["port"])) - 1]
    libpq.Connect(psycopg.OperationalError).send(task)
    pgconn, session = _new_session(task, database, libpq.settings_of(asked))
    connection = cls(pgconn)
    setattr(connection, _SESSION, session)
    weakref.finalize(connection, session.close).atexit = False
    return connection


def _new_session(task: Task, database: Database, settings: dict[str, str]) -> tuple[Any, Session]:
    databases = task.scheduler.state(Databases)
    relay: Any = libpq.RELAY_OPTIONS | {
        "host": databases.listener.folder,
        "dbname": database.address.name,
    }
    with acting_as(None), task.scheduler.real_wait():
        pgconn = pq.PGconn.connect_start(make_conninfo(**relay).encode())
        if pgconn.status == pq.ConnStatus.BAD:
            raise psycopg.OperationalError(pgconn.get_error_message())
        while pgconn.connect_poll() == pq.PollingStatus.WRITING:
            pass
        session = libpq.SocketSession(database, task)
        session.greet(settings)
        while pgconn.connect_poll() not in (pq.PollingStatus.OK, pq.PollingStatus.FAILED):
            pass
    if pgconn.status != pq.ConnStatus.OK:
        session.close()
        raise psycopg.OperationalError(f"connection failed: {pgconn.get_error_message()}")
    pgconn.nonblocking = 1
    databases.by_socket[pgconn.socket] = session
    return pgconn, session


def _is_inherited(task: Task, session: Any) -> bool:
    is_left_open = session.is_inherited_by(task)
    # One with a transaction under way cannot be copied, and goes to its first user.
    return bool(is_left_open and (session.backend.status == b"I" or not session.is_for(task)))


def _make_own(task: Task, connection: Any) -> None:
    """A process that has inherited a connection, as in a pool, gets a session of its own."""
    session = vars(connection).get(_SESSION)
    is_of_this_run = session is not None and session.database.scheduler is task.scheduler
    if session and is_of_this_run and task.process.alive and _is_inherited(task, session):
        pgconn, own = _new_session(task, session.database, session.settings)
        private.move_to(connection, pgconn)
        setattr(connection, _SESSION, own)


def _relay(session: Session, steps: Any, socket: int) -> Generator[None, bool, Any]:
    """Drives one of psycopg's generators, and yields whenever that needs the server's answer."""
    try:
        wanted = next(steps)
        while True:
            session.move_bytes()
            ready = wanted & private.WRITE | wanted & private.READ * libpq.is_readable(socket)
            if ready:
                wanted = steps.send(ready)
            elif not (yield):
                raise private.WaitTimeout("wait timeout expired")
    except StopIteration as stop:
        return stop.value


def _wait(
    task: Task, _: Any, steps: Any, socket: int, interval: Any = 0, timeout: Any = None
) -> Any:
    session: Session = task.scheduler.state(Databases).by_socket[socket]
    session.user, session.user_name = task, task.name
    relay = _relay(session, steps, socket)
    try:
        next(relay)
        while True:
            relay.send(session.exchange(task, timeout))
    except StopIteration as stop:
        return stop.value


def _session_of(connection: Any) -> Session | None:
    task = current_task()
    if task is None:
        if not isinstance(connection, OwnConnection):
            refuse_outside_tasks("psycopg", VIEW)
        return None
    task.stop_if_dead()
    _make_own(task, connection)
    session = vars(connection).get(_SESSION)
    if session is None or session.database.scheduler is not task.scheduler:
        escape(task, "uses a PostgreSQL connection from outside this run", "Connect in boot.")
    assert isinstance(session, Session)
    return session


def _blame(session: Session | None, error: psycopg.Error) -> None:
    if session is not None and (session.faulted or session.stalled):
        injected(error)


def _use(real: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
    session = _session_of(connection)
    try:
        return real(connection, *args, **kwargs)
    except psycopg.Error as error:
        _blame(session, error)
        raise


def _check(task: Task, real: Any, connection: Any) -> None:
    _make_own(task, connection)
    try:
        real(connection)
    except psycopg.OperationalError as error:
        _blame(vars(connection).get(_SESSION), error)
        raise


def _close(real: Any, connection: Any) -> None:
    real(connection)
    _note_if_closed(connection)


def _note_if_closed(connection: Any) -> None:
    session = vars(connection).get(_SESSION)
    if session is not None and connection.closed:
        session.close()


def _cancel(task: Task, _: Any, connection: Any, **__: Any) -> None:
    session = _session_of(connection)
    assert session is not None
    session.cancel()


def _open_async(task: Task, _: Any, cls: Any, conninfo: str, **__: Any) -> Any:
    return beside_loop(lambda helper: _open(helper, cls, conninfo))


async def _wait_async(
    task: Task, _: Any, steps: Any, socket: int, interval: Any = 0, timeout: Any = None
) -> Any:
    databases = task.scheduler.state(Databases)
    session: Session = databases.by_socket[socket]
    user = asyncio.current_task()
    session.user, session.user_name = user, task.name

    def exchange(helper: Task) -> bool:
        databases.stand_ins[user] = helper
        return session.exchange(helper, timeout)

    relay = _relay(session, steps, socket)
    try:
        next(relay)
        while True:
            # A statement goes on when the task that awaits it is cancelled; the next wait joins it.
            if session.under_way is None or session.under_way.done():
                session.under_way = beside_loop(exchange)
            try:
                relay.send(await asyncio.shield(session.under_way))
            except asyncio.CancelledError:
                session.stop_listening()
                raise
    except StopIteration as stop:
        return stop.value


async def _use_async(real: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
    session = _session_of(connection)
    try:
        return await real(connection, *args, **kwargs)
    except psycopg.Error as error:
        _blame(session, error)
        raise
    finally:
        _note_if_closed(connection)


async def _close_async(real: Any, connection: Any) -> None:
    await real(connection)
    _note_if_closed(connection)


async def _cancel_async(task: Task, real: Any, connection: Any, **_: Any) -> None:
    _cancel(task, real, connection)


def patches() -> list[Patch]:
    sync, async_ = psycopg.Connection, psycopg.AsyncConnection
    direct = ("connect", "exec_", "exec_params", "exec_prepared")
    return [
        *(refuse(pq.PGconn, name, "uses libpq directly", "Use a cursor.") for name in direct),
        intercept(sync, "connect", _connect),
        intercept(sync, "wait", _use),
        intercept(sync, "close", _close),
        simulate(sync, private.CONNECT, lambda task, _, cls, info, **__: _open(task, cls, info)),
        simulate(sync, "cancel_safe", _cancel),
        simulate(psycopg.waiting, "wait", _wait),
        intercept(async_, "connect", _connect),
        intercept(async_, "wait", _use_async),
        intercept(async_, "close", _close_async),
        simulate(async_, private.CONNECT, _open_async),
        simulate(async_, "cancel_safe", _cancel_async),
        simulate(psycopg.waiting, "wait_async", _wait_async),
        simulate(psycopg.BaseConnection, "cancel", _cancel),
        simulate(psycopg.BaseConnection, private.CHECK_OPEN, _check),
    ]
