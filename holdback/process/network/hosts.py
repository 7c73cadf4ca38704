"""One run's network: its hosts, their addresses and ports, and who can reach whom."""

import errno
import ipaddress
import os
from collections import Counter
from collections.abc import Callable
from typing import Any

from holdback.core.scheduler import Process, Scheduler, Task
from holdback.core.store import Store
from holdback.core.view import wake_all

LOOPBACK = "127.0.0.1"
WILDCARDS = ("0.0.0.0", "::")
_FIRST_ADDRESS, _FIRST_PORT, _PORTS = ipaddress.IPv4Address("10.254.0.1"), 32768, 28232


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def is_loopback(address: str) -> bool:
    return address.startswith("127.") or address in ("::1", *WILDCARDS)


class Endpoint:
    """What the kernel keeps for a socket."""

    def __init__(self, network: "Network", process: Process, family: int) -> None:
        self.network, self.process, self.family = network, process, family
        self.address: Any = None
        self.peer_address: Any = None
        self.options: dict[tuple[int, int], Any] = {}
        # An error that the next operation reports, and whether a fault is behind it.
        self.error, self.is_faulted = 0, False
        self.is_closed = False
        self.descriptors = 0
        self.waiters: list[Task] = []
        self.watchers: dict[object, Callable[[], None]] = {}

    @property
    def node(self) -> str:
        return self.process.node

    def events(self) -> int:
        """As ``poll`` has them."""
        raise NotImplementedError

    def changed(self) -> None:
        if self.waiters:
            wake_all(self.waiters)
        for notify in self.watchers.values():
            notify()

    def close(self, is_crash: bool = False) -> None:
        self.is_closed = True
        self.network.unbind(self)
        self.changed()


class Network(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        # By host and port. A host is in lower case, and "localhost" stands for every node's own.
        self.services: dict[tuple[str, int], Any] = {}
        # Those who poll a pipe, which only a task's write or close can change.
        self.pipe_watchers: dict[object, Callable[[], None]] = {}
        # Real descriptors that a store relays, and whose watchers it wakes.
        self.relayed: set[int] = set()
        self.has_lost_datagrams = False
        self.handshakes: list[Any] = []
        self._hosts: dict[str, str] = {}
        self._addresses: dict[str, str] = {}
        self._known_processes = 0
        self._bound: dict[tuple[object, ...], list[Endpoint]] = {}
        self._keys: dict[Endpoint, tuple[object, ...]] = {}
        self._ports_used: Counter[str] = Counter()

    def add_host(self, name: str) -> None:
        if name.lower() not in self._addresses:
            address = self._addresses[name.lower()] = str(_FIRST_ADDRESS + len(self._addresses))
            self._hosts[address] = name

    def address_of(self, host: str) -> str | None:
        """None for a name that is neither a node's nor a store's."""
        processes = self.scheduler.processes
        for process in processes[self._known_processes :]:
            self.add_host(process.node)
        self._known_processes, name = len(processes), host.lower().removesuffix(".")
        if name == "localhost" or name.endswith(".localhost"):
            return LOOPBACK
        if name in self._addresses:
            return self._addresses[name]
        try:
            return str(ipaddress.ip_address(host))
        except ValueError:
            return None

    def host_at(self, address: str, node: str) -> str | None:
        address = address.removeprefix("::ffff:")
        if is_loopback(address):
            return node
        self.address_of(node)
        return self._hosts.get(address) or (address if address in self._addresses else None)

    def service_at(self, address: str, host: str, port: int) -> Any:
        return self.services.get(("localhost" if is_loopback(address) else host.lower(), port))

    def process_of(self, node: str) -> Process | None:
        """Its latest life."""
        return next((each for each in self.scheduler.processes[::-1] if each.node == node), None)

    def bind(self, endpoint: Endpoint, key: tuple[object, ...]) -> None:
        self._keys[endpoint] = key
        self._bound.setdefault(key, []).append(endpoint)

    def unbind(self, endpoint: Endpoint) -> None:
        if (key := self._keys.pop(endpoint, None)) is not None:
            self._bound[key].remove(endpoint)

    def bound(self, key: tuple[object, ...]) -> list[Endpoint]:
        return self._bound.get(key, [])

    def was_bound(self, key: tuple[object, ...]) -> bool:
        return key in self._bound

    def free_port(self, node: str, kind: type) -> int:
        for _ in range(_PORTS):
            port = _FIRST_PORT + self._ports_used[node] % _PORTS
            self._ports_used[node] += 1
            if not self.bound((node, kind, port)):
                return port
        raise error(errno.EADDRINUSE)

    def receiver(self, node: str, kind: type, address: str, port: int) -> list[Any]:
        """The endpoints that take what is sent there, the best match first."""
        accepted = (address, "::") if ":" in address else (address, *WILDCARDS)
        there = [each for each in self.bound((node, kind, port)) if each.address[0] in accepted]
        return sorted(there, key=lambda each: accepted.index(each.address[0]))

    def when_connected(self, one: str, other: str, act: Callable[[], object]) -> None:
        if self.scheduler.is_partitioned(one, other):
            self.scheduler.on_heal.append(act)
        else:
            act()

    def wait_until_connected(
        self, task: Task, one: str, other: str, most: float | None = None
    ) -> bool:
        while self.scheduler.is_partitioned(one, other):
            self.scheduler.on_heal.append(task.wake)
            if not task.wait("the end of the partition", timeout=most):
                return False
        return True
