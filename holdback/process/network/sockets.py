"""The methods of a socket, in a task."""

import _socket
import errno
import functools
import os
import socket
from collections import deque
from collections.abc import Callable
from typing import Any

from holdback.core.clock import SECOND
from holdback.core.context import acting_as
from holdback.core.injected import injected
from holdback.core.patching import Patch, register, simulate
from holdback.core.scheduler import Task
from holdback.private import stdlib
from holdback.process.files import descriptor_calls
from holdback.process.guards import escape
from holdback.process.imports import is_importing
from holdback.process.network import connecting, routes
from holdback.process.network.datagrams import Datagrams
from holdback.process.network.descriptors import FAMILIES, KINDS, Descriptors
from holdback.process.network.hosts import WILDCARDS, Endpoint, Network, error
from holdback.process.network.streams import Stream

_fileno, _timeout_of = _socket.socket.fileno, _socket.socket.gettimeout


def endpoint_of(task: Task, sock: Any, verb: str) -> Any:
    task.stop_if_dead()
    endpoint = task.scheduler.state(Descriptors).of(task, sock)
    if endpoint is None and _fileno(sock) < 0:
        raise error(errno.EBADF)
    if endpoint is None:
        what = f"uses a socket ({verb}) that is from before the run, or of another kind"
        escape(task, what, "Open it in boot, as a TCP, UDP or Unix socket.")
    return endpoint


def wait_until(
    task: Task, endpoint: Endpoint, is_ready: Callable[[], object], what: str, timeout: float | None
) -> None:
    clock, network = task.scheduler.clock, endpoint.network
    began, disturbances = clock.elapsed, network.scheduler.disturbances
    while not (is_ready() or endpoint.error):
        if endpoint.is_closed:
            raise error(errno.EBADF)
        if timeout == 0:
            task.read_clock()  # so that a loop of such tries is seen to be polling
            raise error(errno.EAGAIN)
        left = None if timeout is None else timeout - (clock.elapsed - began) / SECOND
        if not task.wait(what, endpoint.waiters, left) and not (is_ready() or endpoint.error):
            is_lost = isinstance(endpoint, Datagrams) and network.has_lost_datagrams
            is_fault = is_lost or network.scheduler.disturbances != disturbances
            raise injected(TimeoutError("timed out")) if is_fault else TimeoutError("timed out")


def _patience(sock: Any, flags: int = 0) -> float | None:
    return 0 if flags & socket.MSG_DONTWAIT else _timeout_of(sock)


def _raise_pending(endpoint: Endpoint, otherwise: int = 0) -> None:
    number, endpoint.error = endpoint.error or otherwise, 0
    if number:
        _raise_as_fault_or_not(endpoint, number)


def _initialize(task: Task, real: Any, sock: Any, *args: Any, **kwargs: Any) -> None:
    real(sock, *args, **kwargs)
    descriptors, number = task.scheduler.state(Descriptors), _fileno(sock)
    is_given = (args[3] if len(args) > 3 else kwargs.get("fileno")) is not None
    family, kind = (vars(_socket.socket)[name].__get__(sock) for name in ("family", "type"))
    if not (is_given or is_importing(task)) and family in FAMILIES and kind in KINDS:
        task.stop_if_dead()
        descriptors.add(number, descriptors.make(task.process, family, kind))
    if number in descriptors.endpoints:
        descriptors.tie(number, sock)


def _placeholder(task: Task, endpoint: Endpoint) -> int:
    kind = socket.SOCK_STREAM if isinstance(endpoint, Stream) else socket.SOCK_DGRAM
    with acting_as(None):
        number = _socket.socket(endpoint.family, kind).detach()
    task.scheduler.state(Descriptors).add(number, endpoint)
    return number


def _pair(
    task: Task, _: Any, family: int = socket.AF_UNIX, kind: int = socket.SOCK_STREAM, proto: int = 0
) -> Any:
    task.stop_if_dead()
    if family != socket.AF_UNIX or kind not in KINDS:
        raise error(errno.EOPNOTSUPP)
    one, other = (task.scheduler.state(Descriptors).make(task.process, family, kind) for _ in "ab")
    one.peer_address = other.peer_address = ""
    if kind == socket.SOCK_STREAM:
        routes.join(one, other, is_pair=True)
    else:
        one.partner, other.partner = other, one
    return tuple(_socket.socket(family, kind, 0, _placeholder(task, each)) for each in (one, other))


