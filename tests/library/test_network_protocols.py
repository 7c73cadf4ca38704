"""Between nodes, other than HTTP: websockets, TLS, plain streams and datagrams."""

import asyncio
import socket
import ssl

import pytest
import trustme
import uvloop
import websockets.asyncio.client
import websockets.asyncio.server
import websockets.sync.client

from holdback import (
    advance,
    crash,
    duplicate,
    fail,
    hold,
    partition,
    release,
)
from tests.helpers import results
from tests.library.test_network import ASK, in_background, pair


async def serve_websockets(_):
    async def shout(connection):
        async for message in connection:
            await connection.send(message.upper())

    return await websockets.asyncio.server.serve(shout, port=8000)


async def talk_on_a_loop():
    async with websockets.asyncio.client.connect("ws://web:8000") as connection:
        await connection.send("hi")
        return await connection.recv()


def talk_in_a_thread():
    with websockets.sync.client.connect("ws://web:8000") as connection:
        connection.send("hi")
        return connection.recv()


@pytest.mark.parametrize(
    "talk", [talk_on_a_loop, talk_in_a_thread, lambda: uvloop.run(talk_on_a_loop())]
)
def test_websockets(talk):
    assert results(pair(serve_websockets, talk), [ASK, ASK]) == ["HI", "HI"]


@pytest.mark.parametrize("name, is_trusted", [("web", True), ("other", True), ("web", False)])
def test_certificates_between_nodes_are_really_checked(name, is_trusted):
    authority, server_side = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(server_side)
    client_side = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    (authority if is_trusted else trustme.CA()).configure_trust(client_side)

    async def serve(_):
        async def shout(reader, writer):
            writer.write((await reader.readline()).upper())
            writer.close()

        return await asyncio.start_server(shout, port=443, ssl=server_side)

    def ask():
        try:
            with client_side.wrap_socket(
                socket.create_connection(("web", 443)), server_hostname="web"
            ) as tls:
                tls.sendall(b"hi\n")
                return tls.makefile().read(), tls.getpeercert()["subjectAltName"]
        except ssl.SSLCertVerificationError:
            return "rejected"

    is_right = (name, is_trusted) == ("web", True)
    assert results(pair(serve, ask), [ASK]) == [
        ("HI\n", (("DNS", "web"),)) if is_right else "rejected"
    ]


def listening(kind, received):
    def serve(_):
        sock = socket.socket(type=kind)
        sock.bind(("", 7000))

        def receive():
            connection = sock.accept()[0] if kind == socket.SOCK_STREAM else sock
            while data := connection.recv(99):
                received.append(data)

        if kind == socket.SOCK_STREAM:
            sock.listen()
        in_background(receive)

    def ask():
        with socket.socket(type=kind) as sock:
            sock.connect(("web", 7000))
            for data in (b"abcd", b"efgh"):
                sock.send(data)

    return pair(serve, ask)


@pytest.mark.parametrize(
    "kind, steps, expected",
    [
        (socket.SOCK_STREAM, [ASK], [b"abcdefgh"]),
        (socket.SOCK_STREAM, [hold("client: send to web", nth=2), ASK], [b"abcd", b"efgh"]),
        (socket.SOCK_STREAM, [hold("client: rest of send to web"), ASK], [b"ab", b"cdefgh"]),
        (socket.SOCK_DGRAM, [hold("client: datagram to web"), ASK], [b"efgh", b"abcd"]),
        (socket.SOCK_DGRAM, [fail("client: datagram to web"), ASK], [b"efgh"]),
        (
            socket.SOCK_DGRAM,
            [duplicate("client: datagram to web"), ASK],
            [b"abcd", b"abcd", b"efgh"],
        ),
        (socket.SOCK_DGRAM, [partition("web", "client"), ASK], []),
    ],
)
def test_a_stream_keeps_its_order_and_datagrams_need_not(kind, steps, expected):
    received = []
    listening(kind, received).replay(steps)
    assert received == expected


@pytest.mark.parametrize(
    "talk, held",
    [
        (talk_on_a_loop, "client: send to web"),
        (talk_in_a_thread, "client: Lock.locked in send_data"),
        (talk_in_a_thread, "client: Lock.acquire in send_context"),
    ],
)
def test_a_peer_that_gives_up_in_a_stall_is_the_stalls_work(talk, held):
    (error,) = results(pair(serve_websockets, talk), [hold(held), ASK, advance(60), release(held)])
    assert isinstance(error, websockets.WebSocketException)


def test_a_peer_that_hangs_up_with_no_stall_fails_the_test():
    async def serve(_):
        return await websockets.asyncio.server.serve(lambda _: asyncio.sleep(5), port=8000)

    with pytest.raises(websockets.ConnectionClosed):
        pair(serve, talk_on_a_loop).replay([ASK, advance(60)])


def test_a_client_on_a_loop_sees_why_a_certificate_is_rejected():
    server_side = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("web").configure_cert(server_side)

    async def serve(_):
        return await asyncio.start_server(lambda *_: None, port=443, ssl=server_side)

    def ask():
        return asyncio.open_connection("web", 443, ssl=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))

    with pytest.raises(ssl.SSLCertVerificationError):
        pair(serve, ask).replay([ASK])


def test_a_crash_resets_a_closed_connection_whose_data_is_still_on_its_way():
    def serve(_):
        listener = socket.create_server(("", 7000))

        def greet():
            with listener.accept()[0] as connection:
                connection.sendall(b"hi")

        in_background(greet)

    def ask():
        with socket.create_connection(("web", 7000)) as connection:
            return connection.recv(2)

    (error,) = results(pair(serve, ask), [hold("web: send to client"), ASK, crash("web")])
    assert isinstance(error, ConnectionResetError)


def test_a_handler_that_first_writes_after_its_client_crashed_may_fail():
    errors = []

    async def answer(reader, writer):
        writer.write(await reader.readexactly(2))
        try:
            await writer.drain()
        except ConnectionResetError as error:
            errors.append(error)
            raise

    async def serve(_):
        return await asyncio.start_server(answer, port=7000)

    def ask():
        with socket.create_connection(("web", 7000)) as connection:
            connection.sendall(b"hi")
            return connection.recv(2)

    held = "web: resume _accept_connection*"
    pair(serve, ask).replay([hold(held), ASK, crash("client"), release(held)])
    assert len(errors) == 1
