"""Real servers and clients on nodes, and what can go wrong between them."""

import contextlib
import http.server
import json
import socket
import threading
import time
import urllib.request
import uuid
from unittest import mock

import aiohttp
import aiohttp.web
import httpx
import pytest
import requests
import uvicorn
import werkzeug.serving
from hypothesis import settings
from hypothesis.stateful import invariant, rule

from holdback import (
    Escape,
    Simulation,
    UsageError,
    advance,
    call,
    crash,
    fail,
    heal,
    hold,
    land_late,
    lose_reply,
    partition,
    release,
    search,
)
from holdback.engine.session import session
from tests.helpers import machine, results, simulate

URL, POST = "http://web:8000/echo", "client: POST web/echo"


async def asgi(scope, receive, send):
    if scope["type"] == "http":
        body = (await receive())["body"]
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": body.upper()})


def wsgi(environ, start_response):
    start_response("200 OK", [])
    return [environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])).upper()]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.upper())

    def log_message(self, *_):
        pass


def in_background(work, *args):
    threading.Thread(target=work, args=args, daemon=True).start()


def by_uvicorn(_):
    config = uvicorn.Config(asgi, "0.0.0.0", 8000, log_config=None, lifespan="off")
    server = uvicorn.Server(config)
    in_background(server.run)
    while not server.started:
        time.sleep(0)


async def by_aiohttp(_):
    async def echo(request):
        return aiohttp.web.Response(body=(await request.read()).upper())

    app = aiohttp.web.Application()
    app.router.add_post("/echo", echo)
    await (runner := aiohttp.web.AppRunner(app)).setup()
    await aiohttp.web.TCPSite(runner, port=8000).start()
    return runner


def by_http_server(_):
    in_background(http.server.ThreadingHTTPServer(("", 8000), Handler).serve_forever, 60)


def by_werkzeug(_):
    in_background(werkzeug.serving.make_server("0.0.0.0", 8000, wsgi, True).serve_forever, 60)


def with_requests(url, body=b"hi"):
    reply = requests.post(url, body, timeout=5)
    reply.raise_for_status()
    return reply.content


def with_httpx(url, body=b"hi"):
    return httpx.post(url, content=body).raise_for_status().content


async def with_async_httpx(url, body=b"hi"):
    async with httpx.AsyncClient() as client:
        return (await client.post(url, content=body)).raise_for_status().content


def with_urllib(url, body=b"hi"):
    with urllib.request.urlopen(url, body, timeout=5) as reply:
        return reply.read()


async def with_aiohttp(url, body=b"hi"):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(5)) as session:
        async with session.post(url, data=body, raise_for_status=True) as reply:
            return await reply.read()


SERVERS = [by_uvicorn, by_aiohttp, by_http_server, by_werkzeug]
CLIENTS = [with_requests, with_httpx, with_async_httpx, with_urllib, with_aiohttp]


def pair(serve, ask, outside=None):
    @settings(stateful_step_count=6)
    class Pair(Simulation):
        def __init__(self):
            super().__init__()
            self.world.node("web", serve)
            self.client = self.world.node("client", lambda _: None)
            Pair.calls = []
            Pair.service = outside and self.world.http("https://pay.test", outside)

        @rule()
        def ask(self):
            Pair.calls.append(self.client.call(lambda _: ask()))

    return Pair


ASK = call("ask")


@pytest.mark.long
@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("server", SERVERS)
def test_each_server_answers_each_client_and_replays_are_identical(server, client):
    M = pair(server, lambda: client(URL))
    steps = [hold(POST), ASK, hold("client: rest of reply to POST web/echo"), ASK, release(POST)]
    with session(M):  # one look at so many libraries' memory is enough
        first, second = ([event.key() for event in M.replay(steps).trace] for _ in range(2))
    assert first == second
    assert [each.result for each in M.calls] == [b"HI", b"HI"]


@pytest.mark.long
@pytest.mark.parametrize("server, client", [*zip([*SERVERS, by_aiohttp], CLIENTS, strict=True)])
def test_a_correct_pair_passes_with_every_fault(server, client):
    M = pair(server, lambda: client(URL))
    M.max_call_seconds = 600
    result = search(M, runs=25, seed=0)
    assert result.failure is None, result.failure.report


FAULTS = [
    [fail(POST), ASK],
    [fail("client: connect to web", "refused"), ASK],
    [lose_reply(POST), ASK],
    [land_late(POST), ASK, advance(10), release(POST)],
    [hold(POST), ASK, advance(10)],
    [partition("web", "client"), ASK, advance(10), heal()],
    [crash("web"), ASK],
    [hold(POST), ASK, crash("web")],
]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_fault_surfaces_as_the_clients_own_error(client):
    M = pair(by_http_server, lambda: client(URL))
    own = {with_requests: requests.RequestException, with_urllib: OSError}
    own[with_aiohttp] = (aiohttp.ClientError, TimeoutError)
    with session(M):
        for steps in FAULTS:
            assert isinstance(results(M, steps)[0], own.get(client, httpx.HTTPError)), steps


