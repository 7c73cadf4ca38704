"""Which simulated socket each descriptor stands for."""

import _socket
import contextlib
import errno
import socket
import weakref
from typing import Any

from holdback.core.scheduler import Process, Scheduler, Task
from holdback.core.store import Store
from holdback.process.network.datagrams import Datagrams
from holdback.process.network.hosts import Endpoint, Network
from holdback.process.network.routes import join
from holdback.process.network.streams import Stream

FAMILIES = (socket.AF_INET, socket.AF_INET6, socket.AF_UNIX)
KINDS: dict[int, type[Stream | Datagrams]] = {
    socket.SOCK_STREAM: Stream,
    socket.SOCK_DGRAM: Datagrams,
}
# As they are before any patch.
_real = vars(_socket.socket).copy()


class Descriptors(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        self.network = scheduler.state(Network)
        self.endpoints: dict[int, Endpoint] = {}
        # What a process has in place of a socket that it did not make.
        self._inherited: dict[tuple[Process, int], Endpoint] = {}
        self._objects: dict[int, weakref.ref[Any]] = {}
        self._by_process: dict[Process, dict[Endpoint, None]] = {}

    def make(self, process: Process, family: int, kind: int) -> Any:
        return KINDS[kind](self.network, process, family)

    def add(self, number: int, endpoint: Endpoint) -> None:
        self.release(number)
        self.endpoints[number] = endpoint
        self._own(endpoint)

    def _own(self, endpoint: Endpoint) -> None:
        endpoint.descriptors += 1
        process = endpoint.process
        if process not in self._by_process:
            self._by_process[process] = {}
            process.on_death.append(lambda: self._close_all(process))
        self._by_process[process][endpoint] = None

    def _close_all(self, process: Process) -> None:
        for endpoint in self._by_process.pop(process):
            endpoint.close(is_crash=True)

    def tie(self, number: int, sock: Any) -> None:
        """The interpreter closes a socket that is dropped, and tells nobody."""
        with contextlib.suppress(TypeError):
            self._objects[number] = weakref.ref(sock, lambda _: self.release(number))

    def untie(self, number: int) -> None:
        self._objects.pop(number, None)

    def release(self, number: int) -> None:
        self.untie(number)
        if (endpoint := self.endpoints.pop(number, None)) is not None:
            endpoint.descriptors -= 1
            if not endpoint.descriptors and endpoint.process.alive:
                del self._by_process[endpoint.process][endpoint]
                endpoint.close()

    def of_number(self, process: Process, number: int) -> Endpoint | None:
        """None for a descriptor that is not a simulated socket."""
        endpoint = self.endpoints.get(number)
        if endpoint is not None and endpoint.process is process:
            return endpoint
        if endpoint is not None and (process, number) not in self._inherited:
            self._inherit(process, number, self._copy(process, endpoint))
        return self._inherited.get((process, number))

    def of(self, task: Task, sock: Any) -> Endpoint | None:
        """A socket from before the run becomes the process's own, unless it is really in use."""
        number = _real["fileno"](sock)
        endpoint = self.of_number(task.process, number)
        if endpoint is None and number >= 0 and _is_unused(sock):
            endpoint = self.make(task.process, sock.family, sock.type)
            self._inherit(task.process, number, endpoint)
        return endpoint

    def _inherit(self, process: Process, number: int, endpoint: Endpoint) -> None:
        self._inherited[process, number] = endpoint
        self._own(endpoint)

    def _copy(self, process: Process, original: Endpoint) -> Endpoint:
        """Another process's connection looks closed, so clients make a new one."""
        copy = type(original)(self.network, process, original.family)
        copy.peer_address = original.peer_address
        if isinstance(copy, Stream) and copy.peer_address is not None:
            join(copy, gone := Stream(self.network, process, original.family))
            gone.close()
            copy.error, copy.is_faulted = errno.EPIPE, True
        return copy

    def forget_inherited(self, process: Process, number: int) -> bool:
        endpoint = self._inherited.pop((process, number), None)
        if endpoint is not None:
            endpoint.close()
        return endpoint is not None

    def close(self) -> None:
        for reference in list(self._objects.values()):
            if (sock := reference()) is not None:
                _real["close"](sock)
        self._objects.clear()


def _is_unused(sock: Any) -> bool:
    if sock.family not in FAMILIES or sock.type not in KINDS:
        return False
    with contextlib.suppress(OSError):
        _real["getpeername"](sock)
        return False
    name = _real["getsockname"](sock)
    return not (name[1] if isinstance(name, tuple) else name)
