"""One connection of the program: its statements as steps, its waits, timeouts and faults."""

import asyncio
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from holdback.adapter import EPOCH, SECOND, Point, Regions, Request, Task, escape, regions, wake_all
from holdback.stores.postgres import sql, wire, wording
from holdback.stores.postgres.database import STORE, Database, Databases
from holdback.stores.postgres.statements import NOTIFICATIONS, Analysis, analyse
from holdback.stores.postgres.wire import Message

_CHANGED_ROWS = re.compile(r"(INSERT 0|UPDATE|DELETE|MERGE|COPY) [1-9]")
_TIMED_OUT = {
    "lock_timeout": wire.error("55P03", "canceling statement due to lock timeout"),
    "statement_timeout": wire.error("57014", "canceling statement due to statement timeout"),
    "deadlock": wire.error("40P01", "deadlock detected"),
}
# Seconds that the server waits for a lock before it looks for a deadlock.
_DEADLOCK_CHECK = 1
# By whether a transaction is open: the setting, and what the server says as it hangs up.
_IDLE = {
    True: ("idle_in_transaction_session_timeout", "25P03", "idle-in-transaction"),
    False: ("idle_session_timeout", "57P05", "idle-session"),
}


@dataclass
class _Statement:
    """The messages up to the next one that runs something, or that asks for an answer."""

    messages: list[Message] = field(default_factory=list)
    sql: str | None = None
    parameters: list[object] = field(default_factory=list)
    server_sql: str = ""


@dataclass
class _Transaction:
    """What a session has used since it was last idle."""

    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    # Each statement with its result, from the first that may have used anything.
    unknown: list[str] = field(default_factory=list)


class _StatementRequest(Request[str]):
    """The reply is only in words: the client reads the real one from its socket."""

    store, errors, timeout = STORE, ("dropped",), 0

    def __init__(self, session: "Session", statement: _Statement, analysis: Analysis) -> None:
        self._session, self._statement, self._analysis = session, statement, analysis
        self._sql = " ".join((statement.sql or "").split()).rstrip("; ")
        self._touched = session.touches(analysis)
        verb, _, rest = (self._sql or "(empty)").partition(" ")
        super().__init__(verb, subject=rest)
        # Within a transaction, losing the reply is the same as losing the request.
        commits = analysis.commits or session.backend.status == b"I"
        self.faults = ("error", "lost_reply") if commits else ("error",)
        self.is_routine = analysis.is_routine or (analysis.commits and not self._touched[1])
        if session.database.scheduler.detailed:
            parameters = repr(statement.parameters or "").strip("'")
            self.detail = {"parameters": parameters, "connection": session.number}

    def touches(self) -> tuple[Regions, Regions]:
        return self._touched

    def perform(self, task: Task) -> str:
        session = self._session
        if not session.closed:
            session.execute(task, self._statement)
        if session.closed:
            return "connection closed"
        result = wording.outcome(self._sql, session.backend.replies)
        session.note_statement(self._analysis, f"{self._sql}: {result}")
        return result

    def describe(self, reply: str) -> str:
        return reply

    def changed(self, reply: str) -> bool:
        return bool(_CHANGED_ROWS.match(reply))

    def failure(self, error: str) -> str:
        self._session.drop()
        return error


