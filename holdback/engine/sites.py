"""What a search learns from its runs: the kinds of point there are, and which of them race."""

from dataclasses import dataclass

from holdback.core.trace import Event
from holdback.engine import naming
from holdback.engine.outcome import Outcome

_MOST_NAMES = 20_000
_MOST_SITES = 2_000


@dataclass(eq=False)
class Site:
    """The points that one task's code reaches with one operation, whatever the values."""

    task: str
    operation: str
    is_request: bool
    writes: bool
    arrivals: int = 0
    # Another task has used the same key, table or lock, and one of the two wrote.
    contested: bool = False
    # Holds here with a call made meanwhile, and those in which that call only queued up behind.
    holds: int = 0
    blocking_holds: int = 0

    def weight(self, departure: str) -> float:
        """How likely that departure is to matter here, compared with the other sites."""
        weight = (1.0 if self.contested else 0.3) * (1 + self.is_request * (1 + self.writes))
        if departure == "hold":
            return weight * max(0.1, 1 - 1.5 * self.blocking_holds / (self.holds + 1))
        return weight if self.is_request or departure in ("crash", "stall") else 0


class Sites:
    def __init__(self) -> None:
        self.all: dict[tuple[str, str], Site] = {}
        self.runs = 0
        # Whether the program draws random values, so that other seeds are worth trying.
        self.randomness = False
        self.has_requests = False
        self._by_point: dict[tuple[str, str], Site] = {}
        self._shares: dict[str, dict[Site, float]] = {}

    def of(self, point: Event, words: set[str]) -> Site:
        site = self._by_point.get((point.task, point.what))
        if site is None:
            name = (point.task, naming.shape(point.what, words))
            if name not in self.all and len(self.all) >= _MOST_SITES:
                name = (point.task, point.what.partition(" ")[0])
            site = self.all.setdefault(name, Site(*name, bool(point.faults), point.writes))
            self.has_requests |= site.is_request
            if len(self._by_point) >= _MOST_NAMES:
                self._by_point.clear()
            self._by_point[point.task, point.what] = site
        return site

    def learn(self, outcome: Outcome) -> None:
        self.runs += 1
        # The picture changes fast at first, and hardly at all later.
        if self.runs < 10 or self.runs % 5 == 0:
            self._shares.clear()
            for index in outcome.contested():
                self.of(outcome.arrivals[index], outcome.words).contested = True

    def chance(self, site: Site, departure: str) -> float:
        """The odds for each arrival here, such that all sites give one departure in a run."""
        if departure not in self._shares:
            self._shares[departure] = self._share_out(departure)
        share = self._shares[departure].get(site, 0.02 * bool(site.weight(departure)))
        return share / max(0.5, site.arrivals / (self.runs + 1))

    def _share_out(self, departure: str) -> dict[Site, float]:
        weights = {site: site.weight(departure) for site in self.all.values()}
        if departure == "hold":
            # A task with few points gets nearly as much attention as one with many.
            counts: dict[str, int] = {}
            for site in weights:
                counts[site.task] = counts.get(site.task, 0) + 1
            weights = {site: weight / counts[site.task] for site, weight in weights.items()}
        total = sum(weights.values()) or 1
        return {site: weight / total for site, weight in weights.items()}