@pytest.mark.parametrize("client, app", [*zip(CLIENTS, [wsgi, asgi] * 3, strict=False)])
def test_an_outside_service_answers_over_https_and_counts_what_took_effect(
    client, app, monkeypatch
):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.test:3128")
    M, post = pair(id, lambda: client("https://pay.test/echo"), app), "client: POST pay.test/echo"
    assert results(M, [ASK]) == [b"HI"]
    for steps, effects in [
        ([fail(post, "503"), ASK], 0),
        ([fail(post), ASK], 0),
        ([lose_reply(post), ASK], 1),
        ([land_late(post), ASK, advance(10), release(post)], 1),
    ]:
        assert isinstance(results(M, steps)[0], Exception)
        assert [(each.path, each.body) for each in M.service.requests] == [
            ("/echo", b"hi")
        ] * effects


def test_an_error_that_no_fault_caused_fails_the_test():
    def missing(environ, start_response):
        start_response("404 Not Found", [])
        return []

    def after_a_retry():
        with contextlib.suppress(requests.HTTPError):
            with_requests("https://pay.test/echo")
        with_requests("https://pay.test/echo")

    with pytest.raises(requests.HTTPError, match="404"):
        pair(id, after_a_retry, missing).replay([fail("client: POST *", "503"), ASK])
    with pytest.raises(requests.ConnectionError):
        pair(by_http_server, lambda: with_requests("http://web:81/")).replay([ASK])


def test_a_pass_says_that_a_server_answered_500_with_no_cause():
    flask = pytest.importorskip("flask")

    def serve(node):
        (app := flask.Flask("web")).post("/echo")(lambda: {}["missing"])
        server = werkzeug.serving.make_server("", 80, app)
        threading.Thread(target=server.serve_forever, daemon=True).start()

    M = pair(serve, lambda: requests.post("http://web/echo", timeout=5).ok)
    M.faults = ()
    assert "web answered a POST with 500" in str(search(M, runs=3, seed=0).coverage)


def test_a_large_body_goes_through_in_spite_of_back_pressure():
    M = pair(by_http_server, lambda: with_requests(URL, b"x" * 2_000_000))
    assert results(M, [ASK]) == [b"X" * 2_000_000]


def payments(new_key_each_time):
    class Shop(Simulation):
        def __init__(self):
            super().__init__()
            self.charges = {}
            self.world.http("https://payments.test", self.provider)
            self.shop, self.orders = self.world.node("shop", lambda _: requests.Session()), 0

        def provider(self, environ, start_response):
            order = json.load(environ["wsgi.input"])["order"]
            self.charges.setdefault(environ["HTTP_IDEMPOTENCY_KEY"], order)
            start_response("201 Created", [])
            return []

        @rule()
        def pay(self):
            def pay(session, order=self.orders):
                for _ in range(3):
                    key = str(uuid.uuid4() if new_key_each_time else order)
                    with contextlib.suppress(requests.RequestException):
                        session.post(
                            "https://payments.test/charges", json={"order": order},
                            headers={"Idempotency-Key": key}, timeout=5,
                        ).raise_for_status()  # fmt: skip
                        return

            self.orders += 1
            self.shop.call(pay)

        @invariant()
        def nobody_pays_twice(self):
            assert len(self.charges) == len(set(self.charges.values()))

    return settings(stateful_step_count=8)(Shop)


def test_a_retry_under_a_new_key_charges_twice_and_its_fix_passes():
    failure = search(payments(True), runs=50, seed=0).failure
    assert failure.promise == "nobody_pays_twice"
    assert any("POST payments.test/charges" in repr(step) for step in failure.steps)
    assert search(payments(False), runs=50, seed=0).failure is None


def test_a_pass_says_that_a_mock_gets_no_faults():
    with mock.patch("requests.adapters.HTTPAdapter.send", lambda *_, **__: None):
        coverage = search(machine(run=id), runs=2, seed=0).coverage
    assert "requests is mocked" in str(coverage)
    assert "mocked" not in str(search(machine(run=id), runs=2, seed=0).coverage)


def test_a_partition_is_silent_and_what_was_sent_arrives_when_it_heals():
    def ask():
        began = time.time()
        return urllib.request.urlopen(URL, b"hi").read(), round(time.time() - began)

    steps = [hold(POST), ASK, partition("client", "web"), release(POST), advance(30), heal()]
    assert results(pair(by_http_server, ask), steps) == [(b"HI", 30)]


def test_polling_a_service_lets_time_pass():
    def is_ready(environ, start_response):
        start_response("200 OK", [])
        return [b"yes" * (time.time() % 60 > 1)]

    def poll():
        while not with_urllib("https://pay.test/"):
            pass
        return "done"

    assert results(pair(id, poll, is_ready), [ASK]) == ["done"]


def test_a_node_is_a_host():
    def names(_):
        address = socket.gethostbyname(socket.gethostname())
        return socket.gethostname(), socket.gethostbyaddr(address)[0], socket.getfqdn()

    assert simulate(names) == ("n1", "n1", "n1")


@pytest.mark.parametrize(
    "reach",
    [
        lambda: socket.getaddrinfo("elsewhere.test", 80),
        lambda: socket.socket().connect(("elsewhere.test", 80)),
        lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"", ("elsewhere.test", 53)),
        lambda: with_requests("https://elsewhere.test"),
    ],
)
def test_another_host_is_an_escape_that_names_the_remedy(reach):
    with pytest.raises(Escape, match=r"(?s)elsewhere\.test.*world\.http"):
        simulate(lambda _: reach())


def test_a_wrong_url_is_named():
    class M(machine(run=id)):
        def __init__(self):
            super().__init__()
            self.world.http("payments.test", wsgi)

    with pytest.raises(UsageError, match=r"world\.http takes a URL"):
        M.replay([])
