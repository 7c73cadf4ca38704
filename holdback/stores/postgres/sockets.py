"""For drivers that speak the protocol over a Python socket, as asyncpg and pg8000 do."""

import struct
from typing import Any

from holdback.adapter import Link, Task, acting_as, listen
from holdback.stores.postgres import wire
from holdback.stores.postgres.database import Database, Databases
from holdback.stores.postgres.libpq import database_for, settings_of
from holdback.stores.postgres.session import Session

_CANCEL, _SSL, _GSS = 80877102, 80877103, 80877104
_NOT_SETTINGS = ("user", "database", "options", "replication")


class _LinkSession(Session):
    def __init__(self, database: Database, task: Task, link: Link) -> None:
        super().__init__(database, task)
        self.link, self.on_notification = link, self.pass_on

    def move_bytes(self) -> None:
        if self.to_client and not self.closed:
            if self.stalled or self.faulted:
                self.link.blame_fault()
            self.link.write(bytes(self.to_client))
            self.to_client.clear()

    def disconnect(self) -> None:
        self.link.drop() if self.faulted else self.link.hang_up()


class Greeter:
    """A connection's first packets, which have no type, and then its session."""

    def __init__(self, link: Link, host: str, port: int) -> None:
        self._link, self._place = link, {"host": host, "port": port}
        self._buffer = bytearray()
        self._session: _LinkSession | None = None

    def receive(self, task: Task, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while self._session is None and 8 <= len(buffer) >= (size := int.from_bytes(buffer[:4])):
            code, body = int.from_bytes(buffer[4:8]), bytes(buffer[8:size])
            del buffer[:size]
            if code == _CANCEL:
                self._cancel(task, *struct.unpack_from("!I", body))
            elif code in (_SSL, _GSS):
                self._link.write(b"S" if code == _SSL else b"N")
            else:
                self._start(task, body)
        if (session := self._session) is not None:
            session.take(bytes(buffer))
            buffer.clear()
            session.user, session.user_name = task, task.name
            while session.has_requests:
                session.exchange(task, None)
                session.move_bytes()

    def _cancel(self, task: Task, pid: int) -> None:
        for database in task.scheduler.state(Databases).by_address.values():
            if isinstance(session := database.sessions.get(pid), Session):
                session.cancel()
        self._link.hang_up()

    def _start(self, task: Task, body: bytes) -> None:
        words = wire.text(body).split("\0")
        asked: dict[str, Any] = dict(zip(words[:-2:2], words[1::2], strict=False))
        database = database_for(task, asked | self._place | {"dbname": asked.get("database")})
        settings = {k: v.strip("'") for k, v in asked.items() if k not in _NOT_SETTINGS}
        with acting_as(None), task.scheduler.real_wait():
            self._session = _LinkSession(database, task, self._link)
            self._link.write(wire.pack(self._session.start(settings_of(asked) | settings)))

    def close(self) -> None:
        if self._session is not None:
            self._session.abandon()


def open_port(database: Database) -> None:
    scheduler, (host, port, _) = database.scheduler, database.address
    if sum(each[:2] == (host, port) for each in scheduler.state(Databases).by_address) == 1:
        listen(scheduler, host, port, lambda link: Greeter(link, host, port))
