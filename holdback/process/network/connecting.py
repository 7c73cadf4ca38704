"""Binding a socket, and making a connection."""

import errno
import os
import socket
import stat
from typing import Any, NoReturn

from holdback.core.points import Point
from holdback.core.scheduler import Task
from holdback.process.files import kernel, native_path
from holdback.process.guards import escape
from holdback.process.network import routes
from holdback.process.network.couriers import Sender, send_courier
from holdback.process.network.hosts import (
    LOOPBACK,
    WILDCARDS,
    Endpoint,
    Network,
    error,
    is_loopback,
)
from holdback.process.network.services import Link
from holdback.process.network.streams import Stream
from holdback.process.network.trouble import Trouble

# Linux gives up on an unanswered SYN after this many seconds.
_CONNECT_PATIENCE = 127
_REUSE_PORT = (socket.SOL_SOCKET, socket.SO_REUSEPORT)
_REUSE_ADDRESS = (socket.SOL_SOCKET, socket.SO_REUSEADDR)


def refuse_host(task: Task, what: str, host: object) -> NoReturn:
    escape(
        task,
        f"{what} {host!r} with a socket",
        "That is neither a node nor a store. Name a node after it, or give its URL to world.http, "
        "world.redis or world.postgres.",
    )


def resolve(task: Task, family: int, address: Any, what: str) -> tuple[str, int]:
    if not isinstance(address, tuple) or not 2 <= len(address) <= 2 + 2 * (
        family != socket.AF_INET
    ):
        raise TypeError(f"{socket.AddressFamily(family).name} address must be a pair (host, port)")
    host, port = os.fsdecode(address[0]), address[1].__index__()
    if not 0 <= port <= 65535:
        raise OverflowError("port must be 0-65535.")
    is_six = family == socket.AF_INET6
    found = task.scheduler.state(Network).address_of(host or WILDCARDS[is_six])
    if found is None:
        refuse_host(task, what, host)
    return ("::1" if is_six and found == LOOPBACK else found), port


def shown(family: int, address: str, port: int) -> tuple[Any, ...]:
    if family == socket.AF_INET:
        return (address, port)
    return (address if ":" in address else f"::ffff:{address}", port, 0, 0)


def unix_key(address: Any) -> tuple[object, ...]:
    name = os.fsdecode(address if isinstance(address, str | os.PathLike) else bytes(address))
    if len(os.fsencode(name)) > 108:
        raise OSError("AF_UNIX path too long")
    return (name if name.startswith("\0") else os.path.abspath(name),)


def bind(task: Task, endpoint: Endpoint, address: Any) -> None:
    network, kind = endpoint.network, type(endpoint)
    if endpoint.address is not None:
        raise error(errno.EINVAL)
    if endpoint.family == socket.AF_UNIX:
        key = unix_key(address)
        is_abstract = str(key[0]).startswith("\0")
        if network.bound(key) if is_abstract else os.path.lexists(address):
            raise error(errno.EADDRINUSE)
        if not is_abstract:
            kernel.mknod(native_path(address, writes=True), stat.S_IFSOCK | 0o777)
        endpoint.address = os.fsencode(address) if is_abstract else os.fsdecode(address)
    else:
        host, port = resolve(task, endpoint.family, address, "binds to")
        if network.host_at(host, endpoint.node) != endpoint.node:
            raise error(errno.EADDRNOTAVAIL)
        key = (endpoint.node, kind, port or network.free_port(endpoint.node, kind))
        if any(_clashes(endpoint, host, other) for other in network.bound(key)):
            raise error(errno.EADDRINUSE)
        endpoint.address = shown(endpoint.family, host, port or int(str(key[2])))
    network.bind(endpoint, key)


def _clashes(endpoint: Endpoint, host: str, other: Endpoint) -> bool:
    hosts = (host, other.address[0])
    if endpoint.family != other.family or (
        hosts[0] != hosts[1] and not set(hosts) & set(WILDCARDS)
    ):
        return False
    shares = [_REUSE_PORT, *[_REUSE_ADDRESS] * (getattr(other, "arrivals", None) is None)]
    return not any(endpoint.options.get(each) and other.options.get(each) for each in shares)


