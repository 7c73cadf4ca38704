"""One server session, spoken to over its raw socket."""

import os
import re
import select
from collections import deque
from typing import Any

from holdback.adapter import Stuck, acting_as
from holdback.stores.postgres import server, wire
from holdback.stores.postgres.wire import Message

_REPORTED = (
    *("application_name", "client_encoding", "DateStyle", "integer_datetimes", "IntervalStyle"),
    *("is_superuser", "server_encoding", "server_version", "session_authorization"),
    *("standard_conforming_strings", "TimeZone"),
)
_WAITING = re.compile(r"process \d+ still waiting for (\w+) on (.*) after ")
_ADVISORY = re.compile(r"advisory lock \[\d+,(\d+),(\d+),(\d)\]")
_SLEEPS = "holdback sleeps "


def advisory_key(high: int, low: int, parts: int) -> str:
    def signed(number: int, bits: int) -> int:
        return number - (number >> (bits - 1) << bits)

    return str(signed(high << 32 | low, 64) if parts == 1 else (signed(high, 32), signed(low, 32)))


def _lock_name(mode: str, target: str) -> str:
    """The lock in words, without the ids that differ from run to run."""
    if match := _ADVISORY.match(target):
        return f"{mode} on advisory lock {advisory_key(*map(int, match.groups()))}"
    if target.startswith("virtual"):
        return "the end of another transaction"
    return "a row lock" if target.startswith(("transaction", "tuple")) else f"{mode} on a table"


class Backend:
    def __init__(self, conninfo: str) -> None:
        self._connection: Any = server.connect(conninfo)
        self.pid: int = self._connection.backend_pid
        self._socket: int = self._connection.socket
        self._poll = select.poll()
        self.parameters = [
            (b"S", name.encode() + b"\0" + value + b"\0")
            for name in _REPORTED
            if (value := self._connection.parameter_status(name.encode())) is not None
        ]
        self.version: int = self._connection.server_version
        self._outgoing, self._incoming = bytearray(), bytearray()
        self._expected: deque[bytes] = deque()
        self.replies: list[Message] = []
        self.gone = False
        # I: idle. T: in a transaction. E: in a failed one.
        self.status = b"I"
        # No pipeline or COPY is under way, so a query of our own may be slipped in.
        self.at_rest = True
        self.copying = False
        # What the server has said that it waits for, after checking that wait for a deadlock.
        self.awaits: str | None = None
        self.waits_begun = 0
        self.sleeps: float | None = None
        self._swallow_ready = False
        self._skipping = False
        self.is_caught = False

    @property
    def busy(self) -> bool:
        return bool(self._expected) and not self.copying

    def send(self, messages: list[Message]) -> None:
        if self._skipping:
            # After an error, the server ignores the rest of a pipeline.
            self._skipping = wire.SYNC not in messages
            messages = [] if self._skipping else messages[messages.index(wire.SYNC) :]
        if messages:
            kinds = [kind for kind, _ in messages]
            self._expected += [kind for kind in kinds if kind in wire.ENDS]
            self.copying &= b"c" not in kinds and b"f" not in kinds
            self.at_rest = False
            self._outgoing += wire.pack(
                messages if kinds[-1] in b"QScfd" else [*messages, wire.FLUSH]
            )
            self._write()

    def _write(self) -> None:
        try:
            del self._outgoing[: os.write(self._socket, self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            self._outgoing.clear()

    def receive(self, seconds: float) -> bool:
        """Takes in what the server sends within that time. Says whether there was anything."""
        with acting_as(None):
            self._poll.register(self._socket, select.POLLIN | select.POLLOUT * bool(self._outgoing))
            if self.gone or not self._poll.poll(seconds * 1000):
                return False
        if self._outgoing:
            self._write()
        try:
            data = os.read(self._socket, 1 << 16)
        except BlockingIOError:
            return True
        except OSError:
            data = b""
        if not data:
            self.gone = True
            self._expected.clear()
        self._incoming += data
        for message in wire.unpack(self._incoming):
            self._take(message)
        return True

    def _take(self, message: Message) -> None:
        kind, body = message
        expected = self._expected
        if kind == b"N" and (notice := wire.fields(body)).get("V") == "LOG":
            self._note(notice["M"])
            return
        if kind == b"Z":
            self.status, self.at_rest = body, not self._skipping
        if kind in b"ZE":
            self.awaits = self.sleeps = None
        if kind == b"G":
            self.copying = True
            if len(expected) > 1 and expected[1] == b"S":  # ignored during COPY; another follows
                del expected[1]
        elif kind == b"E":
            self._recover()
        elif expected and kind in wire.ENDS[expected[0]]:
            expected.popleft()
        if kind == b"Z" and self._swallow_ready:
            self._swallow_ready = False
        else:
            self.replies.append(message)

    def _recover(self) -> None:
        was_busy, self.copying = bool(self._expected), False
        while self._expected and self._expected[0] not in b"SQ":
            self._expected.popleft()
        if was_busy and not self._expected:
            # The error is sent before the locks are freed; only the answer to a Sync is after.
            self.send([wire.SYNC])
            self._swallow_ready = self._skipping = True

    def _note(self, message: str) -> None:
        if match := _WAITING.match(message):
            self.waits_begun += self.awaits is None
            self.awaits = _lock_name(*match.groups())
        elif message.startswith(_SLEEPS):
            self.sleeps = float(message.removeprefix(_SLEEPS))
        elif message == "holdback caught":
            self.is_caught, self.awaits = True, None
        elif " acquired " in message:
            self.awaits = None

    def finish(self) -> None:
        """Waits for an answer that no lock can be holding up."""
        while self.busy:
            if not self.receive(60):
                raise Stuck("PostgreSQL gave no answer to holdback's own query in 60 real seconds.")

    def finish_or_go_on(self) -> None:
        """After a cancellation that PL/pgSQL may catch, and follow with another wait."""
        self.is_caught = False
        while self.busy and not self.is_caught:
            if not self.receive(60):
                raise Stuck("PostgreSQL gave no answer to a cancellation in 60 real seconds.")

    def run(self, *statements: str) -> list[Message]:
        """Queries of our own. Notifications that come meanwhile stay for the client."""
        before, self.replies = self.replies, []
        self.send([wire.query(sql) for sql in statements])
        self.finish()
        own = self.replies
        self.replies = before + [message for message in own if message[0] == b"A"]
        return own

    def reset(self) -> None:
        """Makes it as good as new. Its locks are gone when this returns."""
        if self.copying:
            self.send([(b"f", b"closed\0")])
            self.finish()
        if not self.at_rest:
            # A Sync alone would commit what the pipeline has done so far.
            self.send([(b"P", b"\0not a statement\0\0\0"), wire.SYNC])
            self.finish()
        self.run(*["ROLLBACK"] * (self.status != b"I"), "DISCARD ALL")
        self.replies = []

    def close(self) -> None:
        self._connection.finish()
