"""The two ends of a connection, as Linux has them. A route carries data from one to the other."""

from __future__ import annotations

import errno
import socket
import struct
from collections import deque
from select import POLLERR, POLLHUP, POLLIN, POLLOUT
from typing import Protocol

from holdback.core.scheduler import Process, Task
from holdback.process.network.hosts import Endpoint, Network

# Bytes that may be sent and not yet read.
CAPACITY = 256 * 1024


class Route(Protocol):
    """From one end to the other."""

    # For a report: who is at the other end.
    peer: str

    def backlog(self) -> int: ...
    def send(self, task: Task, data: bytes) -> None: ...
    def finish(self) -> None: ...
    def close(self, is_reset: bool, is_crash: bool) -> None: ...
    def note_read(self) -> None: ...
    def note_use(self) -> None: ...


class Stream(Endpoint):
    def __init__(self, network: Network, process: Process, family: int) -> None:
        super().__init__(network, process, family)
        self.route: Route | None = None
        self.is_connecting = False
        # A connect that did not block has yet to be called again for its result.
        self.is_unreported = False
        # Set by listen.
        self.arrivals: deque[Stream] | None = None
        self.inbox = bytearray()
        # No more will come; no more may be sent; the connection is gone.
        self.is_at_end = self.is_finished = self.is_reset = False

    def room(self) -> int:
        return CAPACITY - self.route.backlog() if self.route else 0

    def events(self) -> int:
        if self.arrivals is not None:
            return POLLIN * bool(self.arrivals)
        if self.route is None:
            idle = POLLOUT | POLLHUP | (POLLERR | POLLIN) * bool(self.error)
            return 0 if self.is_connecting else idle
        is_over = self.is_reset or (self.is_at_end and self.is_finished)
        return (
            POLLIN * bool(self.inbox or self.is_at_end)
            | POLLOUT * (self.is_finished or self.room() > 0)
            | POLLHUP * is_over
            | POLLERR * bool(self.error)
        )

    def receive(self, data: bytes) -> bool:
        """False if nobody is there, which the sender then learns by a reset."""
        if self.is_closed or self.is_reset:
            return False
        self.inbox += data
        self.changed()
        return True

    def receive_end(self) -> None:
        self.is_at_end = True
        self.changed()

    def receive_reset(self, is_fault: bool) -> None:
        if not (self.is_reset or self.is_closed):
            is_late = self.is_at_end and self.family != socket.AF_UNIX
            self.error, self.is_faulted = errno.EPIPE if is_late else errno.ECONNRESET, is_fault
            self.is_reset = self.is_at_end = self.is_finished = True
            self.changed()

    def finish(self) -> None:
        if self.route is not None and not self.is_finished:
            self.is_finished = True
            self.route.finish()
            self.changed()

    def close(self, is_crash: bool = False) -> None:
        if self.is_closed:
            return
        super().close()
        for waiting in self.arrivals or ():
            waiting.options[socket.SOL_SOCKET, socket.SO_LINGER] = _NO_LINGER
            waiting.close(is_crash)
        if self.route is not None:
            is_abrupt = self.options.get((socket.SOL_SOCKET, socket.SO_LINGER)) == _NO_LINGER
            self.route.close(is_crash or is_abrupt or bool(self.inbox), is_crash)


_NO_LINGER = struct.pack("ii", 1, 0)
