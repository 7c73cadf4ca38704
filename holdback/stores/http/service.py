"""The service behind ``world.http``: its connections, its requests as steps, and their faults."""

import asyncio
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import h11

from holdback.adapter import (
    Link,
    Regions,
    Request,
    Scheduler,
    Store,
    Table,
    Task,
    Unseen,
    UsageError,
    listen,
    regions,
    wake_all,
)
from holdback.stores.http import applications
from holdback.stores.http.applications import HttpRequest, Origin, Reply

_PORTS = {"http": 80, "https": 443}
_OWN_HEADERS = (b"content-length", b"transfer-encoding", b"connection")
_PHRASES = {each.value: each.phrase.encode() for each in HTTPStatus}


class _Sites(Store):
    """The services at each host and port, which differ in their paths."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.by_place: dict[tuple[str, int], list[HttpService]] = {}


class HttpService(Store):
    def __init__(self, url: str, app: Any) -> None:
        parts = urlsplit(url) if isinstance(url, str) else None
        if parts is None or parts.scheme not in _PORTS or not parts.hostname or not callable(app):
            raise UsageError(
                "world.http takes a URL and a WSGI or ASGI application, as in "
                f'world.http("https://payments.test", app); not {url!r} and {app!r}.'
            )
        self.url, self._app = url, app
        port = parts.port or _PORTS[parts.scheme]
        self.origin = Origin(parts.scheme, parts.hostname, port, parts.path.rstrip("/"))
        #: Those that took effect, in order.
        self.requests: list[HttpRequest] = []
        self._state: dict[str, Any] = {}
        self._starting: Any = None

    def attach(self, scheduler: Scheduler) -> None:
        self._unseen = Unseen(scheduler, f"({self.origin.host})")
        place = (self.origin.host, self.origin.port)
        services = scheduler.state(_Sites).by_place.setdefault(place, [])
        if any(each.origin.root == self.origin.root for each in services):
            raise UsageError(f"The world has a service at {self.url} already. Give another URL.")
        if not services:
            listen(scheduler, *place, lambda link: _Session(link, services))
        services.append(self)
        services.sort(key=lambda each: -len(each.origin.root))

    def serve(self, request: HttpRequest, replies: list[Reply], waiters: list[Task]) -> None:
        """Begins to. The application may sleep, or use threads or its event loop."""
        self.requests.append(request)

        def done(reply: Reply) -> None:
            request.status = reply.status
            replies.append(reply)
            wake_all(waiters)

        async def through_asgi() -> None:
            if self._starting is None:
                self._starting = asyncio.ensure_future(
                    applications.start_asgi(self._app, self._state)
                )
            await self._starting
            done(await applications.call_asgi(self._app, self.origin, request, self._state))

        if applications.is_asgi(self._app):
            self._unseen.start(through_asgi)
        else:
            self._unseen.start(
                lambda: done(applications.call_wsgi(self._app, self.origin, request))
            )

    def snapshot(self) -> dict[str, Table]:
        rows: list[list[object]] = [
            [each.node, f"{each.method} {each.path}", each.body, each.status or ""]
            for each in self.requests
        ]
        return {f"requests to {self.url}": (["from", "request", "body", "status"], rows)}


class _Exchange(Request[Reply | None]):
    errors = ("dropped", "500", "503")

    def __init__(self, link: Link, service: HttpService, request: HttpRequest) -> None:
        self.store, self._link, self._service, self._request = (
            service.origin.host,
            link,
            service,
            request,
        )
        writes = request.method not in ("GET", "HEAD", "OPTIONS")
        super().__init__(request.method, None, writes, self.store + request.path)
        self._replies: list[Reply] = []
        self._waiters: list[Task] = []

    def touches(self) -> tuple[Regions, Regions]:
        touched = (regions.whole(("network", self.store)),)
        return ((), touched) if self.writes else (touched, ())

    def apply(self) -> None:
        self._service.serve(self._request, self._replies, self._waiters)

    def perform(self, task: Task) -> Reply:
        self.apply()
        while not self._replies:
            task.wait(f"the answer of {self.store}", self._waiters)
        return self._replies[0]

    def describe(self, reply: Reply | None) -> str:
        return str(reply.status) if reply else ""

    def failure(self, error: str) -> Reply | None:
        if not error.isdigit():
            self._link.drop()
            return None
        self._link.blame_fault()
        return Reply(int(error), [(b"content-type", b"text/plain")], _PHRASES[int(error)])


class _Session:
    def __init__(self, link: Link, services: list[HttpService]) -> None:
        self._link, self._services = link, services
        self._parser = h11.Connection(h11.SERVER)
        self._head: Any = None
        self._body: list[bytes] = []
        self._is_closed = False

    def receive(self, task: Task, data: bytes) -> None:
        parser = self._parser
        parser.receive_data(data)
        while not self._is_closed:
            try:
                event = parser.next_event()
            except h11.RemoteProtocolError:
                self._link.write(b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\r\n")
                self._link.hang_up()
                return
            if isinstance(event, h11.Request):
                self._head, self._body = event, []
            elif isinstance(event, h11.Data):
                self._body.append(event.data)
            elif isinstance(event, h11.EndOfMessage):
                self._answer(task)
            else:
                if parser.they_are_waiting_for_100_continue:
                    self._send(h11.InformationalResponse(status_code=100, headers=[]))
                return

    def _send(self, *events: Any) -> None:
        self._link.write(b"".join(self._parser.send(each) or b"" for each in events))

    def _answer(self, task: Task) -> None:
        head, headers = self._head, dict[str, str]()
        for name, value in ((k.decode(), v.decode("latin-1")) for k, v in head.headers):
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        path, _, query = head.target.decode("latin-1").partition("?")
        request = HttpRequest(
            self._link.node, head.method.decode(), path, query, headers, b"".join(self._body)
        )
        mounted = (each for each in self._services if f"{path}/".startswith(f"{each.origin.root}/"))
        service = next(mounted, None)
        reply = (
            Reply(404, [], b"")
            if service is None
            else _Exchange(self._link, service, request).send(task)
        )
        if reply is None:
            return
        kept = [pair for pair in reply.headers if pair[0].lower() not in _OWN_HEADERS]
        has_body = reply.status not in (204, 304)
        kept += [(b"content-length", b"%d" % len(reply.body))] * has_body
        start = h11.Response(
            status_code=reply.status, headers=kept, reason=_PHRASES.get(reply.status, b"")
        )
        body = [h11.Data(reply.body)] * (has_body and request.method != "HEAD")
        self._send(start, *body, h11.EndOfMessage())
        if self._parser.our_state is h11.DONE and self._parser.their_state is h11.DONE:
            self._parser.start_next_cycle()
        else:
            self._link.hang_up()

    def close(self) -> None:
        self._is_closed = True
