"""The life cycle of whatever keeps state for one run."""

from collections.abc import Callable
from typing import Any

from holdback.core.view import Scheduler

# For the step-through page: the column names, then the rows.
Table = tuple[list[str], list[list[object]]]


class Store:
    """These are called in this order. A store need have only those that it has a use for."""

    def attach(self, scheduler: Scheduler) -> None:
        """By ``world.use``. A store that ``scheduler.state`` makes gets it as its argument."""

    def snapshot(self) -> dict[str, Table]:
        """After each step of a run that will be shown."""
        return {}

    def finish(self) -> None:
        """As the last check of a run that has passed so far. Raising fails the run."""

    def drop_references(self) -> None:
        """Once every process is dead, so that the program's finalisers run while they still are."""

    def close(self) -> None:
        """Always, and in the reverse of the order in which the stores were attached."""


def hook(store: object, method: Callable[..., Any]) -> Callable[..., Any]:
    """The store's own form of one of ``Store``'s methods, or else that one."""
    own: Callable[..., Any] = getattr(store, method.__name__, None) or method.__get__(store)
    return own
