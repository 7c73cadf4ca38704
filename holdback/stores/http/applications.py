"""Calls a WSGI or an ASGI application with one request."""

import asyncio
import inspect
import io
import json
import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote


@dataclass
class HttpRequest:
    """One that reached the application."""

    node: str
    method: str
    path: str
    query: str
    #: By name, in lower case.
    headers: dict[str, str] = field(repr=False)
    body: bytes
    #: None until the application has answered.
    status: int | None = None

    def json(self) -> Any:
        return json.loads(self.body)


class Reply(NamedTuple):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int
    # The URL's path, under which the application is mounted.
    root: str


def is_asgi(app: Any) -> bool:
    return any(map(inspect.iscoroutinefunction, (app, type(app).__call__)))


def call_wsgi(app: Any, origin: Origin, request: HttpRequest) -> Reply:
    environ: dict[str, Any] = {
        f"HTTP_{name.upper().replace('-', '_')}": value for name, value in request.headers.items()
    }
    environ.pop("HTTP_TRANSFER_ENCODING", None)
    environ |= {
        "REQUEST_METHOD": request.method,
        "QUERY_STRING": request.query,
        "SCRIPT_NAME": origin.root,
        "PATH_INFO": unquote(request.path.removeprefix(origin.root), "latin-1"),
        "CONTENT_TYPE": environ.pop("HTTP_CONTENT_TYPE", ""),
        "CONTENT_LENGTH": environ.pop("HTTP_CONTENT_LENGTH", str(len(request.body))),
        "SERVER_NAME": origin.host,
        "SERVER_PORT": str(origin.port),
        "SERVER_PROTOCOL": "HTTP/1.1",
        "REMOTE_ADDR": request.node,
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": origin.scheme,
        "wsgi.errors": sys.stderr,
        "wsgi.input": io.BytesIO(request.body),
        "wsgi.run_once": False,
        "wsgi.multithread": True,
        "wsgi.multiprocess": False,
    }
    head: list[Any] = []
    pieces: list[bytes] = []

    def start_response(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
        head[:] = int(status[:3]), [(k.encode("latin-1"), v.encode("latin-1")) for k, v in headers]
        return pieces.append

    result = app(environ, start_response)
    try:
        pieces += result
    finally:
        getattr(result, "close", bool)()
    return Reply(head[0], head[1], b"".join(pieces))


async def start_asgi(app: Any, state: dict[str, Any]) -> None:
    """Runs its lifespan up to the end of start-up. It may have none."""
    inbox: asyncio.Queue[Any] = asyncio.Queue()
    outbox: asyncio.Queue[Any] = asyncio.Queue()
    inbox.put_nowait({"type": "lifespan.startup"})

    async def lifespan() -> None:
        try:
            await app({"type": "lifespan", "asgi": _VERSION, "state": state}, inbox.get, outbox.put)
        except Exception:
            pass
        outbox.put_nowait({})

    state[__name__] = asyncio.ensure_future(lifespan())
    answer = await outbox.get()
    if answer.get("type") == "lifespan.startup.failed":
        raise RuntimeError(
            f"The application given to world.http did not start: {answer.get('message')}"
        )


_VERSION = {"version": "3.0", "spec_version": "2.3"}


async def call_asgi(app: Any, origin: Origin, request: HttpRequest, state: dict[str, Any]) -> Reply:
    scope = {
        "type": "http",
        "asgi": _VERSION,
        "http_version": "1.1",
        "scheme": origin.scheme,
        "method": request.method,
        "path": unquote(request.path),
        "root_path": origin.root,
        "raw_path": request.path.encode(),
        "query_string": request.query.encode(),
        "headers": [(k.encode(), v.encode("latin-1")) for k, v in request.headers.items()],
        "client": (request.node, 0),
        "server": (origin.host, origin.port),
        "state": dict(state),
    }
    inbox: asyncio.Queue[Any] = asyncio.Queue()
    inbox.put_nowait({"type": "http.request", "body": request.body})
    sent: list[dict[str, Any]] = []

    async def send(message: dict[str, Any]) -> None:
        sent.append(message)
        if message["type"] == "http.response.body" and not message.get("more_body"):
            inbox.put_nowait({"type": "http.disconnect"})

    await app(scope, inbox.get, send)
    body = b"".join(each.get("body", b"") for each in sent)
    return Reply(sent[0]["status"], [*map(tuple, sent[0].get("headers", ()))], body)