def _close(task: Task, real: Any, sock: Any) -> None:
    if _let_go(task, _fileno(sock)):
        real(sock)


def _let_go(task: Task, number: int) -> bool:
    """Says whether the real descriptor is the task's to close."""
    if not task.process.alive:
        return False  # it is closed with the run
    descriptors = task.scheduler.state(Descriptors)
    endpoint = descriptors.endpoints.get(number)
    if endpoint is None or endpoint.process is not task.process:
        descriptors.forget_inherited(task.process, number)
        return is_importing(task)
    descriptors.release(number)
    return True


def _close_number(task: Task, real: Any, number: int) -> None:
    if _let_go(task, number):
        real(number)


def _detach(task: Task, real: Any, sock: Any) -> Any:
    task.scheduler.state(Descriptors).untie(_fileno(sock))
    return real(sock)


def _duplicate(task: Task, real: Any, number: int) -> Any:
    descriptors, copy = task.scheduler.state(Descriptors), real(number)
    if (endpoint := descriptors.of_number(task.process, number)) is not None:
        descriptors.add(copy, endpoint)
    return copy


def _bind(task: Task, real: Any, sock: Any, address: Any) -> None:
    # urllib3 and others bind a socket on import, to learn whether there is IPv6.
    if is_importing(task) and address[1:] == (0,):
        real(sock, address)
    else:
        connecting.bind(task, endpoint_of(task, sock, "bind"), address)


def _listen(task: Task, _: Any, sock: Any, backlog: int = 128) -> None:
    stream = endpoint_of(task, sock, "listen")
    if not isinstance(stream, Stream) or stream.route is not None:
        raise error(errno.EINVAL if isinstance(stream, Stream) else errno.EOPNOTSUPP)
    if stream.address is None:
        connecting.bind(task, stream, ("", 0))
    stream.arrivals = stream.arrivals or deque()


def _accept(task: Task, _: Any, sock: Any) -> tuple[int, Any]:
    stream = endpoint_of(task, sock, "accept")
    if getattr(stream, "arrivals", None) is None:
        raise error(errno.EINVAL if isinstance(stream, Stream) else errno.EOPNOTSUPP)
    wait_until(task, stream, lambda: stream.arrivals, "a connection", _patience(sock))
    _raise_pending(stream)
    accepted = stream.arrivals.popleft()
    return _placeholder(task, accepted), accepted.peer_address


def _connect(task: Task, _: Any, sock: Any, address: Any) -> None:
    stream = endpoint_of(task, sock, "connect")
    if isinstance(stream, Datagrams):
        stream.connect(task, address)
        return
    if stream.is_unreported and stream.route is not None:
        stream.is_unreported = False
        return
    if stream.is_connecting or stream.route is not None or stream.arrivals is not None:
        raise error(errno.EALREADY if stream.is_connecting else errno.EISCONN)
    _raise_pending(stream)
    connecting.connect(task, stream, address)
    stream.is_unreported = _patience(sock) is not None and stream.family != socket.AF_UNIX
    if _patience(sock) == 0 and stream.family != socket.AF_UNIX:
        raise error(errno.EINPROGRESS)
    wait_until(
        task, stream, lambda: not stream.is_connecting, f"{address} to answer", _patience(sock)
    )
    _raise_pending(stream)


def _connect_ex(task: Task, real: Any, sock: Any, address: Any) -> int:
    try:
        _connect(task, real, sock, address)
    except OSError as failure:
        return failure.errno or errno.EAGAIN
    return 0


def write(task: Task, stream: Stream, data: bytes, timeout: float | None) -> int:
    """As much as there is room for."""
    if stream.is_connecting:
        wait_until(task, stream, lambda: not stream.is_connecting, "a connection", timeout)
    if stream.route is not None and stream.room() <= 0:
        what = f"{stream.route.peer} to read"
        wait_until(task, stream, lambda: stream.is_finished or stream.room() > 0, what, timeout)
    if stream.route is not None and stream.is_finished:
        stream.route.note_use()  # its library may raise an error of its own for this one
    if stream.is_finished and stream.family == socket.AF_UNIX:
        _raise_as_fault_or_not(stream, errno.EPIPE)
    _raise_pending(stream, errno.EPIPE if stream.route is None or stream.is_finished else 0)
    assert stream.route is not None
    if piece := data[: stream.room()]:
        stream.route.send(task, piece)
    return len(piece)


