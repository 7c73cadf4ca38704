"""``select``, ``poll`` and ``epoll``, waiting in simulated time."""

import errno
import functools
import select
import stat
import time
from collections.abc import Callable
from select import POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI
from typing import Any

from holdback.core.clock import SECOND
from holdback.core.context import acting_as
from holdback.core.patching import Patch, register, simulate
from holdback.core.scheduler import Task
from holdback.core.view import wake_all
from holdback.process.files import kernel
from holdback.process.files.descriptor_calls import number_of
from holdback.process.guards import escape
from holdback.process.network.descriptors import Descriptors
from holdback.process.network.hosts import Endpoint, error

_ALWAYS = POLLERR | POLLHUP | POLLNVAL
_EDGE, _ONCE = 1 << 31, 1 << 30


class Poller:
    """A set of descriptors. It looks only at those that may have changed."""

    def __init__(self, task: Task, wake: Callable[[], None] | None = None) -> None:
        self._descriptors, self._process = task.scheduler.state(Descriptors), task.process
        self._waiters: list[Task] = []
        self._wake = wake or functools.partial(wake_all, self._waiters)
        self.masks: dict[int, int] = {}
        self._endpoints: dict[int, Endpoint] = {}
        self._stirred: dict[int, None] = {}
        # Pipes and files, about which the kernel is asked.
        self._others: dict[int, None] = {}

    def watch(self, number: int, mask: int) -> None:
        self.forget(number)
        self.masks[number] = mask
        endpoint = self._descriptors.of_number(self._process, number)
        if endpoint is None:
            self._others[number] = None
            self._descriptors.network.pipe_watchers[self] = self._wake
        else:
            self._endpoints[number] = endpoint
            endpoint.watchers[self, number] = functools.partial(self._stir, number)
            self._stir(number)

    def _stir(self, number: int) -> None:
        self._stirred[number] = None
        self._wake()

    def forget(self, number: int) -> None:
        for each in (self.masks, self._stirred, self._others):
            each.pop(number, None)
        if (endpoint := self._endpoints.pop(number, None)) is not None:
            del endpoint.watchers[self, number]
        if not self._others:
            self._descriptors.network.pipe_watchers.pop(self, None)

    def clear(self) -> None:
        for number in list(self.masks):
            self.forget(number)

    def ready(self) -> list[tuple[int, int]]:
        found = []
        for number in list(self._stirred):
            endpoint, mask = self._endpoints[number], self.masks[number]
            events = 0 if endpoint.is_closed else endpoint.events() & (mask | _ALWAYS)
            if events:
                found.append((number, events))
            if not events or mask & (_EDGE | _ONCE):
                del self._stirred[number]
            if events and mask & _ONCE:
                del endpoint.watchers[self, number]
                endpoint.watchers[self, number] = self._wake
        if self._others:
            with acting_as(None):
                real = select.poll()
                for number in self._others:
                    real.register(number, self.masks[number] & 0xFFFF)
                found += real.poll(0)
        return found

    def refuse_real_sockets(self, task: Task) -> None:
        if any(
            stat.S_ISSOCK(kernel.fstat(number).st_mode)
            for number in self._others.keys() - self._descriptors.network.relayed
        ):
            escape(task, "waits for a socket that is not simulated", "Open it in boot.")

    def wait(self, task: Task, timeout: float | None) -> list[tuple[int, int]]:
        clock = task.scheduler.clock
        began = clock.elapsed
        task.stop_if_dead()
        while not (found := self.ready()):
            if timeout == 0:
                task.read_clock()  # so that a loop of such tries is seen to be polling
                break
            self.refuse_real_sockets(task)
            left = None if timeout is None else timeout - (clock.elapsed - began) / SECOND
            if not task.wait("one of its sockets", self._waiters, left):
                return self.ready()
        return found


def _number(file: Any) -> int:
    number = number_of(file)
    if not isinstance(number, int):
        raise TypeError("argument must be an int, or have a fileno() method.")
    if number < 0:
        raise ValueError(f"file descriptor cannot be a negative integer ({number})")
    return number


def _select(task: Task, _: Any, reads: Any, writes: Any, errors: Any, timeout: Any = None) -> Any:
    if timeout is not None and timeout < 0:
        raise ValueError("timeout must be non-negative")
    groups = [[(each, _number(each)) for each in group] for group in (reads, writes, errors)]
    if not any(groups) and timeout is not None:
        time.sleep(timeout)
        return [], [], []
    poller = Poller(task)
    for group, mask in zip(groups, (POLLIN, POLLOUT, POLLPRI), strict=True):
        for _, number in group:
            poller.watch(number, poller.masks.get(number, 0) | mask)
    try:
        found = dict(poller.wait(task, timeout))
    finally:
        poller.clear()
    if any(events & POLLNVAL for events in found.values()):
        raise error(errno.EBADF)
    meant = (POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI)
    return tuple(
        [each for each, number in group if found.get(number, 0) & mask]
        for group, mask in zip(groups, meant, strict=True)
    )


def _poller(task: Task, real_one: Any) -> Poller:
    """It keeps the real one alive, since that cannot be referred to weakly."""
    key = (Poller, id(real_one))
    if key not in task.process.data:
        task.process.data[key] = (Poller(task), real_one)
    poller: Poller = task.process.data[key][0]
    return poller


def _register(
    task: Task, _: Any, own: Any, fd: Any, eventmask: int = POLLIN | POLLPRI | POLLOUT
) -> None:
    _poller(task, own).watch(_number(fd), eventmask)


def _modify(task: Task, real: Any, own: Any, fd: Any, eventmask: int) -> None:
    if _number(fd) not in _poller(task, own).masks:
        raise error(errno.ENOENT)
    _register(task, real, own, fd, eventmask)


def _unregister(missing: Callable[[int], Exception], task: Task, _: Any, own: Any, fd: Any) -> None:
    poller = _poller(task, own)
    if _number(fd) not in poller.masks:
        raise missing(_number(fd))
    poller.forget(_number(fd))


def _poll(task: Task, _: Any, own: Any, timeout: float | None = None) -> Any:
    return _poller(task, own).wait(task, None if timeout is None or timeout < 0 else timeout / 1000)


def _epoll(task: Task, _: Any, own: Any, timeout: float | None = None, maxevents: int = -1) -> Any:
    found = _poller(task, own).wait(task, None if timeout is None or timeout < 0 else timeout)
    return found[:maxevents] if maxevents > 0 else found


def _close(task: Task, real: Any, own: Any) -> None:
    if (kept := task.process.data.pop((Poller, id(own)), None)) is not None:
        kept[0].clear()
    real(own)


@register("select")
def _patches() -> list[Patch]:
    kinds: list[tuple[type, Any, Any]] = [(type(select.poll()), _poll, KeyError)]
    patches = [simulate(select, "select", _select)]
    if hasattr(select, "epoll"):
        kinds.append((select.epoll, _epoll, lambda _: error(errno.ENOENT)))
        patches.append(simulate(select.epoll, "close", _close))
    for kind, poll, missing in kinds:
        methods = {"register": _register, "modify": _modify, "poll": poll}
        methods["unregister"] = functools.partial(_unregister, missing)
        patches += [simulate(kind, name, handler) for name, handler in methods.items()]
    return patches
