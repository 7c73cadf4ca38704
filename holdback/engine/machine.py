"""The base of every machine, and what the executor needs to know about one."""

from __future__ import annotations

import copy
import difflib
import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from hypothesis.strategies import SearchStrategy

from holdback.core.scheduler import current_scheduler
from holdback.core.steps import DEFAULT_FAULTS, FAULTS, Step, call
from holdback.engine.history import PROMISE, SERIAL
from holdback.engine.world import World
from holdback.errors import UsageError
from holdback.private import hypothesis

F = TypeVar("F", bound=Callable[..., Any])
_WITHIN = "_holdback_within"
_TEST_HARNESS = ("hypothesis", "_pytest", "pluggy", "coverage")


def eventually(within: float = 3600) -> Callable[[F], F]:
    """Marks a check that must come true within that many simulated seconds of the last fault."""
    if not isinstance(within, int | float) or not 0 <= within < math.inf:
        raise UsageError("Write @eventually(within=60), with a number of simulated seconds.")

    def mark(check: F) -> F:
        setattr(check, _WITHIN, within)
        return check

    return mark


class Machine(hypothesis.Machine):
    """The part of ``Simulation`` that a run uses."""

    #: The faults that the search injects. Holds are always on.
    faults: ClassVar[Sequence[str]] = DEFAULT_FAULTS
    #: Limits for one run.
    max_steps: ClassVar[int] = 1_000_000
    max_tasks: ClassVar[int] = 10_000
    #: Simulated seconds that a call may take, once the faults are over.
    max_call_seconds: ClassVar[float] = 86_400
    #: Modules whose own locks are not explored. The standard library is always among them.
    trusted: ClassVar[Sequence[str]] = ()
    _world_class: ClassVar[type[World]] = World
    #: Real seconds that code may run without reaching the scheduler.
    stuck_after: ClassVar[float] = 5
    #: What says which results are allowed: a maker of a sequential model, or "serial".
    reference: ClassVar[Callable[[], Any] | str | None] = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # @example appends to whatever list it finds, which must not be a parent's.
        setattr(cls, hypothesis.EXAMPLES, [])

    def __init__(self) -> None:
        scheduler = current_scheduler()
        if scheduler is None:
            hypothesis.take_over_if_asked(type(self))
            name = type(self).__name__
            raise UsageError(
                f"holdback makes each {name} itself. Run it with `Test{name} = {name}.TestCase`, "
                f"`search({name})` or `{name}.replay(steps)`."
            )
        super().__init__()
        self.world: World = scheduler.state(self._world_class)
        self._on_bundle_read: Callable[[], None] | None = None

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name == "world":
                raise missing_init(type(self))
            return object.__getattribute__(self, name)

    def bundle(self, name: str) -> list[Any]:
        if self._on_bundle_read is not None:
            self._on_bundle_read()
        return super().bundle(name)


def missing_init(machine: type) -> UsageError:
    return UsageError(
        f"{machine.__name__}.__init__ must begin by calling its parent's:\n"
        "    def __init__(self):\n        super().__init__()\n"
        "        self.node = self.world.node(...)"
    )


def suggest(name: str, known: Iterable[str]) -> str:
    names = sorted(known)
    close = difflib.get_close_matches(name, names, n=1)
    return (
        f"Did you mean {close[0]!r}? " if close else ""
    ) + f"There are: {', '.join(names) or 'none'}."


@dataclass(frozen=True)
class Example:
    steps: list[Step]
    raises: Any


