"""Hypothesis's internals: a machine's rules, its provider interface, and one test case's data."""

import functools
import sys
import unittest
from collections.abc import Callable
from contextvars import ContextVar
from random import Random
from typing import Any

from holdback.private.checks import checking, require, require_fields

with checking("hypothesis"):
    import hypothesis.core
    import hypothesis.stateful
    from hypothesis.control import BuildContext
    from hypothesis.errors import StopTest, UnsatisfiedAssumption
    from hypothesis.internal.conjecture.choice import choice_from_index, choice_permitted
    from hypothesis.internal.conjecture.data import ConjectureData
    from hypothesis.internal.conjecture.providers import HypothesisProvider
    from hypothesis.internal.constants_ast import Constants
    from hypothesis.stateful import Bundle, MultipleResults, RuleBasedStateMachine
    from hypothesis.strategies._internal.core import DataObject, DataStrategy
    from hypothesis.strategies._internal.lazy import unwrap_strategies

__all__ = ["DataObject", "MultipleResults"]

# Raised when assume() or a filter gives up on a run.
REJECTIONS = (UnsatisfiedAssumption, StopTest)
EXAMPLES = "hypothesis_explicit_examples"
_SEED = "_hypothesis_internal_use_seed"
SETTINGS = "_hypothesis_internal_use_settings"
_MARKS = (EXAMPLES, _SEED, SETTINGS, "_hypothesis_internal_settings_applied")


def is_failure(error: BaseException) -> bool:
    """False for what must reach the test runner as it is, such as Ctrl-C and a skip."""
    if isinstance(error, hypothesis.core.skip_exceptions_to_reraise()):
        return False
    return isinstance(error, hypothesis.core.failure_exceptions_to_catch())


def chosen_seed(machine: type) -> Any:
    """The seed from ``@seed`` or ``--hypothesis-seed``, if there is one."""
    own = getattr(machine, _SEED, None)
    return hypothesis.core.global_force_seed if own is None else own


def marks_of(test: object) -> dict[str, Any]:
    """What ``@example``, ``@seed`` and ``@settings`` have left on a function."""
    return {name: value for name, value in vars(test).items() if name in _MARKS}


def take_marks(test: object) -> dict[str, Any]:
    return {name: vars(test).pop(name) for name in marks_of(test)}


def events_of(data: Any) -> list[str]:
    return [f"{name}: {value}" if value != "" else name for name, value in data.events.items()]


class Machine(RuleBasedStateMachine):
    """A state machine whose ``TestCase`` calls ``_run_as_test``."""

    @classmethod
    def _run_as_test(cls, config: hypothesis.settings, factory: Any = None) -> None:
        raise NotImplementedError

    @classmethod
    def _to_test_case(cls) -> Any:
        case: Any = super()._to_test_case()
        if "machine" not in vars(case):

            def runTest(self: unittest.TestCase) -> None:
                __tracebackhide__ = True
                cls._run_as_test(self.settings)  # type: ignore[attr-defined]

            runTest.is_hypothesis_test = True  # type: ignore[attr-defined]
            case.runTest, case.machine = runTest, cls
        return case


class _Ours(BaseException):
    """Leaves Hypothesis's own runner, whose factory has turned out to make one of our machines."""


_is_asked = ContextVar("holdback: in run_state_machine_as_test", default=False)


def take_over_if_asked(machine: type[Machine]) -> None:
    if _is_asked.get():
        raise _Ours(machine)


def _state_machine_test(real: Any, factory: Any, *, settings: Any = None, **more: Any) -> Any:
    """Under ``run_state_machine_as_test``. Other machines run as they would have."""
    own = real(factory, settings=settings, **more)
    if sys._getframe(1).f_code.co_name != "run_state_machine_as_test":
        return own

    def test() -> None:
        __tracebackhide__ = True
        machine = factory
        if not (isinstance(factory, type) and issubclass(factory, Machine)):
            token = _is_asked.set(True)
            try:
                own()
                return
            except _Ours as ours:
                machine = ours.args[0]
            finally:
                _is_asked.reset(token)
        machine._run_as_test(settings or machine.TestCase.settings, factory)

    return test


def rules_of(machine: type[RuleBasedStateMachine]) -> tuple[list[Any], list[Any], list[Any]]:
    """Its rules, its initializers and its invariants."""
    state = machine.setup_state()
    return state.rules, state.initializers, state.invariants


