"""Every order of the accesses to one resource is equally likely.

This is the selectively uniform random walk (Zhao, Wolff, Mathur and Roychoudhury, ASPLOS 2025): a
task goes on with odds in proportion to the accesses that it has left, as counted in earlier runs.
"""

from collections import Counter
from collections.abc import Sequence
from random import Random

from holdback.core.trace import Event
from holdback.search.strategies.resources import Resource, Resources


class UniformWalk:
    def __init__(self, random: Random, resources: Resources, resource: Resource) -> None:
        self._random = random
        self._expected: Counter[str] = Counter()
        for (task, operation), count in resources.counts.items():
            self._expected[task] += count * (operation in resource)
        self._made: Counter[int] = Counter()

    def choose(self, waiting: Sequence[Event]) -> int:
        left = [max(1, self._expected[each.task] - self._made[each.lane]) for each in waiting]
        (place,) = self._random.choices(range(len(waiting)), left)
        self._made[waiting[place].lane] += 1
        return place