def source_address(endpoint: Endpoint, towards: str) -> tuple[Any, ...]:
    """Binds it if need be, and gives the address that the other side sees."""
    network, kind = endpoint.network, type(endpoint)
    own = network.address_of(endpoint.node) or LOOPBACK
    own = ("::1" if ":" in towards else LOOPBACK) if is_loopback(towards) else own
    if endpoint.address is None:
        port = network.free_port(endpoint.node, kind)
        endpoint.address = shown(
            endpoint.family, WILDCARDS[endpoint.family != socket.AF_INET], port
        )
        if kind is not Stream:
            network.bind(endpoint, (endpoint.node, kind, port))
    host, port = endpoint.address[:2]
    return shown(endpoint.family, own if host in WILDCARDS else host, port)


def unix_receiver(task: Task, address: Any) -> Any:
    network, key = task.scheduler.state(Network), unix_key(address)
    if not str(key[0]).startswith("\0"):
        is_socket = stat.S_ISSOCK(os.stat(address).st_mode)
        if is_socket and not network.was_bound(key):
            refuse_host(task, "connects to", address)
    return next(iter(network.bound(key)[::-1]), None)


def connect(task: Task, client: Stream, address: Any) -> None:
    """Begins to. It is over once ``is_connecting`` is false, with a route or an error."""
    network = client.network
    if client.family == socket.AF_UNIX:
        listener = unix_receiver(task, address)
        client.is_faulted = listener is None and network.was_bound(unix_key(address))
        _arrive(client, listener, listener and listener.address)
        return
    target, port = resolve(task, client.family, address, "connects to")
    host = network.host_at(target, client.node)
    if host is None:
        refuse_host(task, "connects to", address[0])
    client.address = source_address(client, target)
    peer_address = shown(client.family, LOOPBACK if target == "0.0.0.0" else target, port)
    service = network.service_at(target, host, port)
    if service is None and network.process_of(host) is None:
        refuse_host(task, "connects to", f"{host}:{port}")

    def find_listener() -> Any:
        there = network.receiver(host, Stream, peer_address[0].removeprefix("::ffff:"), port)
        return next((each for each in there if each.arrivals is not None), None)

    if host == client.node and (service is None or find_listener()):
        _arrive(client, find_listener(), peer_address)
        client.is_faulted = _is_disturbed(network, host, task)
        return
    name = "localhost" if host == client.node else host

    def carry(courier: Task) -> None:
        scheduler = courier.scheduler
        point = Point(
            "request", "connect to", name, (), (), name, "", ("error",), ("refused",), True,
            scheduler.new_request(),
        )  # fmt: skip
        event = courier.reach(point)
        if courier.fault is not None or (service and scheduler.unreachable(client.node)):
            event.fate, event.result = "failed", "fails: refused"
            client.error, client.is_faulted = errno.ECONNREFUSED, True
        elif not network.wait_until_connected(courier, client.node, host, _CONNECT_PATIENCE):
            client.error, client.is_faulted = errno.ETIMEDOUT, True
        elif service is not None and not client.is_closed:
            client.peer_address, client.route = peer_address, Link(client, name, service)
        elif not client.is_closed:
            _arrive(client, find_listener(), peer_address)
            client.is_faulted = _is_disturbed(network, host, courier)
            if isinstance(client.route, routes.Remote):
                client.route.trouble.take_users_of(waiting)
        if client.error and client.is_faulted:
            waiting.note_fault()
        waiting.note_close() if client.route is None else waiting.note_answer(is_over=True)
        client.is_connecting = False
        client.changed()

    client.is_connecting = True
    waiting = Trouble(network, client.process)
    waiting.note_request()
    send_courier(task, Sender.of(task), carry)


def _is_disturbed(network: Network, host: str, task: Task) -> bool:
    """Whether the node may only not be listening yet, or any more."""
    process = network.process_of(host)
    if process is None or not process.alive or process.life > 1 or process.faults_met:
        return True
    others = (each for each in process.tasks if each is not task)
    return network.scheduler.is_holding or any(each.waiting is None for each in others)


def _arrive(client: Stream, listener: Any, address: Any) -> None:
    if not isinstance(listener, Stream) or listener.arrivals is None:
        client.error = errno.ECONNREFUSED
        return
    server = Stream(client.network, listener.process, listener.family)
    client.peer_address = server.address = address
    server.peer_address = client.address or ""
    if listener.family != socket.AF_UNIX:
        server.address = shown(listener.family, *address[:2])
        server.peer_address = shown(listener.family, *client.address[:2])
    routes.join(client, server)
    listener.arrivals.append(server)
    listener.changed()
