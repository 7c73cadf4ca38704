"""What clients asked and were told, and what follows from that alone.

An operation that failed or was cut off may or may not have happened, so it rules nothing out.
"""

import itertools
from dataclasses import dataclass, field
from typing import Any

from holdback import Call

# Orders the beginnings of operations and the runs of handlers.
_ticks = itertools.count()


@dataclass(eq=False)
class AlarmOperation:
    node: str
    call: Call[Any]
    # The time that it sets; None for a delete. A read takes the time that it was told.
    sets: float | None
    is_read: bool
    # Operations that were over before it began, and that it overrides if it succeeds.
    after: list["AlarmOperation"]
    began: int = field(default_factory=_ticks.__next__)

    @property
    def at(self) -> float | None:
        return self.call.result if self.is_read else self.sets


class AlarmHistory:
    """One cell's alarm."""

    def __init__(self) -> None:
        self.operations: list[AlarmOperation] = []
        self._completed_runs: dict[float, int] = {}
        self._unanswered: list[AlarmOperation] = []
        self._possible: list[AlarmOperation] = []
        self._ever_answered = False

    def began(self, node: str, call: Call[Any], sets: float | None, is_read: bool = False) -> None:
        over = [each for each in self.operations if each.call.done]
        operation = AlarmOperation(node, call, sets, is_read, over)
        self.operations.append(operation)
        self._unanswered.append(operation)
        if not is_read:
            self._possible.append(operation)

    def ran(self, at: float) -> None:
        self._completed_runs[at] = next(_ticks)

    def possible(self) -> list[AlarmOperation]:
        """The operations that may be the one in force."""
        for operation in [each for each in self._unanswered if each.call.done]:
            self._unanswered.remove(operation)
            if operation.call.returned:
                self._ever_answered = True
                self._possible = [each for each in self._possible if each not in operation.after]
                self._possible += [operation] * operation.is_read
        return self._possible

    def owed(self) -> float | None:
        """If some alarm is certain to be waiting, the latest time that it can be set for."""
        times = []
        for operation in self.possible():
            at = operation.at
            if at is None or self._completed_runs.get(at, -1) > operation.began:
                return None
            times.append(at)
        return max(times) if self._ever_answered and times else None

    def surely_unset(self) -> bool:
        return all(operation.at is None for operation in self.possible())

    def may_start(self, node: str, at: float) -> bool:
        """Whether an alarm for that time stands, for all that this node has acknowledged."""
        changes = [each for each in self.operations if not each.is_read]
        overridden = {
            old for new in changes if new.call.returned and new.node == node for old in new.after
        }
        return any(each.sets == at and each not in overridden for each in changes)
