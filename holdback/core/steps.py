"""The steps of an example. The ``repr`` of each is the Python that makes it."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, ClassVar

from holdback.core.patterns import pattern
from holdback.core.points import Point
from holdback.errors import UsageError

REQUEST_FAULTS = ("error", "lost_reply", "late_effect")
# Only some stores, and only programs with a network, can have these.
OCCASIONAL_FAULTS = ("partition", "duplicate", "stale_read")
DEFAULT_FAULTS = ("stall", *REQUEST_FAULTS, "outage", "crash", *OCCASIONAL_FAULTS)
FAULTS = (*DEFAULT_FAULTS, "disk_loss", "clock_skew")


def quote(value: Any) -> str:
    """``repr``, but with sets in order, any float valid, and the quotes that formatters prefer."""
    kind = type(value)
    if kind is str and "'" not in value and '"' not in value:
        return f'"{repr(value)[1:-1]}"'
    if kind is float and not math.isfinite(value):
        return f'float("{value}")'
    if kind is list:
        return f"[{', '.join(map(quote, value))}]"
    if kind is tuple:
        return f"({', '.join(map(quote, value))}{',' * (len(value) == 1)})"
    if kind is dict:
        return "{" + ", ".join(f"{quote(k)}: {quote(v)}" for k, v in value.items()) + "}"
    if kind in (set, frozenset) and value:
        members = "{" + ", ".join(sorted(map(quote, value))) + "}"
        return members if kind is set else f"frozenset({members})"
    return repr(value)


@dataclass(frozen=True, repr=False)
class Step:
    # How many leading fields are written without their names.
    positional: ClassVar[int] = 1
    # While shrinking: ties a release to its hold, and a bundle's value to the call that made it.
    tag: int | None = dataclasses.field(default=None, kw_only=True, compare=False)

    def __repr__(self) -> str:
        fields = sorted(dataclasses.fields(self)[1:], key=lambda field: bool(field.kw_only))
        parts = [
            ("" if index < self.positional else f"{field.name}=") + quote(value)
            for index, field in enumerate(fields)
            if (value := getattr(self, field.name)) != field.default
        ]
        return f"{type(self).__name__}({', '.join(parts)})"


@dataclass(frozen=True, repr=False, init=False)
class call(Step):
    """Runs the rule of that name with these arguments."""

    rule: str
    arguments: dict[str, Any]

    def __init__(self, rule: str, /, **arguments: Any) -> None:
        if not isinstance(rule, str):
            raise UsageError(f'call() takes the name of a rule, as in call("put"), not {rule!r}.')
        object.__setattr__(self, "rule", rule)
        object.__setattr__(self, "arguments", arguments)

    def but(self, arguments: dict[str, Any], tag: int | None) -> "call":
        step = call(self.rule, **arguments)
        object.__setattr__(step, "tag", tag)
        return step

    def __repr__(self) -> str:
        arguments = "".join(f", {name}={quote(value)}" for name, value in self.arguments.items())
        return f"call({quote(self.rule)}{arguments})"


@dataclass(frozen=True, repr=False)
class Targeted(Step):
    target: str
    nth: int = dataclasses.field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.target, str):
            raise UsageError(f'{self!r} must name its target, as in "n1: PUT jobs/*".')
        pattern(self.target)
        if not isinstance(self.nth, int) or self.nth < 1:
            raise UsageError(f"{self!r}: nth counts matches from 1.")


@dataclass(frozen=True, repr=False)
class Trap(Targeted):
    """A step that waits for the ``nth`` matching point from here on."""


@dataclass(frozen=True, repr=False)
class hold(Trap):
    """Stops the task at that point, until ``release``."""


@dataclass(frozen=True, repr=False)
class release(Targeted):
    """Lets a held step go on, or a late request land."""


@dataclass(frozen=True, repr=False)
class RequestFault(Trap):
    """``times`` also hits that many attempts in a row, to outlast the client's retries."""

    fault: ClassVar[str]
    times: int = dataclasses.field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.times, int) or self.times < 1:
            raise UsageError(f"{self!r}: times must be 1 or more.")

    def applies_to(self, point: Point) -> bool:
        return self.fault in point.faults


@dataclass(frozen=True, repr=False)
class fail(RequestFault):
    """Fails the request with no effect, in the way that ``error`` names."""

    fault = "error"
    positional = 2
    error: str = dataclasses.field(default="dropped")

    def applies_to(self, point: Point) -> bool:
        return self.error in point.errors


@dataclass(frozen=True, repr=False)
class lose_reply(RequestFault):
    """The request takes effect, and its caller never hears."""

    fault = "lost_reply"


@dataclass(frozen=True, repr=False)
class land_late(RequestFault):
    """The caller times out; the request takes effect at ``release``."""

    fault = "late_effect"


@dataclass(frozen=True, repr=False)
class duplicate(RequestFault):
    """A datagram arrives twice, or a queue delivers a message again."""

    fault = "duplicate"


@dataclass(frozen=True, repr=False)
class read_stale(RequestFault):
    """A read that need not be consistent is answered from before the last write."""

    fault = "stale_read"


# The step for each fault that hits one request.
FAULT_STEPS: dict[str, type[RequestFault]] = {
    kind.fault: kind for kind in (fail, lose_reply, land_late, duplicate, read_stale)
}


@dataclass(frozen=True, repr=False)
class prefer(Step):
    """The ``nth`` task of that name goes ahead of the other ready ones, when next it is ready."""

    task: str
    nth: int = dataclasses.field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.task, str) or "/" not in self.task or ": " in self.task:
            raise UsageError(f'{self!r} must name a task, as in prefer("n1/worker", nth=2).')
        if not isinstance(self.nth, int) or self.nth < 1:
            raise UsageError(f"{self!r}: nth counts tasks from 1.")


@dataclass(frozen=True, repr=False)
class advance(Step):
    """Lets simulated time pass."""

    seconds: float

    def __post_init__(self) -> None:
        if not isinstance(self.seconds, int | float) or not 0 <= self.seconds < math.inf:
            raise UsageError(f"{self!r}: give a number of seconds, zero or more.")


@dataclass(frozen=True, repr=False)
class crash(Step):
    """Kills the node's process. It stays down until ``restart`` or the end of the run."""

    node: str


@dataclass(frozen=True, repr=False)
class restart(Step):
    """Starts the node, killing it first if it is up."""

    node: str
    disk_loss: bool = False


@dataclass(frozen=True, repr=False)
class outage(Step):
    """Cuts one node, or every node, off from storage."""

    node: str | None = None


@dataclass(frozen=True, repr=False)
class partition(Step):
    """Nothing passes between the two nodes, and neither is told, until ``heal``."""

    positional = 2
    node: str
    other: str


@dataclass(frozen=True, repr=False)
class heal(Step):
    """Ends every outage and partition."""


@dataclass(frozen=True, repr=False)
class skew(Step):
    """Sets the node's wall clock this far ahead of the true time; behind, if negative."""

    positional = 2
    node: str
    seconds: float


@dataclass(frozen=True, repr=False)
class reseed(Step):
    """Picks other values for ``random``, ``uuid`` and their kin, from here on."""

    seed: int


Steps = list[Step]
STEP_TYPES: tuple[type[Step], ...] = (
    *(call, hold, release, prefer, fail, lose_reply, land_late, duplicate, read_stale),
    *(advance, crash, restart, outage, partition, heal, skew, reseed),
)
