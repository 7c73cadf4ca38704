"""TLS. The handshake is a real one, made in memory, so certificates are checked as they would be.

The stream carries only a short stand-in for it, and then plain text. So steps keep their names, and
sizes do not vary from run to run. A store has no certificate, and passes any check.
"""

import contextlib
import functools
import os
import socket
import sys
import weakref
from typing import Any

from holdback.core.context import acting_as
from holdback.core.patching import Patch, register, simulate
from holdback.core.scheduler import Task, running_task
from holdback.process.files import native_path
from holdback.process.network import protocols, sockets
from holdback.process.network.hosts import Network

_DEFERRED = "_holdback_deferred"
# A file of certificates that is larger than this is a system's bundle, which is slow to load.
_BUNDLE = 50_000
# A server's answer has this added to the client's number. A store's has not.
_ANSWERED = 50_000_000
# Stands for a client's second flight, which is sent only if the server is to fail on it.
_SECOND_FLIGHT = b"\x15"
_CIPHER = ("TLS_AES_256_GCM_SHA384", "TLSv1.3", 256)


class _Session:
    """In place of the C object behind an SSLSocket or an SSLObject."""

    session, session_reused = None, False

    def __init__(self, context: Any, server_side: bool, server_hostname: str | None) -> None:
        self.context, self.server_side, self.server_hostname = context, server_side, server_hostname
        self._ssl = sys.modules["ssl"]
        self._has_sent = self._is_ready = False
        self._is_second_flight_due = False
        self._hello = b""
        self._real: Any = None
        self._error: BaseException | None = None

    def _pull(self, size: int) -> bytes:
        raise NotImplementedError

    def _push(self, data: bytes) -> int:
        raise NotImplementedError

    def _begin(self) -> tuple[Any, Any]:
        for load in vars(self.context).pop(_DEFERRED, ()):
            load()
        incoming, outgoing = self._ssl.MemoryBIO(), self._ssl.MemoryBIO()
        self._real = self.context._wrap_bio(
            incoming, outgoing, self.server_side, self.server_hostname
        )
        return incoming, outgoing

    def _shake_hands(self, client: "_Session") -> None:
        with acting_as(None):
            ends = [(each, *each._begin()) for each in (client, self)]
            for flight in range(4):
                for (each, _, outgoing), (_, incoming, _) in zip(ends, ends[::-1], strict=True):
                    try:
                        each._error or each._real.do_handshake()
                    except self._ssl.SSLWantReadError:
                        pass
                    except self._ssl.SSLError as error:
                        each._error = error
                    incoming.write(outgoing.read())
                if flight == 0:
                    is_refused_at_once = self._error is not None
        is_due = self._error is not None and not is_refused_at_once
        client._is_second_flight_due = self._is_second_flight_due = is_due

    def do_handshake(self) -> None:
        handshakes = running_task().scheduler.state(Network).handshakes
        if not (self.server_side or self._has_sent):
            self._push(protocols.tls_hello(len(handshakes)))
            handshakes.append(self)
            self._has_sent = True
        while len(self._hello) < protocols.TLS_HELLO_SIZE:
            if not (piece := self._pull(protocols.TLS_HELLO_SIZE - len(self._hello))):
                raise self._error or self._ssl.SSLEOFError(
                    8, "EOF occurred in violation of protocol"
                )
            self._hello += piece
            if not protocols.TLS_HELLO.startswith(self._hello[: len(protocols.TLS_HELLO)]):
                raise self._ssl.SSLError(1, "[SSL: WRONG_VERSION_NUMBER] wrong version number")
        if self.server_side and not self._has_sent:
            number, self._has_sent = int(self._hello[len(protocols.TLS_HELLO) :]), True
            self._shake_hands(handshakes[number])
            self._push(protocols.tls_hello(number + _ANSWERED))
        if self._is_second_flight_due:
            self._pass_second_flight()
        if self._error is not None:
            raise self._error
        self._is_ready = True

    def _pass_second_flight(self) -> None:
        """A server that failed sooner would close before the client had seen its certificate."""
        with contextlib.suppress(ConnectionError):
            self._pull(1) if self.server_side else self._push(_SECOND_FLIGHT)
        self._is_second_flight_due = False

    def read(self, size: int, buffer: Any = None) -> Any:
        if not self._is_ready:
            self.do_handshake()
        if buffer is None:
            return self._pull(size)
        view = memoryview(buffer).cast("B")
        data = self._pull(min(size, len(view)) if size > 0 else len(view))
        view[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int:
        if not self._is_ready:
            self.do_handshake()
        return self._push(bytes(data))

    def pending(self) -> int:
        return 0

    def getpeercert(self, binary: bool = False) -> Any:
        if self._real is not None:
            return self._real.getpeercert(binary)
        return b"" if binary else {"subjectAltName": (("DNS", self.server_hostname),)}

    def __getattr__(self, name: str) -> Any:
        if self._real is not None:
            return getattr(self._real, name)
        return lambda *_: {"cipher": _CIPHER, "version": _CIPHER[1]}.get(name)


class _OnSocket(_Session):
    def __init__(self, context: Any, sock: Any, *args: Any) -> None:
        super().__init__(context, *args)
        self._socket: Any = weakref.ref(sock)

    def _use(self, operation: Any, argument: Any, is_not_ready: Any) -> Any:
        task, sock = running_task(), self._socket()
        stream = sockets.endpoint_of(task, sock, "TLS")
        try:
            return operation(task, stream, argument, socket.socket.gettimeout(sock))
        except BlockingIOError:
            raise is_not_ready from None

    def _pull(self, size: int) -> Any:
        return self._use(sockets.read, size, self._ssl.SSLWantReadError(2, "not ready (read)"))

    def _push(self, data: bytes) -> Any:
        return self._use(sockets.write, data, self._ssl.SSLWantWriteError(3, "not ready (write)"))

    def shutdown(self) -> Any:
        return self._socket()


class _InMemory(_Session):
    def __init__(self, context: Any, incoming: Any, outgoing: Any, *args: Any) -> None:
        super().__init__(context, *args)
        self._incoming, self._outgoing = incoming, outgoing

    def _pull(self, size: int) -> Any:
        if not (self._incoming.pending or self._incoming.eof):
            raise self._ssl.SSLWantReadError(2, "not ready (read)")
        return self._incoming.read(size)

    def _push(self, data: bytes) -> Any:
        return self._outgoing.write(data)

    def shutdown(self) -> None:
        pass


def _wrap_socket(
    task: Task,
    _: Any,
    context: Any,
    sock: Any,
    server_side: bool,
    server_hostname: Any = None,
    **__: Any,
) -> Any:
    return _OnSocket(context, sock, server_side, server_hostname)


def _wrap_bio(
    task: Task,
    _: Any,
    context: Any,
    incoming: Any,
    outgoing: Any,
    server_side: bool,
    server_hostname: Any = None,
    **__: Any,
) -> Any:
    return _InMemory(context, incoming, outgoing, server_side, server_hostname)


def _load(task: Task, real: Any, context: Any, *args: Any, **kwargs: Any) -> None:
    """OpenSSL opens files itself. A bundle waits for a handshake that needs it."""

    def located(name: Any, value: Any) -> Any:
        is_path = value and name in (0, 1, "cafile", "capath", "certfile", "keyfile")
        return native_path(os.fsdecode(value), False) if is_path else value

    args = tuple(located(*pair) for pair in enumerate(args))
    kwargs = {name: located(name, value) for name, value in kwargs.items()}
    load, file = (
        functools.partial(real, context, *args, **kwargs),
        args[0] if args else kwargs.get("cafile"),
    )
    with acting_as(None):
        is_bundle = not (args or kwargs) or (
            file and os.path.isfile(file) and os.path.getsize(file) > _BUNDLE
        )
    if is_bundle and not task.untraced and hasattr(context, "__dict__"):
        vars(context)[_DEFERRED] = (*vars(context).get(_DEFERRED, ()), load)
    else:
        load()


def _after_loading(task: Task, real: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
    for load in getattr(context, "__dict__", {}).pop(_DEFERRED, ()):
        load()
    return real(context, *args, **kwargs)


@register("ssl")
def _patches() -> list[Patch]:
    ssl = sys.modules["ssl"]
    context = ssl.SSLContext.__base__
    loaders = ("load_verify_locations", "load_cert_chain", "set_default_verify_paths")

    def only_simulated(task: Task, real: Any, sock: Any, *args: Any, **kwargs: Any) -> Any:
        sockets.endpoint_of(task, sock, "TLS")  # one from before the run would write from C
        return real(sock, *args, **kwargs)

    return [
        simulate(context, "_wrap_socket", _wrap_socket),
        simulate(context, "_wrap_bio", _wrap_bio),
        *(simulate(context, name, _load) for name in loaders),
        *(simulate(context, name, _after_loading) for name in ("get_ca_certs", "cert_store_stats")),
        *(simulate(ssl.SSLSocket, verb, only_simulated) for verb in ("send", "write", "read")),
    ]