def _send(
    task: Task,
    _: Any,
    sock: Any,
    data: Any,
    flags: int = 0,
    address: Any = None,
    is_whole: bool = False,
) -> int:
    endpoint = endpoint_of(task, sock, "send")
    data = data if type(data) is bytes else bytes(memoryview(data))
    if isinstance(endpoint, Datagrams):
        _raise_pending(endpoint)
        endpoint.send(task, data, address)
        return len(data)
    timeout = _patience(sock, flags)
    sent = write(task, endpoint, data, timeout)
    while sent < len(data) and (is_whole or timeout is None):
        sent += write(task, endpoint, data[sent : sent + (1 << 18)], timeout)
    return sent


def _send_all(task: Task, real: Any, sock: Any, data: Any, flags: int = 0) -> None:
    _send(task, real, sock, data, flags, is_whole=True)


def _send_to(task: Task, real: Any, sock: Any, data: Any, *rest: Any) -> int:
    *flags, address = rest
    return _send(task, real, sock, data, sum(flags), address)


def _send_message(
    task: Task,
    real: Any,
    sock: Any,
    buffers: Any,
    extra: Any = (),
    flags: int = 0,
    address: Any = None,
) -> int:
    if extra:
        escape(task, "sends ancillary data through a socket")
    return _send(task, real, sock, b"".join(buffers), flags, address)


def read(task: Task, stream: Stream, size: int, timeout: float | None, flags: int = 0) -> bytes:
    inbox = stream.inbox
    if stream.route is None:
        wait_until(task, stream, lambda: not stream.is_connecting, "a connection", timeout)
        _raise_pending(stream, errno.ENOTCONN if stream.route is None else 0)
    assert stream.route is not None
    least = size if flags & socket.MSG_WAITALL and timeout is None else min(1, size)
    if len(inbox) < least:
        stream.route.note_use()
        what = f"data from {stream.route.peer}"
        wait_until(task, stream, lambda: len(inbox) >= least or stream.is_at_end, what, timeout)
        if not inbox and stream.error != errno.EPIPE:
            _raise_pending(stream)
    data = bytes(inbox[:size])
    if data and not flags & socket.MSG_PEEK:
        del inbox[:size]
        stream.route.note_read()
    return data


def _receive_from(task: Task, _: Any, sock: Any, size: int, flags: int = 0) -> tuple[bytes, Any]:
    endpoint = endpoint_of(task, sock, "recv")
    if size < 0:
        raise ValueError("negative buffersize in recv")
    if isinstance(endpoint, Stream):
        return read(task, endpoint, size, _patience(sock, flags), flags), None
    wait_until(task, endpoint, lambda: endpoint.inbox, "a datagram", _patience(sock, flags))
    _raise_pending(endpoint)
    data, source = endpoint.inbox[0] if flags & socket.MSG_PEEK else endpoint.inbox.popleft()
    return data[:size], source


def _receive_from_into(
    task: Task, real: Any, sock: Any, buffer: Any, nbytes: int = 0, flags: int = 0
) -> tuple[int, Any]:
    view = memoryview(buffer).cast("B")
    if nbytes > len(view):
        raise ValueError("buffer too small for requested bytes")
    data, source = _receive_from(task, real, sock, nbytes or len(view), flags)
    view[: len(data)] = data
    return len(data), source


def _receive_message(
    task: Task, real: Any, sock: Any, size: int, extra: int = 0, flags: int = 0
) -> Any:
    data, source = _receive_from(task, real, sock, size, flags)
    return data, [], 0, source


def _first_of(handler: Any, *args: Any, **kwargs: Any) -> Any:
    return handler(*args, **kwargs)[0]


def _shutdown(task: Task, _: Any, sock: Any, how: int) -> None:
    stream = endpoint_of(task, sock, "shutdown")
    if getattr(stream, "arrivals", None) is not None:
        stream.error = errno.EINVAL  # which is how a thread in accept() is stopped
        stream.network.unbind(stream)
        stream.changed()
        return
    if getattr(stream, "route", None) is None or (
        stream.is_at_end and stream.is_finished and stream.family != socket.AF_UNIX
    ):
        _raise_as_fault_or_not(stream, errno.ENOTCONN)
    if how != socket.SHUT_WR:
        stream.receive_end()
    if how != socket.SHUT_RD:
        stream.finish()