def is_data(strategy: Any) -> bool:
    return isinstance(unwrap_strategies(strategy), DataStrategy)


def plain_bundle(strategy: Any) -> Bundle[Any] | None:
    """The strategy, if it gives a bundle's values as they are."""
    return strategy if isinstance(strategy, Bundle) and strategy.draw_references else None


def bundle_accepts(bundle: Bundle[Any], value: Any) -> bool:
    return all(condition(value) for _, condition, _ in bundle._transformations)


def add_to_bundle(machine: RuleBasedStateMachine, bundle: str, value: Any) -> Any:
    machine._add_results_to_targets((bundle,), [value])
    return machine.bundles[bundle][-1]


def draw_bundles_from(machine: RuleBasedStateMachine, data: Any) -> None:
    data.hypothesis_runner = machine


def bundle_value(machine: RuleBasedStateMachine, reference: Any) -> Any:
    return machine.names_to_values[reference.name]


def simplest(kind: Any, constraints: Any) -> Any:
    return choice_from_index(0, kind, constraints)


def permitted(value: Any, kind: str, constraints: Any) -> bool:
    types = {"boolean": bool, "integer": int, "float": float, "string": str, "bytes": bytes}
    right_type = type(value) is types[kind]
    return right_type and choice_permitted(value, constraints)


class Provider(HypothesisProvider):
    """A Hypothesis backend whose five kinds of draw all go through ``choose``."""

    # Constants from whatever else happens to be imported would make a seed mean two things.
    _local_constants = Constants()

    def choose(self, kind: str, constraints: Any, default: Callable[[], Any]) -> Any:
        raise NotImplementedError

    def _through(self, kind: str, constraints: Any) -> Any:
        draw = getattr(super(), f"draw_{kind}")
        return self.choose(kind, constraints, lambda: draw(**constraints))

    def draw_boolean(self, p: float = 0.5) -> Any:
        return self._through("boolean", {"p": p})

    def draw_integer(self, **constraints: Any) -> Any:  # type: ignore[override]
        return self._through("integer", constraints)

    def draw_float(self, **constraints: Any) -> Any:
        return self._through("float", constraints)

    def draw_string(self, **constraints: Any) -> Any:  # type: ignore[override]
        return self._through("string", constraints)

    def draw_bytes(self, **constraints: Any) -> Any:  # type: ignore[override]
        return self._through("bytes", constraints)

    def use_random(self, random: Random) -> None:
        self._random = random


class _Observations(dict[str, float]):
    """Takes any number for each label, where Hypothesis takes one: a rule runs many times."""

    def __init__(self, note: Callable[[str, float], None]) -> None:
        self._note = note

    def __setitem__(self, label: str, score: float) -> None:
        self._note(label, score)


def on_target(data: Any, note: Callable[[str, float], None]) -> None:
    data.target_observations = _Observations(note)


def test_case(provider: type[Provider], is_final: bool) -> tuple[Any, Any]:
    """The data that strategies draw from, and the context that ``assume`` and ``note`` need."""
    data = ConjectureData(random=Random(0), provider=provider)
    data.max_length = 1 << 30
    return data, BuildContext(data, is_final=is_final, wrapped_test=test_case)


with checking("hypothesis"):
    require(hypothesis.core, "skip_exceptions_to_reraise", "failure_exceptions_to_catch")
    require(hypothesis.core, "global_force_seed")
    require(RuleBasedStateMachine, "_to_test_case", "setup_state", "_add_results_to_targets")
    require_fields(RuleBasedStateMachine, "bundles", "names_to_values")
    require_fields(Bundle, "draw_references", "_transformations")
    require_fields(HypothesisProvider, "_local_constants", "_random")
    require_fields(ConjectureData, "max_length", "hypothesis_runner", "target_observations")
    require_fields(ConjectureData, "events")
    # If either moved, examples or seeds would be ignored in silence.
    _marked = hypothesis.seed(0)(hypothesis.example(0)(lambda: None))
    require(hypothesis.settings()(_marked), *_MARKS)
    hypothesis.stateful.get_state_machine_test = functools.partial(
        _state_machine_test, hypothesis.stateful.get_state_machine_test
    )
