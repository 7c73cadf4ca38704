"""``@simulated``: a plain test, as a machine whose one rule starts the body."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, overload

from hypothesis import settings
from hypothesis.stateful import precondition, rule

from holdback.core.scheduler import running_task
from holdback.core.steps import Step, Trap, call, prefer, reseed
from holdback.engine.machine import Definition, Example, suggest
from holdback.engine.node import complete
from holdback.errors import UsageError
from holdback.private import hypothesis
from holdback.runner import options
from holdback.runner.as_test import MachineTest
from holdback.runner.fixtures import Fixtures
from holdback.runner.simulation import Simulation
from holdback.search.stored import current_test

P = ParamSpec("P")
_ATTRIBUTES = "faults reference trusted max_steps max_tasks max_call_seconds stuck_after".split()


@overload
def simulated(test: Callable[P, object], /) -> Callable[P, None]: ...
@overload
def simulated(
    *, faults: Sequence[str] = (), **attributes: Any
) -> Callable[[Callable[P, object]], Callable[P, None]]: ...
def simulated(test: Any = None, /, *, faults: Sequence[str] = (), **attributes: Any) -> Any:
    """Searches the orders of a pytest function. The keywords are a machine's class attributes."""
    for name in attributes.keys() - _ATTRIBUTES:
        raise UsageError(f"@simulated has no option {name!r}. {suggest(name, _ATTRIBUTES)}")
    if attributes.get("reference") == "serial":
        raise UsageError('reference="serial" runs rules again, so it needs a machine class.')
    if test is None:
        return functools.partial(simulated, faults=faults, **attributes)
    if not inspect.isfunction(test):
        raise UsageError(
            f'@simulated goes on a test function, as it is or as @simulated(faults=("error",)); '
            f"not on {test!r}."
        )
    if getattr(test, "is_hypothesis_test", False):
        raise UsageError("@simulated does not go with @given. Use parametrize, or a machine.")

    @functools.wraps(test)
    def searched(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        marks = vars(searched)[options.SIMULATED] | hypothesis.marks_of(searched)
        definition = _Plain(test, args, kwargs, {"faults": faults, **attributes}, marks)
        MachineTest(definition, marks.get(hypothesis.SETTINGS) or settings()).run()

    vars(searched)[options.SIMULATED] = {}
    return searched


class _Plain(Definition):
    is_plain = True

    def __init__(
        self,
        test: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        attributes: dict[str, Any],
        marks: dict[str, Any],
    ) -> None:
        deferred = options.current.fixtures
        if "world" in inspect.signature(test).parameters and "world" not in kwargs:
            kwargs = kwargs | {"world": options.WORLD}

        def run_test(machine: Simulation) -> None:
            task = running_task()
            with contextlib.ExitStack() as teardown:
                fixtures = Fixtures(machine.world, lambda value: complete(task, value), teardown)
                fixtures.set_up(deferred)
                given = {name: fixtures.value_of(each) for name, each in kwargs.items()}
                complete(task, test(*args, **given))

        class Machine(Simulation):
            def __init__(self) -> None:
                super().__init__()
                self.node, self.has_begun = self.world.own_node(), False

            @precondition(lambda self: not self.has_begun)
            @rule()
            def body(self) -> None:
                self.has_begun = True
                self.node.call(lambda _: run_test(self))

        names = {name: getattr(test, name) for name in ("__name__", "__qualname__", "__module__")}
        for name, value in (names | attributes | marks).items():
            setattr(Machine, name, value)
        super().__init__(Machine)
        given = [value for each in deferred for value in (each.function, *each.arguments.values())]
        self.given = [test, *args, *kwargs.values(), *given]
        self.methods = [test]
        self.variant = current_test().partition("[")[2].rpartition("]")[0]

    def examples(self) -> list[Example]:
        return [Example(_with_the_call(each.steps), each.raises) for each in super().examples()]


def _with_the_call(steps: list[Step]) -> list[Step]:
    if any(isinstance(step, call) for step in steps):
        return steps
    later = (i for i, step in enumerate(steps) if not isinstance(step, Trap | prefer | reseed))
    place = next(later, len(steps))
    return [*steps[:place], call("body"), *steps[place:]]
