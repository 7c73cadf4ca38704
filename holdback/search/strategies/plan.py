"""One run's plan: a length, a mix of rules and of faults, and where to aim.

A bug needs its few departures and little else, so no run has some of everything.
"""

import math
from dataclasses import dataclass
from random import Random

from holdback.core.steps import FAULT_STEPS, FAULTS, OCCASIONAL_FAULTS
from holdback.engine.machine import Definition
from holdback.engine.outcome import Outcome
from holdback.search.strategies.sites import Site, Sites

_SUREST = 0.7
# Faults that are steps of their own, and last.
_STANDING = ("partition", "clock_skew")


@dataclass(slots=True)
class Aim:
    site: Site
    # Each departure that an arrival there may meet, with the chances added up.
    odds: list[tuple[str, float]]
    total: float
    # What those are divided by, and how that grows with each arrival.
    divisor: float = 1
    growth: float = 0


class Plan:
    def __init__(
        self, random: Random, definition: Definition, sites: Sites, most: int, like: Outcome | None
    ) -> None:
        """With ``like``, looks for a simpler failure near that one, with fewer faults."""
        self._random, self._sites = random, sites
        self._favour: dict[tuple[str, str], float] = {}
        self._aims: dict[Site, Aim] = {}
        self.length = most if like else random.randint(min(most, max(3, most // 6)), most)
        mix = random.choice(((1,), (0.1, 1, 1, 3), (0.02, 1)))
        self.rule_weights = {name: random.choice(mix) for name in definition.rules}
        self.time_weight = random.choice((0.05, 0.2, 0.5))
        # Whether a call that sleeps is given its time before anything else happens.
        self.is_patient = random.random() < 0.5
        # Whether the first use of each thing is the likeliest to be hit: it creates or claims it.
        self._is_early = random.random() < 0.5
        self.one_at_a_time = like is None and random.random() < 0.6
        self.faults: set[str] = set()
        # One of those that the run is about.
        self.standing_fault: str | None = None
        # How many departures of each kind to expect. "crash" and "stall" begin as holds.
        self._budget: dict[str, int] = {}
        offered = sites.faults | ({"partition"} if sites.links else set())
        pointless = set(OCCASIONAL_FAULTS) - offered
        enabled = [fault for fault in FAULTS if fault in definition.faults - pointless]
        if self.one_at_a_time:
            self._choose_one_kind(enabled, most)
        else:
            self._choose_a_mix(enabled, like)
        # A task that runs only after a long wait, to wait for and to aim at. Quick bugs come first.
        self.dormant_task: str | None = None
        if sites.delays and random.random() < min(0.35, sites.runs / 300):
            self.dormant_task = random.choice(list(sites.delays))

    def _choose_one_kind(self, enabled: list[str], most: int) -> None:
        kinds = [fault for fault in (*FAULT_STEPS, "crash", *_STANDING) if fault in enabled]
        stalls = ["stall"] * ("stall" in enabled and self._sites.is_timed)
        kind = self._random.choice(["hold"] * max(2, len(kinds) // 2) + kinds + stalls)
        if kind in _STANDING:
            self.standing_fault, self._budget["hold"] = kind, self._random.choice((0, 6))
            self.length = most
        else:
            self._budget[kind] = self._random.choice((6, 12, 24))
        self.faults = {kind, "stall"}.intersection(enabled)

    def _choose_a_mix(self, enabled: list[str], like: Outcome | None) -> None:
        random = self._random
        share = random.choice((0.0, 0.25, 0.25, 0.5, 0.8))
        for fault in like.faults if like else enabled:
            if random.random() < (0.6 if like or fault == "stall" else share):
                self.faults.add(fault)
        self._budget["hold"] = random.choice((1, 3, 6, 12))
        for fault in (*FAULT_STEPS, "crash", "stall"):
            if fault in self.faults:
                self._budget[fault] = random.choice((1, 2, 4))

    def _favoured(self, departure: str, name: str) -> float:
        """This run's liking for one task or operation: mostly little, now and then a lot."""
        if (departure, name) not in self._favour:
            self._favour[departure, name] = self._random.expovariate(1)
        return self._favour[departure, name]

    def aim_at(self, site: Site) -> Aim:
        if site in self._aims:
            return self._aims[site]
        odds, total = [], 0.0
        if self.dormant_task in (None, site.task):
            for kind, budget in self._budget.items():
                if chance := self._sites.chance(site, kind):
                    chance *= 4 if self.dormant_task else self._favoured(kind, site.task)
                    chance *= budget * self._favoured(kind, site.operation)
                    total += min(_SUREST, chance) * (1 - total)
                    odds.append((kind, total))
        aim = self._aims[site] = Aim(site, odds, total)
        if self._is_early:  # the odds of the nth arrival fall as 1/n, and add up as before
            usual = max(1, self._sites.usual_arrivals(site))
            aim.divisor, aim.growth = 0, (1 + math.log(usual)) / usual
        return aim
