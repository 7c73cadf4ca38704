"""Names and addresses. No question ever reaches a resolver."""

import _socket
import os
import socket
import sys
from typing import Any

from holdback.core.context import acting_as
from holdback.core.patching import Patch, register, simulate
from holdback.core.scheduler import Task
from holdback.process.network.connecting import refuse_host
from holdback.process.network.hosts import LOOPBACK, Network, is_loopback


def _address_of(task: Task, host: Any) -> str:
    address = task.scheduler.state(Network).address_of(os.fsdecode(host) or "0.0.0.0")
    if address is None:
        refuse_host(task, "looks up", os.fsdecode(host))
    return address


def _address_info(
    task: Task,
    real: Any,
    host: Any,
    port: Any,
    family: int = 0,
    type: int = 0,
    proto: int = 0,
    flags: int = 0,
) -> Any:
    if host is not None and not flags & socket.AI_NUMERICHOST:
        host = _address_of(task, host)
        if family == socket.AF_INET6 and ":" not in host:
            host = "::1" if host == LOOPBACK else f"::ffff:{host}"
    return real(
        host, port, family, type, proto, flags & ~socket.AI_ADDRCONFIG | socket.AI_NUMERICHOST
    )


def _host_entry(task: Task, _: Any, host: Any) -> tuple[str, list[str], list[str]]:
    address = _address_of(task, host)
    name = task.scheduler.state(Network).host_at(address, task.process.node)
    if name is None:
        raise socket.herror(1, "Unknown host")
    return "localhost" if is_loopback(address) else name, [], [address]


def _name_info(task: Task, real: Any, address: Any, flags: int) -> tuple[str, str]:
    host, port = real(address, flags & ~socket.NI_NAMEREQD | socket.NI_NUMERICHOST)
    name = task.scheduler.state(Network).host_at(host, "localhost")
    return host if flags & socket.NI_NUMERICHOST else name or host, port


def _system(task: Task, real: Any) -> os.uname_result:
    name, _, *rest = real()
    return os.uname_result((name, task.process.node, *rest))


@register("socket")
def _patches() -> list[Patch]:
    return [
        simulate(_socket, "getaddrinfo", _address_info),
        simulate(_socket, "gethostbyname", lambda task, _, host: _address_of(task, host)),
        simulate(_socket, "gethostbyname_ex", _host_entry),
        simulate(_socket, "gethostbyaddr", _host_entry),
        simulate(_socket, "getnameinfo", _name_info),
        simulate(_socket, "gethostname", lambda task, _: task.process.node),
        simulate(os, "uname", _system),
    ]


@register("platform")
def _platform_patches() -> list[Patch]:
    """It would keep the first node's name, for all nodes and after the test."""

    def described(task: Task, real: Any) -> Any:
        with acting_as(None):
            return real()._replace(node=task.process.node)

    return [simulate(sys.modules["platform"], "uname", described)]


@register("urllib.request")
def _no_proxies() -> list[Patch]:
    return [simulate(sys.modules["urllib.request"], "getproxies_environment", lambda *_: {})]
