"""Names for points: ``node: what`` or ``node/task: what``, with ``*`` for any text."""

import functools
import re

from holdback.core.points import REPLY
from holdback.core.trace import Event
from holdback.errors import UsageError


class _Glob:
    __slots__ = ("_first", "_last", "_middle")

    def __init__(self, text: str) -> None:
        self._first, *rest = text.split("*")
        self._last = rest.pop() if rest else None
        self._middle = rest

    def matches(self, text: str) -> bool:
        # Linear, where a regular expression would backtrack on patterns with many stars.
        if self._last is None:
            return text == self._first
        if not text.startswith(self._first):
            return False
        position = len(self._first)
        for part in self._middle:
            position = text.find(part, position)
            if position < 0:
                return False
            position += len(part)
        return text.endswith(self._last, position)


class Pattern:
    def __init__(self, text: str) -> None:
        who, separator, what = text.partition(": ")
        if not (who and separator and what):
            raise UsageError(
                f"{text!r} does not name a step. Give the node, a colon and the operation, "
                'as in "n1: PUT jobs/*" or "n1/worker: PUT jobs/*".'
            )
        node, _, task = who.partition("/")
        self.at_its_reply = f"{who}: {REPLY}{what}"
        self.on_any_node = f"*/{task or '*'}: {what}"
        self._node, self._task, self._what = _Glob(node), _Glob(task or "*"), _Glob(what)
        self.what, self.is_exact, self.matches_operation = what, "*" not in what, self._what.matches
        # Which accesses are points depends on what a search has learned, so `*` alone means none.
        self.names_memory = bool(re.fullmatch(r"(?:read|write) .+ in \S+", what))

    def matches(self, event: Event) -> bool:
        return (
            self._what.matches(event.what)
            and (self.names_memory or event.point.kind != "memory")
            and self._node.matches(event.node)
            and self._task.matches(event.task)
        )


@functools.lru_cache(maxsize=4096)
def pattern(text: str) -> Pattern:
    return Pattern(text)


def exact_name(event: Event) -> str:
    return f"{event.node}/{event.task}: {event.what}"
