"""Whether a fault has disturbed a connection, so that its client's own errors are the fault's work.

A client turns a 503, a timeout or an early end into an exception that refers to no earlier one.
"""

import asyncio
import sys

from holdback.core import frames
from holdback.core.context import active
from holdback.core.injected import Errand, current_errand, is_injected
from holdback.core.scheduler import Process, Task
from holdback.process.memory import owners
from holdback.process.network.hosts import Network

_NO_CLIENTS = {"holdback", "asyncio", "threading", "concurrent", "contextlib", "builtins"}
_OF_ANY_CLIENT = (ConnectionError, TimeoutError, EOFError)
# After this many of the same request, a client is polling, and each takes a while.
_FREE_REPEATS, _LATENCY, _LONGEST_LATENCY = 20, 0.0005, 0.05
_packages_by_caller: dict[object, frozenset[str]] = {}


def _client_packages() -> frozenset[str]:
    """Those between the socket and the project's own code."""
    found: set[str] = set()
    for frame in frames.walk(sys._getframe(2)):
        name = frame.f_globals.get("__name__")
        if name not in _packages_by_caller:
            is_own = owners.of_namespace(frame.f_globals) is owners.Owner.PROJECT
            _packages_by_caller[name] = frozenset([] if is_own else [str(name).partition(".")[0]])
        if not (packages := _packages_by_caller[name]):
            break
        found.update(packages)
    return frozenset(found - _NO_CLIENTS)


def _asker() -> object:
    loop = asyncio._get_running_loop()
    return (loop and asyncio.current_task(loop)) or active.task


class Trouble:
    """For one end of a connection."""

    def __init__(self, network: Network, process: Process) -> None:
        self._network, self._process = network, process
        self._packages: frozenset[str] = frozenset()
        self._users: set[Errand] = set()
        self._has_met_fault = False
        # While it waits for an answer: the network's count of disturbances when that began.
        self._waiting_since: int | None = None
        self._is_over = False
        self._asker: object = None

    def note_use(self) -> None:
        errand = current_errand()
        if errand is not None and errand not in self._users:
            self._users.add(errand)
            self._packages |= _client_packages()
            errand.excuses.append(self)

    def take_users_of(self, attempt: "Trouble") -> None:
        """Whoever connects hears of trouble, even if only other threads use the socket."""
        self._packages |= attempt._packages
        for errand in attempt._users - self._users:
            self._users.add(errand)
            errand.excuses.append(self)

    def note_request(self) -> None:
        """Going on to another request shows that the client has dealt with earlier trouble."""
        errand = current_errand()
        asker = _asker()
        if errand and (dealt_with := [each for each in errand.excuses if each.is_over_for(asker)]):
            is_injected(sys.exception())
            for each in dealt_with:
                each.forget(errand)
        if self._is_over:
            self._is_over = self._has_met_fault = False
        self._asker = asker
        self.note_use()
        if self._waiting_since is None:
            self._packages |= _client_packages()
            self._waiting_since = self._network.scheduler.disturbances

    def is_over_for(self, asker: object) -> bool:
        """Another task's request shows nothing: this one's error may still be on its way."""
        return self._is_over and asker is self._asker

    def forget(self, errand: Errand) -> None:
        errand.excuses.remove(self)
        self._users.discard(errand)

    def note_fault(self, is_over: bool = False) -> None:
        self._has_met_fault, self._is_over = True, is_over
        self._process.faults_met += 1

    def note_answer(self, is_over: bool = False) -> None:
        self._waiting_since = None
        self._is_over |= is_over

    def note_close(self) -> None:
        if self.is_disturbed:
            self.note_fault()
        self._waiting_since, self._is_over = None, True

    @property
    def is_disturbed(self) -> bool:
        return self._has_met_fault or self._waiting_since not in (
            None,
            self._network.scheduler.disturbances,
        )

    def covers(self, error: BaseException) -> bool:
        packages = (owners.module_of(cls).partition(".")[0] for cls in type(error).__mro__)
        is_clients = isinstance(error, _OF_ANY_CLIENT) or not self._packages.isdisjoint(packages)
        return is_clients and self.is_disturbed


def slow_down_polling(courier: Task, repeats: dict[object, int], request: object) -> None:
    """Requests take no time, so without this a loop of them would keep time from passing."""
    count = repeats[request] = repeats.get(request, 0) + 1
    if count > _FREE_REPEATS and not courier.scheduler.is_preparing:
        courier.sleep(min(_LONGEST_LATENCY, _LATENCY * 1.25 ** min(99, count - _FREE_REPEATS)))
