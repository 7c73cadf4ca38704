"""Looks for an order of the calls in which a sequential model gives the same results.

The search is Wing and Gong's (1993) with Lowe's memory of states (2017). Keys are checked apart, as
Horn and Kroening do (2015); which calls share a key is learned from the model itself.
"""

import copy
import dataclasses
import reprlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from holdback.engine.history import Operation, Undecided, frozen, may_come_next, violation
from holdback.engine.keys import WHOLE, Watched
from holdback.errors import UsageError

_Raised = type[BaseException] | None


class _Joined(Exception):
    """A call has used a key that was taken to be another group's."""


def check(make_model: Callable[[], Any], history: list[Operation], budget: int) -> None:
    """Raises if there is no such order. ``budget`` is how often the model may be called."""
    checker = _Checker(make_model, budget)
    operations = [checker.meet(each) for each in history if each.like is not None]
    operations = [checker.with_errors_as_results(each) for each in operations]
    passed: set[tuple[Operation, ...]] = set()
    while True:
        groups = checker.groups(operations)
        try:
            for group in groups:
                if group not in passed and (error := checker.search(group)):
                    # In some other order of theirs, other calls may use these keys too.
                    for other in groups:
                        if other is not group:
                            checker.search(other, is_to_the_end=True)
                    raise error
                passed.add(group)
            return
        except _Joined:
            continue


class _Checker:
    def __init__(self, make_model: Callable[[], Any], budget: int) -> None:
        self._watched, self._budget = Watched(make_model), budget
        self._keys: dict[object, set[Hashable]] = {}
        self._errors: set[_Raised] = set()

    def _apply(self, operation: Operation, model: Any) -> tuple[Any, _Raised, set[Hashable]]:
        assert operation.like is not None
        self._budget -= 1
        if self._budget < 0:
            raise Undecided
        result = raised = None
        with self._watched.noting(model) as keys:
            try:
                result = operation.like(model)
            except (NameError, TypeError, AttributeError) as error:
                raise UsageError(
                    f"The `like` of {operation.label} raised {error!r}. It must act on the model "
                    "as the call does on the program, as in like=lambda model: model.get(key)."
                ) from error
            except Exception as error:
                raised = type(error)
        return result, raised, keys

    def meet(self, operation: Operation) -> Operation:
        _, raised, self._keys[operation.began] = self._apply(operation, self._watched.new())
        self._errors.add(raised)
        return operation

    def with_errors_as_results(self, operation: Operation) -> Operation:
        """An error that the model raises too is an answer. After any other, nothing is known."""
        if operation.raised is None or operation.raised not in self._errors:
            return operation
        return dataclasses.replace(operation, returned=operation.over)

    def groups(self, operations: list[Operation]) -> list[tuple[Operation, ...]]:
        leaders: dict[Hashable, Hashable] = {}

        def leader(key: Hashable) -> Hashable:
            while leaders.setdefault(key, key) != key:
                leaders[key] = key = leaders[leaders[key]]
            return key

        for operation in operations:
            for key in self._keys[operation.began]:
                leaders[leader((key,))] = leader(operation.began)
        if (WHOLE,) in leaders:
            return [tuple(operations)]
        groups: dict[Hashable, list[Operation]] = {}
        for operation in operations:
            groups.setdefault(leader(operation.began), []).append(operation)
        return [tuple(group) for group in groups.values()]

    def search(self, group: tuple[Operation, ...], is_to_the_end: bool = False) -> Exception | None:
        keys = set[Hashable]().union(*(self._keys[each.began] for each in group))
        # For the known calls that are left, and a state: the sets of unknown ones not yet used.
        seen: dict[tuple[int, Hashable], list[int]] = {}
        bits = {operation: 1 << place for place, operation in enumerate(group)}
        known = sum(bit for operation, bit in bits.items() if operation.is_known)
        order: list[Operation] = []
        best: tuple[int, list[Operation], dict[Operation, str]] = (len(group) + 1, [], {})

        def steps(model: Any, pending: list[Operation], left: int) -> Iterator[Any]:
            nonlocal best
            stuck: dict[Operation, str] = {}
            if (left & known).bit_count() < best[0]:
                best = ((left & known).bit_count(), order[:], stuck)
            for operation in sorted(may_come_next(pending), key=lambda each: each.returned):
                after = copy.deepcopy(model)
                result, raised, used = self._apply(operation, after)
                if WHOLE not in keys and not used <= keys:
                    self._keys[operation.began] |= used
                    raise _Joined
                if operation.is_known and not _agrees(operation, result, raised):
                    said = (
                        f"raises {raised.__name__}" if raised else f"gives {reprlib.repr(result)}"
                    )
                    stuck[operation] = said
                    continue
                rest = left & ~bits[operation]
                spares = seen.setdefault((rest & known, frozen(after, is_exact=True)), [])
                if not any(rest & ~known & ~each == 0 for each in spares):
                    spares.append(rest & ~known)
                    yield operation, after, [e for e in pending if e is not operation], rest

        start, everything = self._watched.new(), sum(bits.values())
        seen[known, frozen(start, is_exact=True)] = [everything & ~known]
        stack = [steps(start, list(group), everything)]
        while stack and (known or is_to_the_end):
            if (step := next(stack[-1], None)) is None:
                stack.pop()
                del order[-1:]
            elif not (step[-1] & known or is_to_the_end):
                return None
            else:
                order.append(step[0])
                stack.append(steps(*step[1:]))
        return violation(best[1], best[2], "the model") if best[0] and known else None


def _agrees(operation: Operation, result: object, raised: _Raised) -> bool:
    return raised is operation.raised and (raised is not None or frozen(result) == operation.value)
