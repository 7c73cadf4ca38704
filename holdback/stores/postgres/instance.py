"""A database on the server that is kept between runs, and put back as it was before each."""

import functools
import os
import socket
import tempfile
from pathlib import Path
from typing import Any

import psycopg

from holdback.adapter import EPOCH, SECOND, UsageError, acting_as
from holdback.stores.postgres import dumps, server, sql
from holdback.stores.postgres.backend import Backend
from holdback.stores.postgres.catalog import Catalog
from holdback.stores.postgres.statements import analyse

# With a backend's pid, names the advisory lock that pg_sleep waits for. Also in setup.sql.
SLEEP_LOCK = 1752132708
# Dead catalog rows pile up with each reset, so now and then the database is made anew.
_RESETS_PER_DATABASE = 2000
_RESETS_PER_RELOAD = 20
_MOST_KEPT = 4


def _options(**settings: object) -> str:
    return " ".join(f"-c {name.replace('__', '.')}={value}" for name, value in settings.items())


_COMMON = _options(
    holdback__now=EPOCH * SECOND,
    TimeZone="UTC",
    search_path="public",
    lc_messages="C",
    log_min_messages="fatal",
    max_parallel_workers_per_gather=0,
    **dict.fromkeys(sql.TIMEOUTS, 0),
    **{f"holdback__{name}": 0 for name in sql.TIMEOUTS},
)
# The server checks each wait for a deadlock at once, and then says that it is waiting.
_REPORTS_WAITS = _options(deadlock_timeout=1, log_lock_waits="on", client_min_messages="log")
_CONTROL = _options(session_replication_role="replica", client_min_messages="error")
_READER = _options(default_transaction_read_only="on", lock_timeout=50)


class OwnConnection(psycopg.Connection[Any]):
    """A connection of holdback's own, which the adapter leaves alone."""


class Instance:
    def __init__(self, host: server.Server, schema: str) -> None:
        self.server = host
        self._schema = schema
        self.reads_clock = sql.reads_clock(schema)
        # By what a run has done to the schema, since most runs do the same.
        self.catalog = functools.lru_cache(maxsize=64)(lambda _: Catalog(self.run))
        # A copy of the database as a set-up left it.
        self.template: str | None = None
        self._create()

    def _conninfo(self, options: str = "") -> str:
        return self.server.conninfo(self.name, f"{_COMMON} {options}")

    def _create(self) -> None:
        self.name = self.server.create_database(self.template or "template0")
        self.backends: list[Backend] = []
        self.control = server.connect(self._conninfo(_CONTROL))
        self.reader = OwnConnection.connect(self._conninfo(_READER), autocommit=True)
        self._wear = 0
        self._clock = -1
        if self.template is not None:
            self.used = False
            return
        try:
            self.run((Path(__file__).parent / "setup.sql").read_text())
            self.set_clock(EPOCH * SECOND)
            self._load()
        except BaseException:
            self.drop()
            raise

    def _load(self) -> None:
        self.run("SELECT holdback.forget_schema()")
        owner, loader = self.server.owner, self.server.loader
        conninfo = self._conninfo("-c client_min_messages=error")
        try:
            with OwnConnection.connect(conninfo, autocommit=True) as connection:
                connection.execute(f"SET ROLE {loader}; SELECT setseed(0)".encode())
                for statements, rows in dumps.pieces(self._schema):
                    if rows is None:
                        connection.execute(sql.simulated(statements).encode(), prepare=False)
                    else:
                        with connection.cursor().copy(statements.encode()) as copy:
                            copy.write(rows)
        except psycopg.Error as error:
            raise UsageError(f"The schema given to world.postgres does not load: {error}") from None
        self.run(f"ALTER SCHEMA public OWNER TO {owner}")
        self.run(f"SELECT holdback.hand_over('{loader}', '{owner}')")
        self.run("SELECT holdback.remember(); SELECT holdback.reset()")
        self.used = False

    def keep_as_template(self, reads_clock: bool) -> None:
        """Later runs start from the database as it is now."""
        self.run("SELECT holdback.remember(); SELECT holdback.reset()")
        self.reads_clock |= reads_clock  # its defaults and triggers then may
        self.catalog.cache_clear()
        self._disconnect()
        self.template = self.name
        self._create()

    def roll_back_prepared(self) -> None:
        own = "SELECT quote_literal(gid) FROM pg_prepared_xacts WHERE database = current_database()"
        for (name,) in self.run(own):
            self.run(f"ROLLBACK PREPARED {name}")

    def run(self, statement: str) -> list[list[str | None]]:
        with acting_as(None):
            return server.run(self.control, statement)

    def set_clock(self, microseconds: int) -> None:
        if microseconds != self._clock:
            self._clock = microseconds
            self.run(f"SELECT setval('holdback.clock', {microseconds})")

    def new_backend(self) -> Backend:
        backend = Backend(self._conninfo(_REPORTS_WAITS))
        self.run(f"SELECT pg_advisory_lock({SLEEP_LOCK}, {backend.pid})")
        self.backends.append(backend)
        return backend

    def reset(self) -> None:
        self.set_clock(EPOCH * SECOND)
        if self._wear > _RESETS_PER_DATABASE:
            self._make_anew()
        elif self.used:
            self._wear += 1
            if self.run("SELECT holdback.reset()") != [["t"]]:  # the last run changed the schema
                self._wear += _RESETS_PER_RELOAD
                self._make_anew() if self.template else self._load()
            self.used = False

    def _make_anew(self) -> None:
        self._disconnect()
        self.server.drop_database(self.name)
        self._create()

    def _disconnect(self) -> None:
        for backend in self.backends:
            backend.close()
        self.reader.close()
        self.control.finish()

    def drop(self) -> None:
        self._disconnect()
        for name in filter(None, (self.name, self.template)):
            self.server.drop_database(name)


_kept: dict[tuple[server.Server, str, int, object], Instance] = {}


def instance_for(schema: str, ordinal: int, set_up_for: object) -> Instance:
    """In its first state. ``ordinal`` tells apart the databases of one world."""
    key = (server.server(), schema, ordinal, set_up_for)
    instance = _kept.pop(key, None)
    if instance is None:
        statements = "".join(text for text, rows in dumps.pieces(schema) if rows is None)
        if command := analyse(statements).server_wide_command:
            raise UsageError(
                f"The schema has {command}, which reaches beyond its own database. Leave it out."
            )
        while len(_kept) >= _MOST_KEPT + ordinal:
            _kept.pop(next(iter(_kept))).drop()
        instance = Instance(key[0], schema)
    else:
        instance.reset()
    _kept[key] = instance
    return instance


def discard(instance: Instance) -> None:
    """For one that a run left in an unknown state."""
    for key in [key for key, kept in _kept.items() if kept is instance]:
        del _kept[key]
    instance.drop()


class Listener:
    """The socket that the program's connections are made to, for the length of one run."""

    def __init__(self) -> None:
        self.folder = tempfile.mkdtemp(prefix="holdback-")
        self._path = os.path.join(self.folder, ".s.PGSQL.5432")
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(self._path)
        self._socket.listen()

    def accept(self) -> int:
        return self._socket.accept()[0].detach()

    def close(self) -> None:
        self._socket.close()
        os.unlink(self._path)
        os.rmdir(self.folder)
