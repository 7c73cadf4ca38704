"""Round robin, as a kernel does it (Kleinrock, 1964): each task in turn gets the same few accesses.

That keeps tasks in step with each other, which chance seldom does for long.
"""

from collections.abc import Sequence
from random import Random

from holdback.core.trace import Event
from holdback.search.strategies.resources import Resource, Resources


class TimeSlices:
    def __init__(self, random: Random, resources: Resources, resource: Resource) -> None:
        self._slice = random.choice((1, 2, 3))
        self._lane = self._left = 0

    def choose(self, waiting: Sequence[Event]) -> int:
        """``waiting`` is in order of arrival, so the first has waited longest."""
        lanes = [each.lane for each in waiting]
        if not self._left or self._lane not in lanes:
            self._lane, self._left = lanes[0], self._slice
        self._left -= 1
        return lanes.index(self._lane)
