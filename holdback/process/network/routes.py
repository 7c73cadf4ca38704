"""How a stream's data gets to another socket: at once within a node, and by courier between two."""

from __future__ import annotations

import errno
import socket
from collections import deque
from dataclasses import dataclass, field

from holdback.core import regions
from holdback.core.injected import current_errand
from holdback.core.points import Point
from holdback.core.scheduler import Task
from holdback.core.steps import REQUEST_FAULTS, fail, land_late
from holdback.core.trace import Event
from holdback.process.callers import caller
from holdback.process.network import protocols
from holdback.process.network.couriers import Sender, send_courier
from holdback.process.network.hosts import error
from holdback.process.network.streams import Stream
from holdback.process.network.trouble import Trouble, slow_down_polling

# A connection that a fault has silenced is reset after this long, as by a router or a proxy.
SILENCE = 60


class Local:
    """Within a node. Nothing goes wrong here, and the sender is the one that can be held."""

    def __init__(self, source: Stream, target: Stream, is_pair: bool = False) -> None:
        self.source, self.target, self.peer = source, target, target.node
        # A pair that a trusted module uses is only there to wake a thread.
        self._is_pair = is_pair
        self._point = Point(
            "sync", "send to", self.peer, (), (regions.whole(("network", self.peer)),)
        )

    def backlog(self) -> int:
        return 0 if self.target.is_closed else len(self.target.inbox)

    def send(self, task: Task, data: bytes) -> None:
        if not self._is_pair or caller(4):
            task.reach(self._point)
        if not self.target.receive(data):
            if self.source.family == socket.AF_UNIX:
                raise error(errno.EPIPE)
            self.source.receive_reset(is_fault=False)

    def finish(self) -> None:
        self.target.receive_end()

    def close(self, is_reset: bool, is_crash: bool) -> None:
        if is_reset:
            self.target.receive_reset(is_crash)
        else:
            self.target.is_finished |= self.source.family == socket.AF_UNIX
            self.finish()

    def note_read(self) -> None:
        self.target.changed()

    def note_use(self) -> None:
        pass


@dataclass(slots=True)
class _Message:
    data: bytes
    sender: Sender
    point: Point
    # The client's count of each request that it has made, if this is one.
    repeats: dict[object, int] | None = None
    # While more may be added to it: it is part of an HTTP message, and has not set off.
    is_open: bool = False


@dataclass
class _Exchange:
    """What the two directions of a connection share."""

    # The HTTP requests that have had no reply yet, each with the faults that the server had met.
    requests: deque[tuple[Point, Sender, int]] = field(default_factory=deque)
    # A fault has cut the client off from any reply.
    is_silenced: bool = False
    is_http: bool = False
    waiters: list[Task] = field(default_factory=list)


