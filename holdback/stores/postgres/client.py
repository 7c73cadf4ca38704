"""The patches on psycopg: where it connects, and how it waits."""

import asyncio
import os
import select
import shlex
import weakref
from collections.abc import Generator
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from holdback.adapter import (
    Patch,
    Regions,
    Request,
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
from holdback.stores.postgres import wire
from holdback.stores.postgres.database import HOST, STORE, Databases
from holdback.stores.postgres.instance import OwnConnection
from holdback.stores.postgres.session import Session

_SESSION = "_holdback_session"
_VIEW = 'self.database.query("SELECT ...")'
_USE_DSN = "Pass it the dsn of world.postgres(schema_sql)."


def _connect(real: Any, cls: Any, conninfo: str = "", **kwargs: Any) -> Any:
    task = current_task()
    if task is None:
        if cls is not OwnConnection:
            refuse_outside_tasks("psycopg", _VIEW)
        return real(cls, conninfo, **kwargs)
    asked = conninfo_to_dict(conninfo) | {k: v for k, v in kwargs.items() if v is not None}
    databases = task.scheduler.state(Databases)
    if asked.get("host") != HOST or asked.get("dbname") not in databases.by_name:
        where = f"{asked.get('dbname', '(default)')} on {asked.get('host', '(default)')}"
        escape(task, f"connects to the PostgreSQL database {where}", _USE_DSN)
    # A folder, so that psycopg looks up no host name.
    return real(cls, conninfo, **kwargs | {"host": databases.listener.folder})


def _settings(asked: dict[str, Any]) -> dict[str, str]:
    words = shlex.split(asked.get("options", ""))
    pairs = (word.removeprefix("-c").removeprefix("--").partition("=") for word in words)
    settings = {name.replace("-", "_"): value for name, _, value in pairs if name}
    named = ("application_name", "client_encoding")
    return settings | {name: asked[name] for name in named if name in asked}


class _Connect(Request[None]):
    store, faults, errors = STORE, ("error",), ("refused",)
    has_reply, is_routine = False, True

    def touches(self) -> tuple[Regions, Regions]:
        return (), ()

    def apply(self) -> None:
        """Nobody else can see a connection that has done nothing yet."""

    def describe(self, reply: None) -> str:
        return ""

    def failure(self, error: str) -> Exception:
        return psycopg.OperationalError("connection failed: Connection refused")


def _open(task: Task, cls: Any, conninfo: str) -> Any:
    scheduler, asked = task.scheduler, conninfo_to_dict(conninfo)
    _Connect("connect").send(task)
    databases = scheduler.state(Databases)
    databases.connections += 1
    seed = hash((scheduler.seed, databases.connections)) % 1_000_003 / 1_000_003
    name = str(asked["dbname"])
    relay = {"host": databases.listener.folder, "hostaddr": "", "port": 5432, "user": "holdback"}
    plain = {"sslmode": "disable", "gssencmode": "disable", "target_session_attrs": "any"}
    with acting_as(None), scheduler.real_wait():
        pgconn = pq.PGconn.connect_start(make_conninfo(dbname=name, **relay, **plain).encode())  # type: ignore[arg-type]
        if pgconn.status == pq.ConnStatus.BAD:
            raise psycopg.OperationalError(pgconn.get_error_message())
        socket = databases.listener.accept()
        session = Session(databases.by_name[name], task, socket, databases.connections)
        task.process.on_death.append(session.close)
        _greet(pgconn, socket, session.start(_settings(asked), seed))
    if pgconn.status != pq.ConnStatus.OK:
        session.close()
        raise psycopg.OperationalError(f"connection failed: {pgconn.get_error_message()}")
    databases.by_socket[pgconn.socket] = session
    connection = cls(pgconn)
    setattr(connection, _SESSION, session)
    weakref.finalize(connection, session.close).atexit = False
    return connection


def _greet(pgconn: Any, socket: int, greeting: list[wire.Message]) -> None:
    while pgconn.connect_poll() == pq.PollingStatus.WRITING:
        pass
    os.read(socket, 1 << 16)  # the startup packet
    os.write(socket, wire.pack(greeting))
    os.set_blocking(socket, False)
    while pgconn.connect_poll() not in (pq.PollingStatus.OK, pq.PollingStatus.FAILED):
        pass
    if pgconn.status == pq.ConnStatus.OK:
        pgconn.nonblocking = 1


def _relay(session: Session, steps: Any, socket: int) -> Generator[None, bool, Any]:
    """Drives one of psycopg's generators, and yields whenever that needs the server's answer."""
    readable = select.poll()
    readable.register(socket, select.POLLIN)
    try:
        wanted = next(steps)
        while True:
            session.move_bytes()
            ready = wanted & private.WRITE | (wanted & private.READ if readable.poll(0) else 0)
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
    task, session = current_task(), vars(connection).get(_SESSION)
    if task is None:
        if not isinstance(connection, OwnConnection):
            refuse_outside_tasks("psycopg", _VIEW)
        return None
    task.stop_if_dead()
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
    except psycopg.OperationalError as error:
        _blame(session, error)
        raise


def _check(task: Task, real: Any, connection: Any) -> None:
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
    except psycopg.OperationalError as error:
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
