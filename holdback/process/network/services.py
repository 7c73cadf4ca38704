"""A store behind a host and a port, for clients that speak its protocol over a socket."""

from collections import deque
from collections.abc import Callable
from typing import Protocol

from holdback.core import view
from holdback.core.injected import current_errand
from holdback.core.scheduler import Scheduler, Task
from holdback.errors import UsageError
from holdback.process.network import protocols
from holdback.process.network.couriers import Sender, send_courier
from holdback.process.network.hosts import Network, is_loopback
from holdback.process.network.streams import Stream
from holdback.process.network.trouble import Trouble, slow_down_polling


class Session(Protocol):
    """The store's side of one connection."""

    def receive(self, task: view.Task, data: bytes) -> None:
        """Takes the next bytes, and sends a ``Request`` for each message that they complete."""

    def close(self) -> None:
        """The client has gone, and what it sent has been received or is lost."""


class Link:
    """What a session can do with its connection."""

    def __init__(self, client: Stream, peer: str, accept: "Callable[[Link], Session]") -> None:
        self.peer, self.node, self._client = peer, client.node, client
        #: The client will send nothing more. Whoever is in ``waiters`` is woken then.
        self.has_left = False
        self.waiters: list[view.Task] = []
        self._trouble = Trouble(client.network, client.process)
        self._queue: deque[tuple[bytes, Sender, dict[object, int]]] = deque()
        self._repeats: dict[object, int] = {}
        self._is_carrying = self._is_over = False
        self._session = accept(self)

    def write(self, data: bytes) -> None:
        self._trouble.note_answer()
        self._client.receive(data)

    def hang_up(self) -> None:
        self._client.receive_end()
        self._end()

    def drop(self) -> None:
        """Resets the connection, as a fault's work."""
        self._trouble.note_fault()
        self._client.receive_reset(is_fault=True)
        self._end()

    def blame_fault(self) -> None:
        """Says that the next reply is an error which a fault has caused."""
        self._trouble.note_fault(is_over=True)

    def made_progress(self) -> None:
        """Says that the client has changed the store, and so is not polling."""
        self._repeats.clear()

    def _end(self) -> None:
        if not self._is_over:
            self._is_over = True
            self._queue.clear()
            self._session.close()

    # The rest is the client's route.

    def backlog(self) -> int:
        return 0

    def note_read(self) -> None:
        pass

    def note_use(self) -> None:
        self._trouble.note_use()

    def send(self, task: Task, data: bytes) -> None:
        self._trouble.note_request()
        if self._is_over:
            self._client.receive_reset(self._trouble.is_disturbed)
        elif data.startswith(protocols.TLS_HELLO):
            self.write(data)
        else:
            errand = current_errand()
            self._queue.append((data, Sender.of(task), errand.repeats if errand else {}))
            if not self._is_carrying:
                self._is_carrying = True
                send_courier(task, self._queue[0][1], self._carry)

    def _carry(self, courier: Task) -> None:
        while self._queue:
            data, sender, self._repeats = self._queue.popleft()
            sender.lend_to(courier)
            slow_down_polling(courier, self._repeats, (self.peer, data))
            if not self._is_over:
                self._session.receive(courier, data)
        self._is_carrying = False
        if self.has_left:
            self.hang_up()

    def finish(self) -> None:
        self.has_left = True
        view.wake_all(self.waiters)
        if not self._is_carrying:
            self.hang_up()

    def close(self, is_reset: bool, is_crash: bool) -> None:
        self._trouble.note_close()
        self._is_carrying &= not is_crash
        self.finish()


def listen(
    scheduler: view.Scheduler, host: str, port: int, accept: Callable[[Link], Session]
) -> None:
    """From now on, each connection to that port gets ``accept(link)`` as its session."""
    assert isinstance(scheduler, Scheduler)
    network, host = scheduler.state(Network), "localhost" if is_loopback(host) else host.lower()
    if (host, port) in network.services:
        raise UsageError(f"The world has something at {host}:{port} already. Give another URL.")
    network.services[host, port] = accept
    if host != "localhost":
        network.add_host(host)


def watch_relay(scheduler: view.Scheduler, number: int) -> Callable[[], None]:
    """Lets tasks poll a real descriptor that a store writes to. Call the result after a write."""
    network = scheduler.state(Network)
    network.relayed.add(number)

    def stir() -> None:
        for notify in network.pipe_watchers.values():
            notify()

    return stir
