"""What a search learns from its runs: the kinds of point there are, and which of them race."""

from dataclasses import dataclass
from random import Random

from holdback.core.trace import Event
from holdback.engine import naming
from holdback.engine.outcome import Outcome

_MOST_NAMES = 20_000
_MOST_SITES = 2_000


@dataclass(eq=False)
class Site:
    """The points that one task's code reaches with one operation, whatever the values."""

    name: tuple[str, str]
    store: str
    faults: tuple[str, ...]
    writes: bool = False
    # Another task has used the same key, table or lock, and one of the two wrote.
    contested: bool = False
    tries: int = 0

    @property
    def promise(self) -> float:
        """How likely a departure here is to matter, compared with the other sites."""
        remote = bool(self.faults)
        weight = 1.0 if self.contested else 0.2
        weight *= (4 if self.writes else 2) if remote else 1
        return weight


class Sites:
    def __init__(self) -> None:
        self.all: dict[tuple[str, str], Site] = {}
        # Whether the program draws random values, so that other seeds are worth trying.
        self.randomness = False
        self._by_point: dict[tuple[str, str], Site] = {}

    def of(self, point: Event, words: set[str]) -> Site:
        site = self._by_point.get((point.task, point.what))
        if site is None:
            name = (point.task, naming.shape(point.what, words))
            if name not in self.all and len(self.all) >= _MOST_SITES:
                name = (point.task, point.what.partition(" ")[0])
            site = self.all.setdefault(name, Site(name, point.store, point.faults, point.writes))
            if len(self._by_point) >= _MOST_NAMES:
                self._by_point.clear()
            self._by_point[point.task, point.what] = site
        return site

    def has_requests(self) -> bool:
        return any(site.faults for site in self.all.values())

    def learn(self, outcome: Outcome) -> None:
        for index in outcome.contested():
            self.of(outcome.arrivals[index], outcome.words).contested = True

    def pick(self, random: Random, requests_only: bool = False) -> Site | None:
        sites = [site for site in self.all.values() if site.faults or not requests_only]
        if not sites:
            return None
        # A task with few points gets as much attention as one with many.
        totals: dict[str, float] = {}
        for site in sites:
            totals[site.name[0]] = totals.get(site.name[0], 0) + site.promise
        return random.choices(
            sites, [site.promise / totals[site.name[0]] ** 0.5 for site in sites]
        )[0]