class Session:
    def __init__(self, database: Database, task: Task) -> None:
        databases = task.scheduler.state(Databases)
        databases.connections += 1
        self.database = database
        self.backend = database.take_backend()
        self.number = databases.connections
        self.process, self.node = task.process, task.process.node
        self.is_the_set_ups = task.is_set_up
        self._as_owner = f"SET SESSION AUTHORIZATION {database.instance.server.owner}"
        self.is_orphan = self._may_commit = False
        # For a driver that is not waiting when a notification comes.
        self.on_notification: Callable[[], object] | None = None
        # The task that is in the driver, for one that allows only one, and those that wait to be.
        self.turn: Task | None = None
        self.queue: list[Task] = []
        self.closed = False
        # A fault closed it, or made it time out; errors on it are then the fault's work.
        self.faulted = self.stalled = False
        self.listens = False
        # The task, or asyncio task, that used it last, and its name.
        self.user: object = task
        self.user_name = task.name
        self.waiters: list[Task] = []
        # For async psycopg: the exchange that is going on beside the loop.
        self.under_way: Any = None
        self._awaits_notification = False
        self.blocked_by: list[int] = []
        self.to_client = bytearray()
        self._from_client = bytearray()
        self._pending: list[Message] = []
        self._prepared: dict[bytes, tuple[str, tuple[int, ...]]] = {}
        self._timeouts: dict[str, float] | None = None
        self._now: int | None = EPOCH * SECOND if not database.scheduler.clock.elapsed else None
        self._began = database.scheduler.clock.wall()
        self._transaction = _Transaction()
        self._statements = 0
        database.sessions[self.backend.pid] = self

    @property
    def label(self) -> str:
        return f"{self.node}/{self.user_name}, connection {self.number}"

    def start(self, settings: dict[str, str]) -> list[Message]:
        """Applies what the client asked for on connecting, and gives the server's greeting."""
        self.settings = settings
        seed = hash((self.database.scheduler.seed, self.number)) % 1_000_003 / 1_000_003
        calls = [f"setseed({seed})"]
        for name, value in settings.items():
            if name in sql.TIMEOUTS and sql.is_a_time(value):
                name, self._timeouts = f"holdback.{name}", {}
            quoted = (each.replace("'", "''") for each in (name, value))
            calls.append("set_config('{}', '{}', false)".format(*quoted))
        replies = self.backend.run(f"{self._as_owner}; SELECT {', '.join(calls)}")
        self._read_timeouts()
        self._watch_idleness()
        changed = [message for message in replies if message[0] in b"SE"]
        key = (b"K", struct.pack("!II", self.backend.pid, 0))
        return [(b"R", bytes(4)), *self.backend.parameters, *changed, key, (b"Z", b"I")]

    def move_bytes(self) -> None:
        """Reads what the client has written, and writes what it may have."""
        raise NotImplementedError

    def disconnect(self) -> None:
        raise NotImplementedError

    def take(self, data: bytes) -> None:
        self._from_client += data
        self._pending += wire.unpack(self._from_client)

    @property
    def has_requests(self) -> bool:
        return not self.closed and any(kind in b"QSHXcfd" for kind, _ in self._pending)

    def is_inherited_by(self, task: Task) -> bool:
        is_handed_down = self.is_the_set_ups or self.process.is_the_test
        return is_handed_down and not self.closed and self.process is not task.process

    def is_for(self, task: Task) -> bool:
        """One that the set-up has left open goes to the first process that uses it."""
        if self.is_the_set_ups and not task.is_set_up:
            self.is_the_set_ups, self.process, self.node = False, task.process, task.process.node
            task.process.on_death.append(self.abandon)
        return self.process is task.process

    def ask(self, task: Task, messages: list[Message]) -> list[Message]:
        """For a driver's part that is played here: the replies do not go to its socket."""
        self._pending += messages
        while self._pending and not self.closed:
            self._run(task, self._next_statement())
        replies, self.backend.replies = self.backend.replies, []
        return [] if self.closed else replies

    def pass_on(self) -> None:
        self.to_client += wire.pack(self.backend.replies)
        self.backend.replies = []
        self.move_bytes()

    def _next_statement(self) -> _Statement:
        statement, pending = _Statement(), self._pending
        count = 0
        for count, (kind, body) in enumerate(pending, 1):
            statement.messages.append(self._translated(kind, body, statement))
            following = pending[count][0] if count < len(pending) else b""
            if kind in b"QSH" or (kind in b"Ecf" and following not in (b"S", b"H")):
                break
        del pending[:count]
        return statement

    def _translated(self, kind: bytes, body: bytes, statement: _Statement) -> Message:
        if kind == b"Q":
            statement.sql = wire.text(body[:-1])
            statement.server_sql = sql.simulated(statement.sql)
            return wire.query(statement.server_sql)
        if kind == b"P":
            name, source, types = body.split(b"\0", 2)
            self._prepared[name] = (
                wire.text(source),
                struct.unpack(f"!{len(types) // 4}I", types[2:]),
            )
            return (kind, b"\0".join((name, wire.raw(sql.simulated(wire.text(source))), types)))
        if kind == b"B":
            bind = wire.Bind(body)
            statement.sql, kinds = self._prepared.get(bind.statement, ("EXECUTE", ()))
            statement.server_sql = sql.simulated(statement.sql)
            statement.parameters = bind.shown(kinds)
            for number in re.findall(
                r"(?:set_config|current_setting)\s*\(\s*\$(\d+)", statement.sql
            ):
                name, *rest = (each or b"" for each in bind.parameters[int(number) - 1 :])
                is_valid = (
                    "set_config" not in statement.sql
                    or not rest
                    or sql.is_a_time(wire.text(rest[0]))
                )
                if name.decode() in sql.TIMEOUTS and is_valid:
                    bind.parameters[int(number) - 1] = b"holdback." + name
                    self._timeouts = self._timeouts or {}
                    return bind.message()
        return (kind, body)

    def exchange(self, task: Task, timeout: float | None) -> bool:
        """The client wants to read. Gives it something, or returns False after the timeout."""
        if self._pending and self._pending[0][0] == b"X":
            self.close()
        elif self._pending:
            self._run(task, self._next_statement())
        elif not self.backend.replies and not self.closed:
            self._awaits_notification = True
            woken = task.wait("a notification from PostgreSQL", self.waiters, timeout)
            self._awaits_notification = False
            if not woken:
                return False
            if not self.closed and self.backend.replies:
                task.reach(
                    Point("request", "notification", "", self._regions([NOTIFICATIONS]), (), STORE)
                )
        if not self.closed:
            self.to_client += wire.pack(self.backend.replies)
            self.backend.replies = []
            if self.backend.gone:
                self.move_bytes()
                self.close()
        return True

    def stop_listening(self) -> None:
        if self._awaits_notification:
            wake_all(self.waiters)

    def _regions(self, relations: Iterable[str]) -> Regions:
        return tuple(regions.key((STORE, self.database.name), name) for name in sorted(relations))

    def _run(self, task: Task, statement: _Statement) -> None:
        if statement.sql is None or analyse(statement.sql).is_unseen:
            if task.scheduler.unreachable(self.node):
                self.drop()
            elif not self.closed:
                self.execute(task, statement)
            return
        analysis = self.database.analyse(statement.sql)
        if command := analysis.server_wide_command:
            escape(task, f"runs {command}", "It would reach beyond the run's own database.")
        if analysis.alters_unnoticed:
            self.database.instance.run("SELECT nextval('holdback.altered')")
        _StatementRequest(self, statement, analysis).send(task)

    def touches(self, analysis: Analysis) -> tuple[Regions, Regions]:
        """Ending a transaction publishes and frees whatever that has used."""
        so_far = self._transaction
        if analysis.unknown or so_far.unknown:
            return (), (regions.whole((STORE, self.database.name)),)
        if not analysis.ends_transaction:
            return self._regions(analysis.reads), self._regions(analysis.writes)
        reads, writes = so_far.reads | analysis.reads, so_far.writes | analysis.writes
        return self._regions(reads), self._regions(writes)

    def note_statement(self, analysis: Analysis, outcome: str) -> None:
        so_far = self._transaction
        so_far.reads |= analysis.reads
        so_far.writes |= analysis.writes
        if analysis.unknown or so_far.unknown:
            so_far.unknown.append(outcome)
        if self.backend.status == b"I":
            self._transaction = _Transaction()
            if so_far.unknown:
                self.database.note_unknown(so_far.unknown)

    def execute(self, task: Task, statement: _Statement) -> None:
        backend, database, clock = self.backend, self.database, task.scheduler.clock
        self._statements += 1
        self.stalled = False
        if "holdback." in statement.server_sql:
            self._timeouts = (self._timeouts or {}) | sql.timeouts_set_by(statement.server_sql)
        now = database.now(statement.server_sql)
        self._may_commit = backend.status == b"I" or analyse(statement.sql or "").commits
        waits = (self._timeouts or {}).items()
        if any(name in _TIMED_OUT and 0 < limit < _DEADLOCK_CHECK for name, limit in waits):
            database.has_short_timeouts = backend.version >= 150000
        with database.step(self):
            if database.has_short_timeouts and backend.at_rest and backend.status != b"E":
                backend.run("SET deadlock_timeout = '1h'")
            if backend.at_rest and backend.status == b"I":
                self._began = clock.wall()
                if now != self._now:
                    self._now = now
                    backend.run(f"SET holdback.now = '{now}'")
            elif backend.at_rest and backend.status == b"T" and database.reads_clock:
                if self._now != self._began:  # the first reading came within this transaction
                    self._now = None  # since a rollback undoes this
                    backend.run(f"SET holdback.now = '{self._began}'")
            backend.send(statement.messages)
        if backend.busy:
            self._wait_for_server(task)
        if not self.closed:
            self._note_session_state()

    def _wait_for_server(self, task: Task) -> None:
        backend, clock = self.backend, task.scheduler.clock
        limits = {name: limit for name, limit in (self._timeouts or {}).items() if limit}
        deadlines: dict[str, int] = {}
        if "statement_timeout" in limits:
            deadlines["statement_timeout"] = clock.elapsed + round(
                limits["statement_timeout"] * SECOND
            )
        counted = -1
        while not self.closed and backend.busy:
            if counted != backend.waits_begun:
                counted = backend.waits_begun
                deadlines = {k: v for k, v in deadlines.items() if k == "statement_timeout"}
                name = "lock_timeout" if backend.sleeps is None else "sleep"
                if length := backend.sleeps or limits.get(name):
                    deadlines[name] = clock.elapsed + round(length * SECOND)
                if self.database.has_short_timeouts and backend.sleeps is None:
                    deadlines["deadlock"] = clock.elapsed + _DEADLOCK_CHECK * SECOND
            cause = min(deadlines, key=deadlines.__getitem__, default=None)
            left = None if cause is None else (deadlines[cause] - clock.elapsed) / SECOND
            what = "the end of pg_sleep" if backend.sleeps else backend.awaits or "a lock"
            if task.wait(f"{what} (connection {self.number})", self.waiters, left, self._blockers):
                continue
            if cause == "sleep" and not self.closed and backend.busy:
                with self.database.step(self):
                    self.database.wake_sleeper(backend)
            elif cause == "deadlock" and not self._is_in_a_cycle():
                del deadlines[cause]
            elif cause is not None and self.cancel(cause == "lock_timeout"):
                self.stalled, counted = cause != "deadlock" and task.scheduler.is_holding, -1
                backend.replies = [
                    _TIMED_OUT[cause] if kind == b"E" and b"C57014\0" in body else (kind, body)
                    for kind, body in backend.replies
                ]

    def _is_in_a_cycle(self) -> bool:
        waiting = {each.backend.pid: each.blocked_by for each in self.database.waiting}
        ahead = list(self.blocked_by)
        for pid in ahead:
            ahead += waiting.pop(pid, ())
        return self.backend.pid in ahead

    def cancel(self, is_lock_timeout: bool = False) -> bool:
        if self.closed or not self.backend.busy:
            return False
        with self.database.step(self):
            self.database.cancel(self.backend, is_lock_timeout)
        wake_all(self.waiters)
        return True

    def _note_session_state(self) -> None:
        tags = [body for kind, body in self.backend.replies if kind == b"C"]
        self.listens |= b"LISTEN\0" in tags
        if b"RESET\0" in tags or b"DISCARD ALL\0" in tags:
            self._now = None
        if b"DISCARD ALL\0" in tags and self.backend.at_rest:
            self.backend.run(self._as_owner)
        self.database.has_prepared |= b"PREPARE TRANSACTION\0" in tags
        self._read_timeouts()
        self._watch_idleness()

    def _watch_idleness(self) -> None:
        name, code, kind = _IDLE[self.backend.status != b"I"]
        if self._timeouts and self._timeouts.get(name):
            count = self._statements
            error = wire.error(code, f"terminating connection due to {kind} timeout", "FATAL")
            self.database.scheduler.clock.call_later(
                self._timeouts[name], lambda: self._end_if_idle(count, error)
            )

    def _read_timeouts(self) -> None:
        backend = self.backend
        if (
            self._timeouts is not None
            and backend.at_rest
            and backend.status != b"E"
            and not backend.gone
        ):
            # SHOW, because a SELECT would fix the transaction's snapshot.
            replies = backend.run("; ".join(f"SHOW holdback.{name}" for name in sql.TIMEOUTS))
            shown = [wire.text(body[6:]) for kind, body in replies if kind == b"D"]
            self._timeouts = dict(zip(sql.TIMEOUTS, map(sql.seconds, shown), strict=True))

    def _end_if_idle(self, count: int, error: Message) -> None:
        if count == self._statements and not self.closed:
            self.faulted = self.database.scheduler.is_holding
            self.to_client += wire.pack([error])
            self.move_bytes()
            self.close()

    def _blockers(self) -> Iterator[tuple[object, str]]:
        database = self.database
        found = map(database.sessions.get, self.blocked_by)
        others = [each for each in found if isinstance(each, Session)]
        locks = database.locks() if others else []
        for other in sorted(set(others), key=lambda each: each.number):
            stand_ins = database.scheduler.state(Databases).stand_ins
            user = stand_ins.get(other.user, other.user)
            if not asyncio.isfuture(user):
                yield (
                    user,
                    wording.role(other.backend, other.number, self.backend.awaits or "", locks),
                )

    def drop(self) -> None:
        self.faulted = True
        self.close()

    def hang_up(self) -> None:
        if not self.closed:
            self.closed = True
            self.disconnect()

    def abandon(self) -> None:
        """Its client has gone. The server does not notice that while it waits for a lock."""
        if self.backend.busy and self._may_commit and not self.closed:
            self.is_orphan = True
            self.hang_up()
        elif not self.is_orphan:
            self.close()

    def close(self) -> None:
        """Ends it as the server would. Its locks are gone when this returns."""
        if self.closed and not self.is_orphan:
            return
        self.is_orphan = False
        self.hang_up()
        self._pending.clear()
        self.to_client.clear()
        with self.database.step(self):
            if self.backend.busy:
                self.database.cancel(self.backend)
            if not self.backend.gone:
                self.backend.reset()
            self.listens = False
        del self.database.sessions[self.backend.pid]
        wake_all(self.waiters)
