"""fakeredis's server-side connection, for a client that speaks the real protocol."""

import functools
import json
from collections.abc import Callable
from importlib.resources import files
from typing import Any

from holdback.private.checks import checking, require

with checking("fakeredis"):
    from fakeredis import FakeServer
    from fakeredis._helpers import SimpleError, SimpleString
    from fakeredis._socket._fakesocket import FakeSocket

__all__ = ["FakeServer", "SimpleError", "SimpleString"]

Attempt = Callable[[bool], Any]


class Connection(FakeSocket):
    """``reply`` gets each answer and each message. ``block`` waits for an attempt to give one."""

    def __init__(
        self,
        server: FakeServer,
        reply: Callable[[Any], None],
        block: Callable[[float | None, Attempt], Any],
    ) -> None:
        address = f"10.0.0.1:{40000 + len(server.sockets)}"
        about = {"user": "default", "resp": 2, "name": "", "addr": address, "db": 0, "flags": "N"}
        super().__init__(server, 0, client_class=object, client_info=about)
        self._reply, self._block = reply, block
        self._number = len(server.sockets)

    def __hash__(self) -> int:
        return getattr(self, "_number", 0)  # so that subscribers are told in a fixed order

    def put_response(self, msg: Any) -> None:
        self._reply(msg)

    def _decode_result(self, result: Any) -> Any:
        return result

    def _blocking(self, timeout: float | None, func: Attempt, shape: Any = None) -> Any:
        found = func(True)
        if found is None and not self._in_transaction:
            server = self._server
            server.lock.release()
            try:
                found = self._block(timeout or None, func)
            finally:
                server.lock.acquire()
        return found if shape is None else shape(found)

    def run(self, command: list[bytes]) -> None:
        self._process_command(command)

    def retry(self, attempt: Attempt) -> Any:
        with self._server.lock:
            return attempt(False)

    @property
    def protocol(self) -> int:
        return self._resp_version

    @property
    def is_queueing(self) -> bool:
        return self._transaction is not None

    def unsubscribe_from_all(self) -> None:
        for table in (
            self._server.subscribers,
            self._server.psubscribers,
            self._server.ssubscribers,
        ):
            for listeners in table.values():
                listeners.discard(self)


@functools.cache
def commands() -> dict[str, Any]:
    """By name in lower case, as the server's COMMAND describes each."""
    found: dict[str, Any] = json.loads((files("fakeredis") / "commands.json").read_bytes())
    return found


def set_time(server: FakeServer, now: float) -> None:
    for database in server.dbs.values():
        database.time = now


def contents(server: FakeServer) -> list[tuple[int, bytes, Any, float | None]]:
    """Each key's database, name, value and time of expiry."""
    return [
        (number, key, database[key].value, database[key].expireat)
        for number, database in server.dbs.items()
        for key in sorted(database)
    ]


with checking("fakeredis"):
    require(FakeSocket, "put_response", "_decode_result", "_blocking", "_process_command")
    require(FakeSocket, "_resp_version")
