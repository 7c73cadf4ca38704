"""Tells the machine's own records and fakes, which are not explored, from the program's memory."""

from collections.abc import Container

from holdback.process.accesses.recorder import Used, Uses
from holdback.process.memory.census import modules_behind
from holdback.process.memory.views import Views


class Bookkeeping:
    def __init__(self, views: Views) -> None:
        """Make this before any node runs."""
        self._views = views
        self._set_up = self._reached(self._roots())
        self._owned: set[int] | None = None

    def _roots(self) -> list[object]:
        return [*self._views.owned(), type(self._views.machine)]

    def _reached(self, roots: list[object], but: Container[int] = ()) -> dict[int, object]:
        seen: dict[int, object] = {}
        modules_behind(roots, seen, _Either(self._views.heap.census.seen, but))
        return seen

    def owns(self, used: Used, apps: list[object]) -> bool:
        """What the machine leads to, unless a node made it and its application has it too."""
        if self._owned is None:
            direct = self._reached(self._roots(), set(map(id, apps))).keys()
            made = self._reached(apps, direct & self._set_up.keys())
            self._owned = direct - made.keys()
        return id(used.get()) in self._owned

    def is_between_nodes(self, used: Used, variable: str, uses: Uses) -> bool:
        """Processes share no memory, so what several nodes do share is the test's."""
        key, oracles = id(used.get()), self._views.oracles
        is_shared = key in self._set_up or key in oracles.whole
        is_shared |= variable in oracles.keys.get(key, ())
        return is_shared and len({s.task.process.node for each in uses.values() for s in each}) > 1


class _Either:
    def __init__(self, *parts: Container[int]) -> None:
        self._one, self._other = parts

    def __contains__(self, key: object) -> bool:
        return key in self._one or key in self._other
