"""Deterministic simulation testing for Python, as Hypothesis state machines."""

from holdback.core.steps import (
    advance,
    call,
    crash,
    fail,
    heal,
    hold,
    land_late,
    lose_reply,
    outage,
    release,
    reseed,
    restart,
    skew,
)
from holdback.engine.arguments import drawn, draws, ref
from holdback.engine.machine import eventually
from holdback.engine.world import Call, Node, World, has_postgres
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
from holdback.runner.simulation import Simulation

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
    "eventually",
    "exhaust",
    "fail",
    "has_postgres",
    "heal",
    "hold",
    "land_late",
    "lose_reply",
    "outage",
    "ref",
    "release",
    "reseed",
    "restart",
    "search",
    "skew",
]
