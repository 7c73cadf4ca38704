"""What a store may use of a task, of its process and of the run. The scheduler has the rest."""

from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager
from typing import Any, NoReturn, Protocol, TypeVar

from holdback.core.points import Point
from holdback.core.trace import Event

T = TypeVar("T")


class Clock(Protocol):
    @property
    def elapsed(self) -> int:
        """Microseconds since the run began."""

    def wall(self, node: str = "") -> int:
        """Microseconds since 1970, as that node believes; the true time if none is named."""

    def call_later(self, seconds: float, callback: Callable[[], object]) -> object: ...


class Scheduler(Protocol):
    @property
    def clock(self) -> Clock: ...

    @property
    def detailed(self) -> bool:
        """Whether this run will be shown, so that it must take no short cut."""

    @property
    def seed(self) -> int:
        """What random values derive from."""

    @property
    def phase(self) -> str:
        """What the machine's own code is doing: "__init__", "rule", "invariant" and so on."""

    @property
    def is_holding(self) -> bool:
        """Whether a task is held, so that a timeout which expires now is a stall's work."""

    def state(self, make: Callable[[Any], T]) -> T:
        """The run's store of that class: the one attached, or else ``make(scheduler)``."""

    def identify(self, thing: object) -> Hashable:
        """A space for an object. Its ``id`` would not do: another may get the same later."""

    def unreachable(self, node: str) -> bool:
        """Whether an outage cuts the node off from storage."""

    def draw_seed(self) -> int:
        """For a choice of the store's own: 0 for the default, unless a step has reseeded."""

    def warn(self, text: str) -> None:
        """Adds a line to the summary of a pass."""

    def as_server(self) -> AbstractContextManager[None]:
        """For a store's own work: the true time, repeatable randomness, and no points."""

    def real_wait(self) -> AbstractContextManager[None]:
        """For dealings with a real server, which need a time limit of their own."""


class Process(Protocol):
    @property
    def is_the_test(self) -> bool:
        """Whether it runs the body of a plain test, which may use what is meant for checks."""

    @property
    def node(self) -> str: ...

    @property
    def alive(self) -> bool: ...

    @property
    def on_death(self) -> list[Callable[[], None]]:
        """Callbacks for a crash or the end of the run, to free what the process held."""


class Task(Protocol):
    @property
    def scheduler(self) -> Scheduler: ...

    @property
    def process(self) -> Process: ...

    @property
    def name(self) -> str: ...

    @property
    def label(self) -> str: ...

    @property
    def is_set_up(self) -> bool:
        """Whether it runs for ``world.prepare``."""

    @property
    def data(self) -> dict[object, Any]:
        """For anything that lasts as long as the task."""

    @property
    def untraced(self) -> AbstractContextManager[None]:
        """Within this the task passes points unseen, and it is true. Blocking still works."""

    def traced_again(self) -> AbstractContextManager[None]:
        """Within ``untraced``: leaves its innermost level for a while."""

    def reach(self, point: Point) -> Event:
        """Checks the invariants, and holds the task if a step says so. Set the event's result."""

    def point(self, what: str, resource: Hashable = None, writes: bool = False) -> Event:
        """``reach``, for an operation on one whole thing."""

    def wait(
        self,
        what: str,
        queue: list[Any] | None = None,
        timeout: float | None = None,
        blockers: Callable[[], Iterable[tuple[Any, str]]] | None = None,
    ) -> bool:
        """Blocks until ``wake_all(queue)`` (True), or for ``timeout`` simulated seconds (False).

        ``blockers`` gives the tasks that must act first, each with a phrase such as "holds it".
        Only such waits are in the trace and in the wait-for graph.

        A signal's handler may run meanwhile. That raises here, or else gives True early.
        """

    def wake(self) -> None: ...

    def made_progress(self) -> None:
        """Says that the task changed a store, so what it did so far was not polling."""

    def stop_if_dead(self) -> None:
        """Call this before any effect that has no point: a dead process must have none."""

    def fail(self, error: BaseException) -> NoReturn:
        """Fails the run from here. The program gets no chance to catch the error."""


def wake_all(queue: list[Any]) -> None:
    for task in queue:
        task.wake()
    queue.clear()
