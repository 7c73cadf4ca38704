"""A node as a follower: it keeps other nodes' writes on its disk, and serves them over HTTP.

GET  /disk                      says which disk this is
PUT  /<disk>/<log>/<key>        keeps a write, unless the log is sealed
POST /<disk>/<log>              seals the log, and gives all of its writes

A node that has lost its disk answers 410 for the old one: it no longer knows what it promised.
"""

import base64
import http.client
import json
import os
import threading
import uuid
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from model.celld.bucket import Refused

PORT, TIMEOUT = 7000, 5


class Sealed(Refused):
    """The follower takes no more writes for that log."""


def _save(path: Path, content: bytes) -> None:
    with open(draft := path.with_name(".draft"), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


class Follower:
    def __init__(self, disk: Path) -> None:
        self.folder, self.lock = disk / "logs", threading.Lock()
        self.folder.mkdir(exist_ok=True)
        if not (identity := self.folder / "disk").exists():
            _save(identity, uuid.uuid4().hex[:8].encode())
        self.disk = identity.read_text()

    def serve(self) -> None:
        self._server = ThreadingHTTPServer(("", PORT), lambda *args: _Handler(self, *args))
        threading.Thread(target=self._server.serve_forever, args=(3600,), daemon=True).start()

    def is_sealed(self, log: str) -> bool:
        return (self.folder / f"sealed {log}").exists()

    def keep(self, log: str, key: str, image: bytes) -> bool:
        with self.lock:
            if self.is_sealed(log):
                return False
            _save(self.folder / f"{log} {key}", image)
            return True

    def seal(self, log: str) -> dict[str, bytes]:
        with self.lock:
            _save(self.folder / f"sealed {log}", b"")
            names = (name.partition(" ") for name in sorted(os.listdir(self.folder)))
            keys = [key for owner, _, key in names if owner == log]
            return {key: (self.folder / f"{log} {key}").read_bytes() for key in keys}


class _Handler(BaseHTTPRequestHandler):
    timeout = TIMEOUT

    def __init__(self, follower: Follower, *args: Any) -> None:
        self._follower = follower
        try:
            super().__init__(*args)
        except OSError:
            pass  # the other node has gone, and will ask again

    def do_GET(self) -> None:
        self._answer(HTTPStatus.OK, self._follower.disk.encode())

    def do_PUT(self) -> None:
        _, disk, log, key = self.path.split("/")
        image = self.rfile.read(size := int(self.headers["Content-Length"]))
        if disk != self._follower.disk:
            self._answer(HTTPStatus.GONE)
        elif len(image) == size:
            is_kept = self._follower.keep(log, key, image)
            self._answer(HTTPStatus.OK if is_kept else HTTPStatus.CONFLICT)

    def do_POST(self) -> None:
        _, disk, log = self.path.split("/")
        if disk != self._follower.disk:
            self._answer(HTTPStatus.GONE)
            return
        kept = {
            key: base64.b64encode(image).decode() for key, image in self._follower.seal(log).items()
        }
        self._answer(HTTPStatus.OK, json.dumps(kept).encode())

    def _answer(self, status: HTTPStatus, body: bytes = b"") -> None:
        self.wfile.write(
            b"HTTP/1.0 %d \r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)
        )

    def log_message(self, *_: Any) -> None:
        pass


def _ask(node: str, method: str, path: str, body: bytes | None = None) -> bytes:
    connection = http.client.HTTPConnection(node, PORT, timeout=TIMEOUT)
    try:
        connection.request(method, path, body)
        reply = connection.getresponse()
        content = reply.read()
    except (OSError, http.client.HTTPException) as error:
        raise Refused(f"{node} does not answer") from error
    finally:
        connection.close()
    if reply.status != HTTPStatus.OK or reply.getheader("Content-Length") != str(len(content)):
        kind = Sealed if reply.status in (HTTPStatus.CONFLICT, HTTPStatus.GONE) else Refused
        raise kind(f"{node} answers {reply.status}")
    return content


def disk_of(node: str) -> str:
    return _ask(node, "GET", "/disk").decode()


def append(node: str, disk: str, log: str, key: str, image: bytes) -> None:
    _ask(node, "PUT", f"/{disk}/{log}/{quote(key, safe='')}", image)


def seal(node: str, disk: str, log: str) -> dict[str, bytes]:
    kept = json.loads(_ask(node, "POST", f"/{disk}/{log}", b""))
    return {unquote(key): base64.b64decode(image) for key, image in kept.items()}
