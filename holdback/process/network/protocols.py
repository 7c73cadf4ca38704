"""Names for what nodes send each other. A stream is only watched here, and is never held up."""

import re
from typing import NamedTuple

# Stands for a TLS handshake's first message, or its answer. A number follows.
TLS_HELLO = b"\x16\x03\x01holdback"
TLS_HELLO_SIZE = len(TLS_HELLO) + 10
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_REQUEST = re.compile(rb"([A-Z]{3,12}) (?:\w+://[^/ ]*)?([^ ?\r\n]*)[^ \r\n]* HTTP/1\.[01]\r?\n")
_REPLY = re.compile(rb"HTTP/1\.[01] ([2-5]\d\d|101)\b")


class RequestLine(NamedTuple):
    method: str
    path: str


def tls_hello(number: int) -> bytes:
    return TLS_HELLO + b"%08d\r\n" % number


def request_line(data: bytes) -> RequestLine | None:
    match = _REQUEST.match(data)
    return RequestLine(match[1].decode(), match[2].decode("latin-1")) if match else None


def reply_status(data: bytes) -> int | None:
    match = _REPLY.match(data)
    return int(match[1]) if match else None
