"""``Simulation``, the class that users write."""

from collections.abc import Iterable

from hypothesis import settings

import holdback.stores  # noqa: F401  (registers their patches)
from holdback.core.steps import Step
from holdback.engine.machine import Definition, Machine
from holdback.engine.outcome import Outcome
from holdback.runner import api
from holdback.runner.as_test import MachineTest


class Simulation(Machine):
    """A ``RuleBasedStateMachine`` that also decides when each step of its nodes takes effect."""

    @classmethod
    def replay(cls, steps: Iterable[Step]) -> Outcome:
        """Runs the steps with every check, and raises what they raise."""
        __tracebackhide__ = True
        return api.replay(cls, steps)

    @classmethod
    def promises(cls) -> list[str]:
        """The names of the machine's invariants and eventual checks."""
        definition = Definition(cls)
        checks = [each.function for each in definition.invariants]
        return [check.__name__ for check in checks + [check for check, _ in definition.eventual]]

    @classmethod
    def _run_as_test(cls, config: settings) -> None:
        __tracebackhide__ = True
        MachineTest(cls, config).run()