class Definition:
    """A machine class, checked and taken apart."""

    # Whether it stands for a test function.
    is_plain = False

    def __init__(self, machine: type[Machine]) -> None:
        if not (isinstance(machine, type) and issubclass(machine, Machine)):
            raise UsageError(f"Expected a subclass of Simulation, not {machine!r}.")
        self.machine = machine
        rules, initializers, self.invariants = hypothesis.rules_of(machine)
        members = inspect.getmembers_static(machine, inspect.isfunction)
        self.rules = {rule.function.__name__: rule for rule in rules}
        self.initializers = {rule.function.__name__: rule for rule in initializers}
        self.eventual: list[tuple[Callable[[Any], object], float]] = [
            (function, getattr(function, _WITHIN))
            for _, function in members
            if hasattr(function, _WITHIN)
        ]
        checks = [each.function for each in self.invariants] + [c for c, _ in self.eventual]
        self.promises: list[str] = [check.__name__ for check in checks]
        self.reference = _checked_reference(machine)
        self.promises += [PROMISE] * (self.reference is not None)
        # For a machine that takes arguments: what makes one, from which values, in which test.
        self.make: Callable[[], Any] = machine
        self.given: list[object] = []
        self.variant = ""
        # Whether what its runs print goes where it would without a search.
        self.is_heard = False
        # Whether a history that is hard to check is left undecided for now.
        self.is_hasty = False
        # The machine's own code that runs once the nodes have started.
        conditions = [c for each in (*rules, *self.invariants) for c in each.preconditions]
        self.methods = [*(rule.function for rule in rules), *checks, *conditions, machine.teardown]
        self.trusted = _checked_modules(machine) + _TEST_HARNESS
        # False where a replay is only to reach a hang that is already known to be one.
        self.has_overtime = True
        self.faults = _checked_faults(machine)
        # Losing a disk takes a crash with it, whether or not crashes are on.
        self.allowed_faults = self.faults | ({"crash"} if "disk_loss" in self.faults else set())
        for name, function in members:
            if getattr(function, hypothesis.EXAMPLES, None):
                raise UsageError(
                    f"@example is on {machine.__name__}.{name}, where it would never run. Put it "
                    f'on the class:\n    @example([call("{name}", ...)])\n'
                    f"    class {machine.__name__}(Simulation):"
                )
        for method in (*(rule.function for rule in (*rules, *initializers)), *checks):
            if inspect.iscoroutinefunction(method):
                raise UsageError(
                    f"{method.__qualname__} is async, so it would never run. Make it a plain "
                    "def, and pass coroutines to node.call(lambda app: app.work())."
                )

    def but(self, **fields: bool) -> Definition:
        other = copy.copy(self)
        vars(other).update(fields)
        return other

    def examples(self) -> list[Example]:
        """The class's own, and those it inherits. An xfail speaks of its own class only."""
        found: dict[str, Example] = {}
        for cls in self.machine.__mro__:
            for given in reversed(vars(cls).get(hypothesis.EXAMPLES, ())):
                arguments = [*given.args, *given.kwargs.values()]
                steps = checked_steps(arguments[0] if len(arguments) == 1 else tuple(arguments))
                if cls is self.machine or not given.raises:
                    found.setdefault(repr(steps), Example(steps, given.raises))
        return list(found.values())

    def mismatch(self, step: call) -> str | None:
        """What keeps the step from naming one of this machine's rules, if anything does."""
        rules = self.rules | self.initializers
        if step.rule not in rules:
            return f"{self.machine.__name__} has no rule {step.rule!r}. {suggest(step.rule, rules)}"
        wanted = rules[step.rule].arguments
        if wanted.keys() != step.arguments.keys():
            form = "".join(f", {name}=..." for name in wanted)
            return f'its arguments are not the rule\'s. Write call("{step.rule}"{form}).'
        return None


def checked_steps(steps: Any) -> list[Step]:
    listed: list[Any] = list(steps) if isinstance(steps, Iterable) else [None]
    if not all(isinstance(step, Step) for step in listed):
        raise UsageError(
            'An example is one list of steps, as in @example([call("put", key="a"), '
            f'hold("n1: PUT a")]); got {steps!r}.'
        )
    return listed


def _checked_modules(machine: type[Machine]) -> tuple[str, ...]:
    names = machine.trusted
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise UsageError(
            f"{machine.__name__}.trusted is a tuple of module names, as in "
            f'`trusted = (*Simulation.trusted, "mylib")`; not {names!r}.'
        )
    return tuple(names)


def _checked_reference(machine: type[Machine]) -> Callable[[], Any] | str | None:
    """A rule, a check or a bundle of that name is something else."""
    reference: Any = machine.reference
    if inspect.isfunction(reference) and reference.__code__.co_argcount:
        return None
    if isinstance(reference, str) and reference != SERIAL:
        raise UsageError(
            f'reference is a model\'s class, such as dict, or "serial"; not {reference!r}.'
        )
    if reference is None or reference == SERIAL or callable(reference):
        return reference  # type: ignore[no-any-return]
    if isinstance(reference, SearchStrategy):
        return None
    raise UsageError(
        f"reference makes a new model each time: write `reference = {type(reference).__name__}`."
    )


def _checked_faults(machine: type[Machine]) -> frozenset[str]:
    if isinstance(machine.faults, str):
        raise UsageError(f'faults is a tuple: write `faults = ("{machine.faults}",)`.')
    for fault in machine.faults:
        if fault not in FAULTS:
            raise UsageError(
                f"{machine.__name__}.faults has the unknown fault {fault!r}. "
                f"{suggest(str(fault), FAULTS)}"
            )
    return frozenset(machine.faults)
