"""Which of the ready tasks runs next: the first, unless a step or a strategy says otherwise."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from holdback.core.steps import prefer


class Identity(NamedTuple):
    """Unique in a run, and the same whatever tasks of other names there are."""

    node: str
    life: int
    name: str
    # It is the nth of that name to start in that life.
    nth: int


class Picks:
    def __init__(self) -> None:
        # In a search: given two or more ready tasks in order, says which one goes first.
        self.next_task: Callable[[Sequence[Identity]], int] | None = None
        # In a replay: the steps that have not applied yet.
        self.pending: list[prefer] = []
        # Since the last `take`: each task that was picked, and its place in the queue.
        self._made: list[tuple[Identity, int]] = []

    def pick(self, ready: Sequence[Identity]) -> int:
        if self.next_task is not None:
            place = self.next_task(ready)
            self._made.append((ready[place], place))
            return place
        for step in self.pending:
            for place, task in enumerate(ready):
                if (step.task, step.nth) == (f"{task.node}/{task.name}", task.nth):
                    self.pending.remove(step)
                    self._made.append((task, place))
                    return place
        return 0

    def take(self) -> list[prefer]:
        """The steps that repeat the picks made since the last call."""
        made, self._made = self._made, []
        while made and made[-1][1] == 0:
            made.pop()
        return [prefer(f"{task.node}/{task.name}", nth=task.nth) for task, _ in made]
