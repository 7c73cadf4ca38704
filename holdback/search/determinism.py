"""Checks that the same steps give the same trace, and explains it when they do not."""

import itertools

from holdback.engine.machine import Definition
from holdback.engine.outcome import Outcome
from holdback.errors import Escape, Nondeterminism
from holdback.search import suspects


def _verdict(outcome: Outcome) -> str:
    error = outcome.error
    return "passed" if error is None else f"failed with {type(error).__name__}: {error}"


def _likely_cause(definition: Definition, first: Outcome, second: Outcome, index: int) -> str:
    one, other = (sorted(map(repr, each.comparable()[index:])) for each in (first, second))
    if one and one == other:
        return (
            "The same steps came in another order, so the likely cause is the order of a set "
            "(or of anything sorted by id or hash). Sort it, or use a dict or a list."
        )
    if cause := suspects.likely_cause(definition, first.script(), index):
        return cause
    for a, b in zip(
        first.comparable()[index : index + 1], second.comparable()[index:], strict=False
    ):
        if a.point.store and a.what == b.what and a.result != b.result:
            return f"The likely cause is the {a.point.store} server's own clock or randomness."
    return "Nothing that the program used before that step was seen to differ."


def are_equal(first: Outcome, second: Outcome) -> bool:
    one, other = ([event.key() for event in each.comparable()] for each in (first, second))
    return one == other and first.signature() == second.signature()


def compare(definition: Definition, first: Outcome, second: Outcome) -> None:
    """A failure that both runs have stands, with a note. So does an escape from either."""
    __tracebackhide__ = True
    pairs = itertools.zip_longest(first.comparable(), second.comparable())
    for index, (a, b) in enumerate(pairs):
        if a is None or b is None or a.key() != b.key():
            where = f"They first differ at step {index + 1}:\n  first:  {a!r}\n  second: {b!r}"
            where = where.replace("None", "(the run was over)") if None in (a, b) else where
            break
    else:
        if first.signature() == second.signature():
            return
        index, where = len(first.trace), "Their steps were equal, and their ends were not."
    for each in (first, second):
        if isinstance(each.error, Escape) and first.signature() != second.signature():
            raise each.error
    source = next((e.source for e in second.comparable()[index : index + 1] if e.source), None)
    steps = "".join(f"\n  {step!r}," for step in first.example())
    account = (
        f"Two runs of the same steps were different. {where}\n"
        + (f"  at {source}: {source.text}\n" if source else "")
        + f"The first {_verdict(first)}\nThe second {_verdict(second)}\n"
        f"{_likely_cause(definition, first, second, index)}"
    )
    if second.error is None or first.signature() != second.signature():
        cause = first.error or second.error
        raise Nondeterminism(f"{account}\nThe steps were:{steps or ' none'}") from cause
    second.error.add_note(account)
