"""The task with the highest priority goes on, and now and then it drops to the lowest.

This is probabilistic concurrency testing (Burckhardt, Kothari, Musuvathi and Nagarakatte, ASPLOS
2010). It reaches the orders in which one task gets far ahead, which a uniform walk seldom takes.
"""

from collections.abc import Sequence
from random import Random

from holdback.core.trace import Event
from holdback.search.strategies.resources import Resource, Resources


class Priorities:
    def __init__(self, random: Random, resources: Resources, resource: Resource) -> None:
        self._random = random
        accesses = sum(n for (_, operation), n in resources.counts.items() if operation in resource)
        self._drop_odds = random.choice((0.5, 1, 2)) / (accesses + 2)
        self._priorities: dict[int, float] = {}
        # Twenty workers mostly do as one does, so at times they are ranked together.
        self._by_name: dict[str, float] = {}
        self._name_weight = random.choice((0, 100))

    def _priority(self, arrival: Event) -> float:
        if arrival.lane not in self._priorities:
            shared = self._by_name.setdefault(arrival.task, self._random.random())
            self._priorities[arrival.lane] = shared * self._name_weight + self._random.random()
        return self._priorities[arrival.lane]

    def choose(self, waiting: Sequence[Event]) -> int:
        ranks = list(map(self._priority, waiting))
        place = ranks.index(max(ranks))
        if self._random.random() < self._drop_odds:
            self._priorities[waiting[place].lane] = min(self._priorities.values()) - 1
        return place