class Remote:
    """One direction between two nodes."""

    back: Remote

    def __init__(
        self, source: Stream, target: Stream, exchange: _Exchange, is_clients: bool
    ) -> None:
        self.source, self.target, self.peer = source, target, target.node
        self._network, self._exchange, self._is_clients = source.network, exchange, is_clients
        self.trouble = Trouble(source.network, source.process)
        self._queue: deque[_Message] = deque()
        self._size = 0
        self._courier: Task | None = None
        # The rest waits for a late request's release.
        self._is_late = False
        # What follows the data: nothing yet, the end, or a reset.
        self._is_finished = self._is_reset = self._is_fault = False
        self._touched = (regions.whole(("network", self.peer)),)
        # The count of disturbances when the source last had all that it could be waiting for.
        self._content_at = self._network.scheduler.disturbances

    def backlog(self) -> int:
        return self._size + (0 if self.target.is_closed else len(self.target.inbox))

    def note_read(self) -> None:
        self.target.changed()

    def note_use(self) -> None:
        self.trouble.note_use()

    def _point(
        self, verb: str, subject: str, faults: tuple[str, ...], writes: bool = True
    ) -> Point:
        touched, number = self._touched, self._network.scheduler.new_request()
        return Point(
            "request", verb, subject, touched * (not writes), touched * writes, self.peer, "",
            faults, ("dropped",) * bool(faults), not faults, number,
        )  # fmt: skip

    def _message(self, task: Task, data: bytes) -> _Message:
        exchange, sender = self._exchange, Sender.of(task)
        if data.startswith(protocols.TLS_HELLO):
            return _Message(data, sender, self._point("TLS hello to", self.peer, ()))
        if self._is_clients and (line := protocols.request_line(data)):
            writes, errand = line.method not in protocols.SAFE_METHODS, current_errand()
            point = self._point(line.method, self.peer + line.path, REQUEST_FAULTS, writes)
            exchange.is_http = True
            exchange.requests.append((point, sender, self.target.process.faults_met))
            return _Message(data, sender, point, errand.repeats if errand else None, True)
        if not self._is_clients and exchange.requests and (status := protocols.reply_status(data)):
            point, client, faults_met = exchange.requests.popleft()
            exchange.is_http = status != 101
            if status >= 500 and self.source.process.faults_met != faults_met:
                self.back.trouble.note_fault(is_over=True)
            elif status == 500 and task.scheduler.is_undisturbed:
                task.scheduler.warn(
                    f"{self.source.node} answered a {point.verb} with 500 before any fault; "
                    "its framework may have caught an exception"
                )
            return _Message(data, client, point.at("reply"), None, exchange.is_http)
        return _Message(
            data, sender, self._point("send to", self.peer, ("error",)), None, exchange.is_http
        )

    def send(self, task: Task, data: bytes) -> None:
        self.trouble.note_request()
        self._size += len(data)
        last = self._queue[-1] if self._queue else None
        if (
            last
            and last.is_open
            and not protocols.request_line(data)
            and not protocols.reply_status(data)
        ):
            last.data += data
        else:
            self._queue.append(self._message(task, data))
        self._dispatch(task)

    def _dispatch(self, task: Task) -> None:
        if self._is_late or (self._courier is not None and self._courier.process.alive):
            return
        while self._queue and not self._queue[0].sender.process.alive:
            self._size -= len(self._queue.popleft().data)
        self._courier = None
        if self._queue:
            self._courier = send_courier(task, self._queue[0].sender, self._carry)
        else:
            self._pass_on_the_end()

    def _carry(self, courier: Task) -> None:
        queue = self._queue
        while queue and not self._is_late and queue[0].sender.process is courier.process:
            message = queue[0]
            message.sender.lend_to(courier)
            if message.repeats is not None:
                slow_down_polling(courier, message.repeats, (self.peer, message.data))
            self._network.wait_until_connected(courier, self.source.node, self.peer)
            event = courier.reach(message.point)
            message.is_open = False
            if queue and self._suffers(courier, event):
                continue
            if event.point.phase == "reply":
                event.result = str(protocols.reply_status(message.data))
            self._deliver(courier, message)
        self._courier = None
        self._dispatch(courier)

    def _deliver(self, courier: Task, message: _Message) -> None:
        """In two pieces, which the receiver can tell apart only if the second is held."""
        data = message.data
        cut = 0 if message.point.is_routine else len(data) // 2
        for number, piece in enumerate((data[:cut], data[cut:]) if cut else (data,)):
            if number:
                courier.reach(message.point.at("rest"))
            self._network.wait_until_connected(courier, self.source.node, self.peer)
            if not self._queue:  # it was reset meanwhile
                return
            self._hand_over(piece)
        if self._queue:
            self._queue.popleft()
        self.back.trouble.note_answer()
        if self._exchange.is_http:  # in other protocols, any message may be one of giving up
            self.back._content_at = self._network.scheduler.disturbances

    def _hand_over(self, data: bytes) -> None:
        self._size -= len(data)
        is_lost = self._exchange.is_silenced and not self._is_clients
        if not is_lost and not self.target.receive(data) and not self._exchange.is_silenced:
            if not self.back._queue:  # or the reset would overtake them
                self.back._reset_target(self.target.is_faulted or not self.target.process.alive)
            else:
                self.back._is_reset = True

    def _suffers(self, courier: Task, event: Event) -> bool:
        """Acts out the fault that the first message has met. Says whether that keeps it back."""
        placed = courier.fault
        if placed is None:
            return False
        if isinstance(placed.step, fail):
            event.fate, event.result = "failed", f"fails: {placed.step.error}"
            self._cut()
            return True
        self._exchange.is_silenced = True
        self.trouble.note_fault()
        send_courier(courier, self._queue[0].sender, self._keep_silent)
        if not isinstance(placed.step, land_late):
            event.fate, event.result = "unanswered", "reply lost"
            return False
        event.fate, event.result = "delayed", "delayed on its way"
        placed.missed, self._is_late = placed.released, not placed.released

        def land() -> None:
            landing = event.point.at("landing")
            courier.scheduler.record(courier.event("landing", landing.text, point=landing))
            self._network.when_connected(self.source.node, self.peer, self._land)

        placed.in_flight += [land] * self._is_late
        return self._is_late

    def _land(self) -> None:
        self._is_late = False
        while self._queue:
            self._hand_over(self._queue.popleft().data)
        self._pass_on_the_end()

    def _keep_silent(self, waiter: Task) -> None:
        self._exchange.waiters.append(waiter)
        if not self.source.is_closed:
            waiter.wait(f"the reply from {self.peer}", waiter.scheduler.timing_out, SILENCE)
            if waiter in waiter.scheduler.timing_out:
                waiter.scheduler.timing_out.remove(waiter)
        self.source.receive_reset(is_fault=True)
        self.finish()

    def _cut(self) -> None:
        for route in (self, self.back):
            route._queue.clear()
            route._size = 0
            route._reset_target(is_fault=True)

    def _reset_target(self, is_fault: bool) -> None:
        if is_fault and not self.target.is_closed:
            self.back.trouble.note_fault()
        self.target.receive_reset(is_fault)

    def _pass_on_the_end(self) -> None:
        if self._queue or (self._exchange.is_silenced and not self._is_clients):
            return
        if self._is_reset:
            self._network.when_connected(
                self.source.node, self.peer, lambda: self._reset_target(self._is_fault)
            )
        elif self._is_finished:
            self._network.when_connected(self.source.node, self.peer, self.target.receive_end)

    def finish(self) -> None:
        may_have_given_up = self._content_at != self._network.scheduler.disturbances
        if may_have_given_up and not (self._is_finished or self.target.is_closed):
            self.back.trouble.note_fault()
        self._is_finished = True
        self._pass_on_the_end()

    def close(self, is_reset: bool, is_crash: bool) -> None:
        self.trouble.note_close()
        process, requests = self.source.process, self._exchange.requests
        is_unanswered = not self._is_clients and requests and requests[0][2] != process.faults_met
        if is_unanswered or self.trouble.is_disturbed:
            self.back.trouble.note_fault()
        self._is_reset, self._is_fault = (
            is_reset and not self._is_late,
            is_crash or self.trouble.is_disturbed,
        )
        for waiter in self._exchange.waiters if self._is_clients else ():
            waiter.wake()
        for route in (self, self.back) if is_crash else ():
            if not route._is_late:
                route._dispatch(self._network.scheduler.server)
        if self._queue and not is_crash:
            process.on_death.append(self._reset_if_stranded)
        self.finish()

    def _reset_if_stranded(self) -> None:
        """A crash stops the courier too, and the peer would wait for ever for the end."""
        if not self._is_late and any(not each.sender.process.alive for each in self._queue):
            self.close(is_reset=True, is_crash=True)


def join(client: Stream, server: Stream, is_pair: bool = False) -> None:
    if client.node == server.node or client.family == socket.AF_UNIX:
        client.route, server.route = Local(client, server, is_pair), Local(server, client, is_pair)
    else:
        exchange = _Exchange()
        there, back = (
            Remote(client, server, exchange, True),
            Remote(server, client, exchange, False),
        )
        client.route, server.route, there.back, back.back = there, back, back, there
