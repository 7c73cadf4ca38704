"""A database on the server that is kept between runs, and put back as it was before each."""

import functools
import os
import socket
import tempfile
from pathlib import Path
from typing import Any

import psycopg

from holdback.adapter import EPOCH, SECOND, UsageError, acting_as
from holdback.stores.postgres import server, sql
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
        self._create()

    def _conninfo(self, options: str = "") -> str:
        return self.server.conninfo(self.name, f"{_COMMON} {options}")

    def _create(self) -> None:
        self.name = self.server.create_database()
        self.backends: list[Backend] = []
        self.control = server.connect(self._conninfo(_CONTROL))
        self.reader = OwnConnection.connect(self._conninfo(_READER), autocommit=True)
        self._wear = 0
        self._clock = -1
        try:
            self.run((Path(__file__).parent / "setup.sql").read_text())
            self.set_clock(EPOCH * SECOND)
            self._load()
        except BaseException:
            self.drop()
            raise

    def _load(self) -> None:
        self.run("SELECT holdback.forget_schema()")
        loader = server.connect(self._conninfo("-c client_min_messages=error"))
        try:
            server.run(loader, f"SELECT setseed(0); {sql.simulated(self._schema)}")
        except server.SqlError as error:
            raise UsageError(f"The schema given to world.postgres does not load: {error}") from None
        finally:
            loader.finish()
        self.run("SELECT holdback.remember(); SELECT holdback.reset()")
        self.used = False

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
            self.drop()
            self._create()
        elif self.used:
            self._wear += 1
            if self.run("SELECT holdback.reset()") != [["t"]]:  # the last run changed the schema
                self._wear += _RESETS_PER_RELOAD
                self._load()
            self.used = False

    def drop(self) -> None:
        for backend in self.backends:
            backend.close()
        self.reader.close()
        self.control.finish()
        self.server.drop_database(self.name)


_kept: dict[tuple[server.Server, str, int], Instance] = {}


def instance_for(schema: str, ordinal: int) -> Instance:
    """In its first state. ``ordinal`` tells apart the databases of one world."""
    if command := analyse(schema).server_wide_command:
        raise UsageError(
            f"The schema has {command}, which would reach beyond its own database. Leave it out."
        )
    key = (server.server(), schema, ordinal)
    instance = _kept.pop(key, None)
    if instance is None:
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
