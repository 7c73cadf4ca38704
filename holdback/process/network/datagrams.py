"""Datagrams. Between nodes each has its own courier, so others can overtake one that is held."""

import errno
import socket
from collections import deque
from select import POLLERR, POLLIN, POLLOUT
from typing import Any

from holdback.core import regions
from holdback.core.points import Point
from holdback.core.scheduler import Process, Task
from holdback.core.steps import fail
from holdback.process.network import connecting
from holdback.process.network.couriers import Sender, send_courier
from holdback.process.network.hosts import Endpoint, Network, error

_LARGEST = 65507


class Datagrams(Endpoint):
    def __init__(self, network: Network, process: Process, family: int) -> None:
        super().__init__(network, process, family)
        self.inbox: deque[tuple[bytes, Any]] = deque()
        # For one of a pair.
        self.partner: Datagrams | None = None

    def events(self) -> int:
        return POLLOUT | POLLIN * bool(self.inbox) | POLLERR * bool(self.error)

    def connect(self, task: Task, address: Any) -> None:
        if self.family == socket.AF_UNIX:
            self.partner, self.peer_address = connecting.unix_receiver(task, address), address
        else:
            host, port = connecting.resolve(task, self.family, address, "connects to")
            self.peer_address = connecting.shown(self.family, host, port)
            self.address = connecting.source_address(self, host)

    def _receive(self, data: bytes, source: Any) -> None:
        if self.family == socket.AF_UNIX or self.peer_address in (None, source):
            self.inbox.append((data, source))
            self.changed()

    def send(self, task: Task, data: bytes, address: Any) -> None:
        if self.family == socket.AF_UNIX:
            receiver = self.partner if address is None else connecting.unix_receiver(task, address)
            if not isinstance(receiver, Datagrams) or receiver.is_closed:
                raise error(errno.ENOTCONN if self.peer_address is address else errno.ECONNREFUSED)
            receiver._receive(data, self.address)
            return
        if (address or self.peer_address) is None:
            raise error(errno.EDESTADDRREQ)
        if len(data) > _LARGEST:
            raise error(errno.EMSGSIZE)
        network = self.network
        target, port = connecting.resolve(
            task, self.family, address or self.peer_address, "sends to"
        )
        host = network.host_at(target, self.node)
        if host is None:
            connecting.refuse_host(task, "sends to", target)
        source, touched = (
            connecting.source_address(self, target),
            (regions.whole(("network", host)),),
        )

        def deliver() -> None:
            receivers = network.receiver(host, Datagrams, target, port)
            if receivers:
                receivers[0]._receive(data, connecting.shown(receivers[0].family, *source[:2]))
            elif self.peer_address is not None:
                process = network.process_of(host)
                self.error = errno.ECONNREFUSED
                self.is_faulted = process is not None and host != self.node
                self.changed()

        def carry(courier: Task) -> None:
            point = Point(
                "request", "datagram to", host, (), touched, host, "", ("error", "duplicate"),
                ("dropped",), False, courier.scheduler.new_request(),
            )  # fmt: skip
            event, fault = courier.reach(point, deliver), courier.fault
            if (fault and isinstance(fault.step, fail)) or courier.scheduler.is_partitioned(
                self.node, host
            ):
                event.fate, event.result = "failed", "fails: dropped"
                network.scheduler.disturbances += 1
                network.has_lost_datagrams = True
                return
            deliver()
            if fault is not None:
                event.result = "arrives twice"
                courier.reach(point.at("rest"))
                deliver()

        if host == self.node:
            task.reach(Point("sync", "datagram to", host, (), touched))
            deliver()
        else:
            send_courier(task, Sender.of(task), carry)
