"""RESP, versions 2 and 3, as a server needs it."""

from typing import Any

from holdback.private.fakeredis import SimpleError, SimpleString


def take_commands(buffer: bytearray) -> list[list[bytes]]:
    """Takes the whole commands from the front of the buffer."""
    commands, at = [], 0
    while (parsed := _command(buffer, at)) is not None:
        commands += [parsed[0]] * bool(parsed[0])
        at = parsed[1]
    del buffer[:at]
    return commands


def _command(buffer: bytearray, at: int) -> tuple[list[bytes], int] | None:
    if (end := buffer.find(b"\n", at)) < 0:
        return None
    if buffer[at : at + 1] != b"*":
        return bytes(buffer[at:end]).split(), end + 1
    fields = []
    for _ in range(int(buffer[at + 1 : end])):
        at = end + 1
        if (end := buffer.find(b"\n", at)) < 0:
            return None
        start, end = end + 1, end + int(buffer[at + 1 : end]) + 2
        if end >= len(buffer):
            return None
        fields.append(bytes(buffer[start : end - 1]))
    return fields, end + 1


def encode(value: Any, version: int, mark: bytes = b"*") -> bytes:
    """``mark`` begins a list: ``>`` for a message that is pushed."""
    if isinstance(value, bytes):
        return b"$%d\r\n%b\r\n" % (len(value), value)
    if isinstance(value, SimpleString):
        return b"+%b\r\n" % value.value
    if isinstance(value, int):
        return b":%d\r\n" % value
    if value is None:
        return b"_\r\n" if version == 3 else b"$-1\r\n"
    if isinstance(value, SimpleError):
        return b"-%b\r\n" % " ".join(value.value.splitlines()).encode()
    if isinstance(value, float) and version == 3:
        return b",%b\r\n" % repr(value).encode()
    if isinstance(value, str | float):
        return encode(str(value).encode(), version)
    items = [each for pair in value.items() for each in pair] if isinstance(value, dict) else value
    head = (
        b"%%%d" % len(value)
        if isinstance(value, dict) and version == 3
        else mark + b"%d" % len(items)
    )
    return b"%b\r\n%b" % (head, b"".join(encode(each, version) for each in items))


def summary(value: Any) -> str:
    if isinstance(value, SimpleString | SimpleError):
        value = value.value
    if isinstance(value, bytes):
        is_short = len(value) <= 24 and value.isascii()
        return value.decode() if is_short and value.decode().isprintable() else "(a value)"
    if isinstance(value, list | tuple | set | dict):
        return f"{len(value)} item{'s' * (len(value) != 1)}"
    return "nil" if value is None else str(value)[:60]
