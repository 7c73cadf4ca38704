"""A run's database: its sessions, who waits for whom, and the view that checks use."""

from __future__ import annotations

import contextlib
import os
import signal
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import psycopg

from holdback.adapter import (
    EPOCH,
    SECOND,
    Scheduler,
    Store,
    Stuck,
    Table,
    Task,
    UsageError,
    acting_as,
    wake_all,
)
from holdback.stores.postgres import sql
from holdback.stores.postgres.addresses import Address
from holdback.stores.postgres.backend import Backend, advisory_key
from holdback.stores.postgres.instance import (
    SLEEP_LOCK,
    Instance,
    Listener,
    discard,
    instance_for,
)
from holdback.stores.postgres.statements import Analysis, analyse

STORE = "PostgreSQL"
HOST = "holdback.invalid"
VIEW = 'self.database.query("SELECT ...")'
# If the program silences the server's notices, a wait counts once it has been seen this long.
_UNANNOUNCED_WAIT = 0.25
_LONGEST_STATEMENT = 60


class Session(Protocol):
    """What a database needs of each connection of the program's."""

    backend: Backend
    # The pids in the way of its statement, and the tasks that wait for that.
    blocked_by: list[int]
    waiters: list[Task]
    listens: bool
    # Its client has died, and its last statement may still commit.
    is_orphan: bool
    on_notification: Callable[[], object] | None

    @property
    def label(self) -> str: ...
    def hang_up(self) -> None: ...
    def close(self) -> None: ...


