"""What tasks compete for, as seen in earlier runs. A resource is the operations that use it."""

from random import Random

from holdback.core.trace import Event, contested
from holdback.engine import naming
from holdback.engine.outcome import Outcome

Resource = frozenset[str]
_MOST_RESOURCES = 200


def is_a_gate(arrival: Event) -> bool:
    """Whether holding it is more than another way to hold the task at its next operation."""
    point = arrival.point
    return point.phase == "request" and bool(point.regions) and not point.verb.endswith("release")


def operation_of(arrival: Event, words: set[str]) -> str:
    return arrival.what if arrival.point.kind == "memory" else naming.shape(arrival.what, words)


class Resources:
    def __init__(self) -> None:
        # Each with whether it is only a library's own business.
        self.all: dict[Resource, bool] = {}
        # By task name and operation: the fewest that a task has done, since polling adds more.
        self.counts: dict[tuple[str, str], int] = {}
        self.has_randomness = False
        self._kinds: set[str] = set()
        self._runs = 0

    def learn(self, outcome: Outcome) -> None:
        self._runs += 1
        self.has_randomness |= outcome.used_randomness
        if self._runs > 16 and self._runs % 8 > 1:  # the picture hardly changes later
            return
        gates = [each for each in outcome.arrivals if is_a_gate(each)]
        self._kinds.update(each.point.kind for each in gates)
        users: dict[object, dict[str, bool]] = {}
        counts: dict[tuple[int, str, str], int] = {}
        # Memory is known to be shared, though one worker of a pool may have done all in this run.
        shared = {n for n, each in enumerate(gates) if each.point.kind == "memory"}
        for arrival in map(gates.__getitem__, sorted(shared.union(contested(gates)))):
            operation, point = operation_of(arrival, outcome.words), arrival.point
            key = (arrival.lane, arrival.task, operation)
            counts[key] = counts.get(key, 0) + 1
            for space, first, _ in point.regions:
                kin = (space, first.partition("/")[0] if "/" in first else "")
                users.setdefault(kin, {})[operation] = point.is_routine and point.kind != "sync"
        for (_, task, operation), count in counts.items():
            self.counts[task, operation] = min(count, self.counts.get((task, operation), count))
        for operations in users.values():
            resource = frozenset(operations)
            if len(self.all) < _MOST_RESOURCES and not any(resource <= each for each in self.all):
                self.all = {each: own for each, own in self.all.items() if not each < resource}
                self.all[resource] = all(operations.values())

    @property
    def is_all_in_memory(self) -> bool:
        """Whether tasks meet only in a process, where no request or file can fail."""
        return bool(self.all) and self._kinds <= {"memory", "lock", "sync"}

    def choose(self, random: Random) -> Resource:
        """Mostly one of them. Otherwise one of its operations, two of them, or all."""
        libraries = sum(self.all.values())
        weights = [min(1, 1 / libraries) if is_own else 1 for is_own in self.all.values()]
        one, other = random.choices(list(self.all), weights, k=2)
        everything = frozenset().union(*self.all)
        single = frozenset([random.choice(sorted(one))])
        return random.choice((one, one, one, single, one | other, everything, everything))
