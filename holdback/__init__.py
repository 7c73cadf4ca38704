"""Deterministic simulation testing for Python, as Hypothesis state machines."""

import importlib
import sys
import types
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from holdback.core.steps import (
        advance,
        call,
        crash,
        duplicate,
        fail,
        heal,
        hold,
        land_late,
        lose_reply,
        outage,
        partition,
        prefer,
        read_stale,
        release,
        reseed,
        restart,
        skew,
    )
    from holdback.engine.arguments import drawn, draws, ref
    from holdback.engine.ledger import Call
    from holdback.engine.machine import eventually
    from holdback.engine.node import Node
    from holdback.errors import (
        Deadlock,
        Escape,
        HoldbackError,
        LimitExceeded,
        NeverFinishes,
        Nondeterminism,
        Spinning,
        StaleExample,
        Stuck,
        UsageError,
    )
    from holdback.runner.api import ExhaustResult, SearchResult, exhaust, search
    from holdback.runner.failure import Failure
    from holdback.runner.plain import simulated
    from holdback.runner.simulation import Simulation
    from holdback.runner.world import World, has_postgres

__all__ = [
    "Call",
    "Deadlock",
    "Escape",
    "ExhaustResult",
    "Failure",
    "HoldbackError",
    "LimitExceeded",
    "NeverFinishes",
    "Node",
    "Nondeterminism",
    "SearchResult",
    "Simulation",
    "Spinning",
    "StaleExample",
    "Stuck",
    "UsageError",
    "World",
    "advance",
    "call",
    "crash",
    "drawn",
    "draws",
    "duplicate",
    "eventually",
    "exhaust",
    "fail",
    "has_postgres",
    "heal",
    "hold",
    "land_late",
    "lose_reply",
    "outage",
    "partition",
    "prefer",
    "read_stale",
    "ref",
    "release",
    "reseed",
    "restart",
    "search",
    "simulated",
    "skew",
]

# pytest imports this package in every run, for the plugin, so the names load on first use.
# Lowest layer first: where two modules have a name, the later one is meant.
_EXPORTING = (
    "errors",
    "core.steps",
    "engine.arguments",
    "engine.machine",
    "engine.node",
    "runner.api",
    "runner.failure",
    "runner.simulation",
    "runner.world",
    "runner.plain",
)


class _Package(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        # All at once: some of them register patches, which every simulation needs.
        modules = [importlib.import_module(f"{__name__}.{each}") for each in _EXPORTING]
        value = next(vars(module)[name] for module in modules[::-1] if name in vars(module))
        setattr(self, name, value)
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the subpackage `search` would bind it here, in place of the function.
        if not (name in __all__ and isinstance(value, types.ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *__all__})


sys.modules[__name__].__class__ = _Package
