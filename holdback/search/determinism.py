"""Checks that the same steps give the same trace, and explains it when they do not."""

import itertools

from holdback.core.trace import Event
from holdback.engine.outcome import Outcome
from holdback.errors import Nondeterminism


def _verdict(outcome: Outcome) -> str:
    error = outcome.error
    return "passed" if error is None else f"failed with {type(error).__name__}: {error}"


def _likely_cause(first: list[Event], second: list[Event], index: int) -> str:
    def rest(trace: list[Event]) -> list[str]:
        return sorted(map(str, trace[index:]))

    if first[index:] and rest(first) == rest(second):
        return (
            "The same steps came in another order, so the likely cause is the order of a set "
            "(or of anything sorted by id or hash). Sort it, or use a dict or a list."
        )
    return (
        "The likely cause is module-level state (a cache, a counter, a shared client) that "
        "outlives a run: make it in boot, or reset it in the machine's __init__. Other causes: "
        "the order of a set, and time or randomness from native code or the database server."
    )


def compare(first: Outcome, second: Outcome) -> None:
    __tracebackhide__ = True
    pairs = itertools.zip_longest(first.trace, second.trace)
    for index, (a, b) in enumerate(pairs):
        if a is None or b is None or a.key() != b.key():
            where = f"They first differ at step {index + 1}:\n  first:  {a!r}\n  second: {b!r}"
            where = where.replace("None", "(the run was over)") if None in (a, b) else where
            break
    else:
        if first.signature() == second.signature():
            return
        index, where = len(first.trace), "Their steps were equal, and their ends were not."
    source = next((e.source for e in second.trace[index : index + 1] if e.source), None)
    steps = "".join(f"\n  {step!r}," for step in first.example())
    raise Nondeterminism(
        f"Two runs of the same steps were different. {where}\n"
        + (f"  at {source}: {source.text}\n" if source else "")
        + f"The first {_verdict(first)}\nThe second {_verdict(second)}\n"
        f"{_likely_cause(first.trace, second.trace, index)}\nThe steps were:{steps or ' none'}"
    )
