"""Small socket programs give the same results and errors simulated as on real loopback."""

import contextlib
import select
import socket
import time

import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

from holdback import call
from tests.helpers import machine, results

OPERATIONS = {
    "send": lambda sock: sock.send(b"abc"),
    "recv": lambda sock: sock.recv(2),
    "peek": lambda sock: sock.recv(9, socket.MSG_PEEK),
    "drain": lambda sock: sock.recv(99),
    "finish": lambda sock: sock.shutdown(socket.SHUT_WR),
    "close": lambda sock: sock.close(),
    "ready": lambda sock: [bool(each) for each in select.select([sock], [sock], [], 0)],
    "error": lambda sock: sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR),
}


def connected(kind):
    if kind == "unix":
        return socket.socketpair()
    if kind == "udp":
        ends = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(2)]
        for end in ends:
            end.bind(("127.0.0.1", 0))
        for end, other in (ends, ends[::-1]):
            end.connect(other.getsockname())
        return ends
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = socket.create_connection(listener.getsockname())
        ends = client, listener.accept()[0]
    for end in ends:
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return ends


def outcome(operation, *args):
    try:
        return operation(*args)
    except (OSError, ValueError) as error:
        return type(error).__name__, getattr(error, "errno", None)


def run(kind, program):
    with contextlib.ExitStack() as closing:
        ends = [closing.enter_context(end) for end in connected(kind)]
        for end in ends:
            end.setblocking(False)
        seen = []
        for side, name in program:
            seen.append(outcome(OPERATIONS[name], ends[side]))
            time.sleep(0.001 * (name in ("send", "finish", "close")))
        return seen


STEP = st.tuples(st.integers(0, 1), st.sampled_from(list(OPERATIONS)))


@pytest.mark.parametrize("kind", ["tcp", "unix", "udp"])
@seed(0)
@settings(max_examples=6, deadline=None, database=None, phases=[Phase.generate])
@given(st.lists(st.lists(STEP, min_size=4, max_size=12), min_size=20, max_size=20))
def test_programs_agree(kind, programs):
    if kind == "udp":
        programs = [[step for step in each if step[1] != "finish"] for each in programs]
    M = machine(run=lambda _: [run(kind, each) for each in programs])
    for program, simulated in zip(programs, results(M, [call("run")])[0], strict=True):
        assert simulated == run(kind, program), program


def mistakes(folder):
    idle, listener = socket.socket(), socket.create_server(("127.0.0.1", 0))
    with socket.create_server(("127.0.0.1", 0)) as gone:
        closed_port = gone.getsockname()
    timed = socket.create_connection(listener.getsockname(), timeout=0.01)
    unix, again = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    attempts = [
        *((idle.recv, 1), (idle.send, b"x"), (idle.getpeername,), (idle.accept,)),
        *((idle.bind, listener.getsockname()), (idle.connect, closed_port), (timed.recv, 1)),
        *((timed.connect, closed_port), (idle.shutdown, socket.SHUT_RDWR)),
        *((unix.connect, str(folder / "s")), (unix.bind, str(folder / "s"))),
        *((again.bind, str(folder / "s")), (again.connect, str(folder / "s"))),
        *((unix.listen,), (again.connect, str(folder / "s")), ((folder / "s").is_socket,)),
    ]
    with idle, listener, timed, unix, again:
        return [outcome(*each) for each in attempts]


def test_mistakes_agree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    M = machine(run=lambda _: mistakes(folder))
    assert results(M, [call("run")])[0] == mistakes(folder)
