"""PostgreSQL's wire protocol, as far as a relay needs it. A message is its type and its body."""

import struct
from collections.abc import Iterable

Message = tuple[bytes, bytes]
SYNC: Message = (b"S", b"")
FLUSH: Message = (b"H", b"")
# The replies that end the server's answer to each kind of request.
ENDS = {b"P": b"1", b"B": b"2", b"C": b"3", b"D": b"Tn", b"E": b"CIs", b"S": b"Z", b"Q": b"Z"}
_INTEGERS, _BOOLEAN = (20, 21, 23), 16


def pack(messages: Iterable[Message]) -> bytes:
    return b"".join(kind + struct.pack("!I", len(body) + 4) + body for kind, body in messages)


def unpack(buffer: bytearray) -> list[Message]:
    """Takes the whole messages from the front of the buffer."""
    messages, position = [], 0
    while len(buffer) >= position + 5:
        end = position + 1 + int.from_bytes(buffer[position + 1 : position + 5])
        if end > len(buffer):
            break
        messages.append((bytes(buffer[position : position + 1]), bytes(buffer[position + 5 : end])))
        position = end
    del buffer[:position]
    return messages


def text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def raw(string: str) -> bytes:
    return string.encode(errors="surrogateescape")


def query(sql: str) -> Message:
    return (b"Q", raw(sql) + b"\0")


def fields(body: bytes) -> dict[str, str]:
    """Of an error or a notice: V is its severity, C its code and M its message."""
    return {chr(part[0]): text(part[1:]) for part in body.split(b"\0") if part}


def error(code: str, message: str, severity: str = "ERROR") -> Message:
    return (b"E", raw(f"S{severity}\0V{severity}\0C{code}\0M{message}\0\0"))


def values(body: bytes, position: int = 0) -> tuple[list[bytes | None], int]:
    """A counted list of values, as rows and parameters are sent, and where it ends."""
    found: list[bytes | None] = []
    (count,) = struct.unpack_from("!H", body, position)
    position += 2
    for _ in range(count):
        (size,) = struct.unpack_from("!i", body, position)
        found.append(None if size < 0 else body[position + 4 : position + 4 + size])
        position += 4 + max(size, 0)
    return found, position


class Bind:
    def __init__(self, body: bytes) -> None:
        portal, self.statement, rest = body.split(b"\0", 2)
        (count,) = struct.unpack_from("!H", rest)
        self._formats = struct.unpack_from(f"!{count}H", rest, 2)
        start = len(portal) + len(self.statement) + 4 + 2 * count
        self.parameters, end = values(body, start)
        self._head, self._tail = body[:start], body[end:]

    def message(self) -> Message:
        packed = (
            struct.pack("!i", -1) if value is None else struct.pack("!i", len(value)) + value
            for value in self.parameters
        )
        count = struct.pack("!H", len(self.parameters))
        return (b"B", self._head + count + b"".join(packed) + self._tail)

    def shown(self, types: tuple[int, ...]) -> list[object]:
        shown: list[object] = []
        for index, value in enumerate(self.parameters):
            binary = self._formats and self._formats[min(index, len(self._formats) - 1)]
            kind = types[index] if index < len(types) else 0
            if value is None or not binary:
                shown.append(value if value is None else text(value))
            elif kind in _INTEGERS:
                shown.append(int.from_bytes(value, signed=True))
            else:
                shown.append(value != b"\0" if kind == _BOOLEAN else value)
        return shown