class Databases(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        self.by_address: dict[Address, Database] = {}
        # Connections that a fault has closed.
        self.lost: weakref.WeakSet[Any] = weakref.WeakSet()
        self.by_socket: dict[int, Any] = {}
        self.listener = Listener()
        # The task that is waiting on behalf of each asyncio task.
        self.stand_ins: dict[object, Task] = {}
        self.connections = 0

    def close(self) -> None:
        self.listener.close()


class Database(Store):
    def __init__(self, schema: str, url: Any, setup: Any, search: object) -> None:
        """What ``setup`` left is kept for as long as ``search`` is the same."""
        if setup is not None and not callable(setup):
            raise UsageError(f"world.postgres takes a function as its setup, not {setup!r}.")
        self._url, self._search = url, setup and search
        if not isinstance(schema, str):
            raise UsageError(
                f"world.postgres takes SQL as text, such as path.read_text(); not {schema!r}."
            )
        self._schema = schema.removeprefix("\ufeff")
        # What the run has done to the schema so far, and the server's count of such changes.
        self._alterations: tuple[str, ...] = ()
        self._altered = "0"
        self.sessions: dict[int, Session] = {}
        # Sessions whose statement is waiting in the server, in the order in which they began.
        self.waiting: list[Session] = []
        self._stopped: set[int] = set()
        self.reads_clock = False
        self._version = 0
        self._answers: dict[str, tuple[int, list[tuple[Any, ...]]]] = {}
        self._tables: dict[str, Table] = {}
        self._reader_time: int | None = None
        self._interrupted = False
        # Some session has a timeout that would come before the server looks for a deadlock.
        self.has_short_timeouts = False
        self.has_prepared = False

    def attach(self, scheduler: Scheduler) -> None:
        with acting_as(None), scheduler.real_wait():
            databases = scheduler.state(Databases)
            number = len(databases.by_address) + 1
            self.instance: Instance = instance_for(self._schema, number, self._search)
        self.scheduler, self.name = scheduler, f"db{number}"
        self.address = Address.parse(self._url or f"postgresql://{HOST}:5432/{self.name}")
        if self.address in databases.by_address:
            raise UsageError(f"The world has the database {self.address} already.")
        #: For any driver, in a task. It leads nowhere outside the simulation.
        self.dsn = (
            f"postgresql://holdback@{self.address.host}:{self.address.port}/{self.address.name}"
        )
        databases.by_address[self.address] = self

    @property
    def is_set_up(self) -> bool:
        return self.instance.template is not None

    def keep_as_start(self) -> None:
        for session in list(self.sessions.values()):
            session.close()
        with acting_as(None), self.scheduler.real_wait():
            self.instance.keep_as_template(self.reads_clock)
        self._answers.clear()

    def analyse(self, statement: str) -> Analysis:
        """With what the schema's views, triggers and keys add to it."""
        return self.instance.catalog(self._alterations).widen(analyse(statement))

    def note_unknown(self, outcomes: list[str]) -> None:
        """Of a transaction that has ended, and whose statements may have changed the schema."""
        altered = self.instance.run("SELECT last_value FROM holdback.altered")[0][0] or ""
        if altered != self._altered:
            self._altered = altered
            self._alterations += tuple(outcomes)

    def now(self, statement: str = "") -> int:
        """Setting the clock costs a round trip, so work moves it only once some SQL reads it."""
        clock = self.scheduler.clock
        self.reads_clock = self.reads_clock or sql.reads_clock(statement)
        is_exact = self.reads_clock or self.instance.reads_clock
        return clock.wall() if is_exact else EPOCH * SECOND + clock.elapsed

    def query(self, statement: str, parameters: Any = None) -> list[tuple[Any, ...]]:
        """The committed rows. Asking is not a step, and is never held or failed."""
        key, now = f"{statement} {parameters!r}", self.now(statement)
        version, rows = self._answers.get(key, (None, None))
        if version != self._version + now:
            with acting_as(None):
                try:
                    rows = self._read(statement, parameters, now).fetchall()
                except psycopg.errors.LockNotAvailable:
                    # Whoever has the table to itself has committed nothing since it was last read.
                    if rows is None:
                        raise UsageError(
                            f"A task has locked out every reader of {statement!r}. Ask the same in "
                            "an @invariant, so that the last committed rows are known."
                        ) from None
            self._answers[key] = (self._version + now, rows)
        assert rows is not None
        return list(rows)

    def _read(self, statement: str, parameters: Any, now: int) -> Any:
        if now != self._reader_time:
            self._reader_time = now
            self.instance.set_clock(now)
            self.instance.reader.execute(f"SET holdback.now = '{now}'".encode(), prepare=False)
        return self.instance.reader.execute(
            sql.simulated(statement).encode(), parameters, prepare=False
        )

    def take_backend(self) -> Backend:
        instance = self.instance
        instance.used = True
        instance.backends[:] = [backend for backend in instance.backends if not backend.gone]
        free = (backend for backend in instance.backends if backend.pid not in self.sessions)
        return next(free, None) or instance.new_backend()

    @contextlib.contextmanager
    def step(self, actor: Session) -> Iterator[None]:
        """One action on the server. Afterwards each session is idle, or known to be waiting."""
        self._version += 1
        was_interrupted, self._interrupted = self._interrupted, True
        self.instance.set_clock(self.now())
        others = [session for session in self.waiting if session is not actor]
        with acting_as(None), self.scheduler.real_wait():
            try:
                # Woken together they would race in the server, so they go on one at a time.
                for session in others if len(others) > 1 else ():
                    self._stop(session)
                yield
                self.follow(actor)
                self._resume_waiters(actor)
                self._pass_on_notifications(actor)
            finally:
                while self._stopped:
                    os.kill(self._stopped.pop(), signal.SIGCONT)
        self._interrupted = was_interrupted
        for session in () if was_interrupted else list(self.sessions.values()):
            if session.is_orphan and not session.backend.busy:
                session.close()

    def _stop(self, session: Session) -> None:
        if self.instance.server.is_ours and not session.backend.gone:
            self._stopped.add(session.backend.pid)
            os.kill(session.backend.pid, signal.SIGSTOP)

    def _blockers(self, backend: Backend) -> tuple[list[int], bool]:
        """The pids in its way, and whether it waits for a snapshot, which is not announced."""
        pid = backend.pid
        asked = f"SELECT pg_blocking_pids({pid}), pg_safe_snapshot_blocking_pids({pid})"
        locks, snapshots = (str(each).strip("{}") for each in self.instance.run(asked)[0])
        return [int(each) for each in f"{locks},{snapshots}".split(",") if each], bool(snapshots)

    def follow(self, session: Session) -> bool:
        """Follows a statement until it has ended or is waiting. Says whether anything happened."""
        backend, moved = session.backend, False
        began = blocked_since = time.monotonic()
        while backend.busy:
            if session not in self.waiting or moved:
                if backend.receive(0 if backend.awaits else 0.01):
                    moved = True
                    continue
            session.blocked_by, for_snapshot = self._blockers(backend)
            now = time.monotonic()
            if not session.blocked_by:
                if backend.pid in self._stopped:
                    self._stopped.remove(backend.pid)
                    os.kill(backend.pid, signal.SIGCONT)
                moved, blocked_since = True, now
                backend.receive(0.01)
            elif backend.receive(0):
                moved = True
            elif (
                backend.awaits
                or for_snapshot
                or self.has_short_timeouts
                or now - blocked_since > _UNANNOUNCED_WAIT
            ):
                break
            elif session in self.waiting and not moved:
                break
            if now - began > _LONGEST_STATEMENT:
                raise Stuck(
                    f"PostgreSQL has been at one statement for {_LONGEST_STATEMENT} real seconds."
                )
        if backend.busy and session not in self.waiting:
            self.waiting.append(session)
        elif not backend.busy and session in self.waiting:
            self.waiting.remove(session)
        if moved:
            wake_all(session.waiters)
        return moved

    def _resume_waiters(self, actor: Session) -> None:
        moved = self.waiting != [actor]
        while moved:
            moved = False
            for session in self.waiting[:]:
                if self.follow(session):
                    moved = True
                    if session in self.waiting and len(self.waiting) > 1:
                        self._stop(session)

    def _pass_on_notifications(self, actor: Session) -> None:
        for session in self.sessions.values():
            backend = session.backend
            if session.listens and backend.at_rest and backend.status == b"I" and not backend.gone:
                # Whatever a commit has signalled to it is sent before the answer to this.
                backend.run("")
                if backend.replies and session.on_notification and session is not actor:
                    session.on_notification()
                elif backend.replies:
                    wake_all(session.waiters)

    def wake_sleeper(self, backend: Backend) -> None:
        lock = f"{SLEEP_LOCK}, {backend.pid}"
        backend.sleeps = None
        self.instance.run(f"SELECT pg_advisory_unlock({lock}), pg_advisory_lock({lock})")

    def cancel(self, backend: Backend, is_lock_timeout: bool = False) -> None:
        self.instance.run(f"SELECT setval('holdback.lock_timeout', {int(is_lock_timeout)})")
        self.instance.run(f"SELECT pg_cancel_backend({backend.pid})")
        backend.finish_or_go_on() if is_lock_timeout else backend.finish()

    def locks(self) -> list[tuple[int, str, bool]]:
        """Each lock of the program's that can be in someone's way: pid, name, and if it is held."""
        rows = self.instance.run(
            "SELECT pid, mode, granted, locktype, relation::regclass, classid, objid, objsubid "
            "FROM pg_locks LEFT JOIN holdback.relations USING (relation) "
            f"WHERE (locktype = 'advisory' AND classid <> {SLEEP_LOCK}) OR NOT granted "
            "OR (locktype = 'relation' AND kind = 'r' AND mode <> 'AccessShareLock') "
            "ORDER BY 4, 5, 6, 7, 2"
        )
        found = []
        for pid, mode, granted, kind, table, *key in rows:
            if kind == "advisory":
                name = f"{mode} on advisory lock {advisory_key(*(int(each or 0) for each in key))}"
            else:
                name = f"{mode} on {table}" if kind == "relation" else "a row lock"
            if int(pid or 0) in self.sessions and key[0] != str(SLEEP_LOCK):
                found.append((int(pid or 0), name, granted == "t"))
        return found

    def snapshot(self) -> dict[str, Table]:
        for (name,) in self.instance.run(
            "SELECT relation FROM holdback.relations WHERE kind = 'r'"
        ):
            with contextlib.suppress(psycopg.Error):
                cursor = self._read(f"SELECT * FROM {name} LIMIT 1000", None, self.now())
                columns = [column.name for column in cursor.description]
                self._tables[f"PostgreSQL {self.name}: {name}"] = (
                    columns,
                    [list(r) for r in cursor],
                )
        rows: list[list[object]] = [
            [self.sessions[pid].label, name, "held" if granted else "waiting"]
            for pid, name, granted in self.locks()
        ]
        locks: Table = (["connection", "lock", "state"], sorted(rows, key=str))
        return self._tables | {f"PostgreSQL {self.name}: locks": locks}

    def close(self) -> None:
        if self._interrupted:
            for session in self.sessions.values():
                session.hang_up()
            discard(self.instance)
            return
        for session in [*self.waiting, *self.sessions.values()]:
            session.close()
        if self.has_prepared:
            self.instance.roll_back_prepared()
