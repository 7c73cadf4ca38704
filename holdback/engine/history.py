"""What clients asked and were told, for a machine's ``reference`` to explain."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from holdback.core import frames

PROMISE, SERIAL = "reference", "serial"
_MOST_LINES = 24
_PLAIN = {int, float, str, bytes, bool, type(None)}


@dataclass(eq=False)
class Operation:
    label: str
    like: Callable[[Any], object] | None
    # The place of the action that made it; None if a check did.
    action: int | None
    # These three are ticks of one counter. It was over for its client, returned or not, at `over`.
    began: int
    returned: float = math.inf
    over: float = math.inf
    # The result as it was when it was returned, and in words.
    value: Hashable = None
    text: str = ""
    # That of its task, once it has begun to run.
    lane: int | None = None
    # What it raised, if that is listed in `raises` and was no fault's work.
    raised: type[BaseException] | None = None

    @property
    def is_known(self) -> bool:
        return self.returned != math.inf

    def __str__(self) -> str:
        return f"{self.label} -> {self.text}" if self.is_known else f"{self.label}, outcome unknown"


def frozen(value: Any, within: tuple[int, ...] = (), is_exact: bool = False) -> Any:
    """Equal for equal values, now and in another run. If exact, the order of a dict counts too."""
    kind: Any = type(value)
    if kind in _PLAIN:
        return (kind, value) if is_exact else value if value == value else "(nan)"
    if id(value) in within:
        return ("(circle)", within.index(id(value)))
    within += (id(value),)

    def each(values: Any) -> tuple[Hashable, ...]:
        return tuple([frozen(item, within, is_exact) for item in values])

    if isinstance(value, dict):
        items = tuple(zip(each(value), each(value.values()), strict=True))
        own = each(frames.attributes(value).items()) if is_exact and kind is not dict else ()
        return (dict, items, own) if is_exact else (dict, frozenset(items))
    if isinstance(value, set | frozenset):
        return (set, frozenset(each(value)))
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return (tuple if isinstance(value, tuple) else list, each(value))
    attributes = {} if callable(value) else frames.attributes(value)
    if attributes and (is_exact or kind.__eq__ is object.__eq__ or kind.__hash__ is None):
        return (kind, frozen(attributes, within, is_exact))
    return value if kind.__hash__ is not None else (kind, repr(value))


def may_come_next(pending: Sequence[Operation]) -> Iterator[Operation]:
    """Of operations in the order in which they began: those that no other was over before."""
    limit = math.inf
    for operation in pending:
        if operation.began > limit:
            return
        limit = min(limit, operation.returned)
        yield operation


def violation(order: Sequence[Operation], stuck: dict[Operation, str], who: str) -> AssertionError:
    works = [f"  {each}" for each in order] or ["  (no call at all)"]
    if len(works) > _MOST_LINES:
        works[:-_MOST_LINES] = [f"  ({len(works) - _MOST_LINES} earlier calls)"]
    lines = ["No order of the calls explains their results.", "The longest order that works:"]
    lines += [*works, "What cannot come next:"]
    lines += [f"  {each}, where {who} {instead}" for each, instead in list(stuck.items())[:5]]
    return AssertionError("\n".join(lines))


class Undecided(Exception):
    """The check has spent its budget."""