def _raise_as_fault_or_not(endpoint: Endpoint, number: int) -> None:
    raise injected(error(number)) if endpoint.is_faulted else error(number)


def _own_name(task: Task, real: Any, sock: Any) -> Any:
    endpoint = task.scheduler.state(Descriptors).of_number(task.process, _fileno(sock))
    if endpoint is None:
        return real(sock)
    if endpoint.address is not None or endpoint.family == socket.AF_UNIX:
        return endpoint.address or ""
    return connecting.shown(endpoint.family, WILDCARDS[endpoint.family != socket.AF_INET], 0)


def _peer_name(task: Task, real: Any, sock: Any) -> Any:
    endpoint = task.scheduler.state(Descriptors).of_number(task.process, _fileno(sock))
    if endpoint is None:
        return real(sock)
    if endpoint.peer_address is None:
        raise error(errno.ENOTCONN)
    return endpoint.peer_address


def _set_option(task: Task, real: Any, sock: Any, level: int, name: int, *value: Any) -> None:
    if level in (socket.IPPROTO_IP, socket.IPPROTO_IPV6) and name in _JOINS_A_GROUP:
        escape(task, "joins a multicast group with a socket")
    endpoint_of(task, sock, "setsockopt").options[level, name] = value[0]
    real(sock, level, name, *value)


_JOINS_A_GROUP = (socket.IP_ADD_MEMBERSHIP, socket.IPV6_JOIN_GROUP)


def _get_option(task: Task, real: Any, sock: Any, level: int, name: int, *size: Any) -> Any:
    endpoint = task.scheduler.state(Descriptors).of_number(task.process, _fileno(sock))
    if endpoint is None or level != socket.SOL_SOCKET or size:
        return real(sock, level, name, *size)
    if name == socket.SO_ERROR:
        number, endpoint.error = endpoint.error, 0
        return number
    if name == socket.SO_ACCEPTCONN:
        return int(getattr(endpoint, "arrivals", None) is not None)
    return real(sock, level, name)


def _through_os(task: Task, name: str, number: int, *args: Any) -> Any:
    """For ``os.read`` and its kin. NotImplemented if the descriptor is not a socket."""
    descriptors = task.scheduler.state(Descriptors)
    stream = descriptors.of_number(task.process, number)
    if stream is None:
        for notify in task.scheduler.state(Network).pipe_watchers.values():
            notify()
        return NotImplemented
    if name == "close":
        return NotImplemented if _let_go(task, number) else None
    if name not in ("read", "write") or not isinstance(stream, Stream):
        escape(task, f"uses a socket through os.{name}", "Use the socket's own methods.")
    timeout = None if os.get_blocking(number) else 0
    return (
        read(task, stream, args[0], timeout)
        if name == "read"
        else write(task, stream, bytes(args[0]), timeout)
    )


descriptor_calls.others.append(_through_os)


def _without_sendfile(task: Task, _: Any, sock: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(sock, stdlib.SEND_FILE_PLAINLY)(*args, **kwargs)


@register("socket")
def _patches() -> list[Patch]:
    methods: dict[str, Any] = {
        "__init__": _initialize,
        "close": _close,
        "detach": _detach,
        "shutdown": _shutdown,
        "bind": _bind,
        "listen": _listen,
        stdlib.ACCEPT: _accept,
        "connect": _connect,
        "connect_ex": _connect_ex,
        "send": _send,
        "sendall": _send_all,
        "sendto": _send_to,
        "sendmsg": _send_message,
        "recvfrom": _receive_from,
        "recvfrom_into": _receive_from_into,
        "recv": functools.partial(_first_of, _receive_from),
        "recv_into": functools.partial(_first_of, _receive_from_into),
        "recvmsg": _receive_message,
        "recvmsg_into": lambda task, *_: escape(
            task, "uses a socket's recvmsg_into", "Use recv_into."
        ),
        "getsockname": _own_name,
        "getpeername": _peer_name,
        "setsockopt": _set_option,
        "getsockopt": _get_option,
    }
    return [
        *(simulate(_socket.socket, name, handler) for name, handler in methods.items()),
        simulate(_socket, "socketpair", _pair),
        simulate(_socket, "dup", _duplicate),
        simulate(_socket, "close", _close_number),
        simulate(socket.socket, "sendfile", _without_sendfile),
    ]
