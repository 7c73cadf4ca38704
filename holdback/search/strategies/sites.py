"""What a search learns from its runs: the kinds of point there are, and which of them race."""

from collections import Counter, deque
from dataclasses import dataclass

from holdback.core.clock import SECOND
from holdback.core.points import Kind
from holdback.core.trace import Event, contested
from holdback.engine import naming
from holdback.engine.outcome import Outcome

_MOST_NAMES = 20_000
_MOST_SITES = 2_000


@dataclass(eq=False)
class Site:
    """The points that one task's code reaches with one operation, whatever the values."""

    task: str
    operation: str
    kind: Kind
    faults: tuple[str, ...]
    writes: bool
    arrivals: int = 0
    # Another task has used the same key, table or lock, and one of the two wrote.
    contested: bool = False
    # It writes, and what it wrote has been written by another task too.
    overwritten: bool = False
    # Holds here with a call made meanwhile, and those in which that call only queued up behind.
    holds: int = 0
    blocking_holds: int = 0

    @property
    def is_request(self) -> bool:
        return bool(self.faults)

    def weight(self, departure: str) -> float:
        """How likely that departure is to matter here, compared with the other sites."""
        is_delay = departure in ("hold", "stall")
        weight = (1 if self.contested or not is_delay else 0.3) * (1 + self.is_request)
        weight *= 1.5 if self.is_request and self.writes else 1
        if departure == "hold":
            # Just before a contested lock, a task has decided and not yet acted.
            weight *= 6 if self.contested and self.kind == "lock" else 1
            return weight * max(0.1, 1 - 1.5 * self.blocking_holds / (self.holds + 1))
        if departure == "late_effect":
            weight *= 1 if self.overwritten else 0.2 if self.writes else 0.02
        elif self.is_request and self.writes and not is_delay:
            weight *= 2
        return weight if departure in self.faults or departure in ("crash", "stall") else 0


class Sites:
    def __init__(self) -> None:
        self.all: dict[tuple[str, str], Site] = {}
        self.runs = self.aimed_runs = 0
        # Whether the program draws random values, so that other seeds are worth trying.
        self.randomness = False
        # Whether it, or a store, has read the clock.
        self.is_timed = False
        # Those that some point has offered, and the pairs of nodes that have talked.
        self.faults: set[str] = set()
        self.links: dict[tuple[str, str], None] = {}
        # How long after a run's last action some work began that it had not shown before.
        self.delays: dict[str, deque[float]] = {}
        self._by_point: dict[tuple[str, str], Site] = {}
        self._shares: dict[str, dict[Site, float]] = {}

    def of(self, arrival: Event, words: set[str]) -> Site:
        site = self._by_point.get((arrival.task, arrival.what))
        if site is None:
            point, name = arrival.point, (arrival.task, naming.shape(arrival.what, words))
            if name not in self.all and len(self.all) >= _MOST_SITES:
                name = (arrival.task, f"{point.verb} {point.phase}")
            site = self.all.setdefault(
                name, Site(*name, point.kind, point.faults, bool(point.writes))
            )
            self.faults.update(site.faults)
            if len(self._by_point) >= _MOST_NAMES:
                self._by_point.clear()
            self._by_point[arrival.task, arrival.what] = site
        return site

    def learn(self, outcome: Outcome) -> None:
        self.runs += 1
        self.randomness |= outcome.used_randomness
        self.is_timed |= outcome.read_clock
        # The picture changes fast at first, and hardly at all later.
        if self.runs < 10 or self.runs % (5 if self.runs < 100 else 20) == 0:
            self._shares.clear()
            self._learn_conflicts(outcome)
            self._learn_delays(outcome)

    def _learn_conflicts(self, outcome: Outcome) -> None:
        arrivals = [each for each in outcome.arrivals if each.point.kind != "memory"]
        nodes = {identity.node for identity in outcome.identities.values()}
        for each in arrivals:
            if each.point.store in nodes and (each.point.store, each.node) not in self.links:
                self.links[each.node, each.point.store] = None
        for index in contested(arrivals):
            self.of(arrivals[index], outcome.words).contested = True
        for index in contested(arrivals, only_writes=True):
            self.of(arrivals[index], outcome.words).overwritten = True

    def _learn_delays(self, outcome: Outcome) -> None:
        acted, later = outcome.arrivals[: outcome.end], outcome.arrivals[outcome.end :]
        began = max((point.time for point in acted), default=0)
        tasks = {point.task for point in acted} | {p.task for p in later if p.point.kind == "call"}
        for point in later:
            if point.task not in tasks and point.time > began:
                tasks.add(point.task)
                self.delays.setdefault(point.task, deque(maxlen=20)).append(
                    (point.time - began) / SECOND
                )

    def chance(self, site: Site, departure: str) -> float:
        """The odds for each arrival here, such that all sites give one departure in a run."""
        if departure not in self._shares:
            self._shares[departure] = self._share_out(departure)
        share = self._shares[departure].get(site, 0.02 * bool(site.weight(departure)))
        return share / max(0.1, self.usual_arrivals(site))

    def usual_arrivals(self, site: Site) -> float:
        return site.arrivals / self.aimed_runs

    def _share_out(self, departure: str) -> dict[Site, float]:
        weights = {site: site.weight(departure) for site in self.all.values()}
        # A task with few points gets nearly as much attention as one with many. Clients' calls
        # mostly run the same code, so they share theirs.
        counts = Counter(site.task for site, weight in weights.items() if weight)
        callers = {site.task for site in weights if site.kind == "call"}
        for site in weights:
            weights[site] /= max(1, counts[site.task])
            weights[site] /= len(callers) ** 0.5 if site.task in callers else 1
        total = sum(weights.values()) or 1
        return {site: weight / total for site, weight in weights.items()}
