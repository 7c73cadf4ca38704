"""Makes up one run: which rules to call, and where to depart from the default order.

Each run draws a plan first: a length, a mix of rules and of faults, and a few sites to aim
at. A bug needs its few departures and little else, so no run has some of everything.
"""

import itertools
from collections.abc import Callable
from random import Random

from holdback.core import steps as s
from holdback.core.clock import SECOND
from holdback.core.patterns import exact_name
from holdback.core.trace import Event
from holdback.core.traps import Placed
from holdback.core.waits import edges_from
from holdback.engine.arguments import drawn
from holdback.engine.ending import end
from holdback.engine.executor import Run
from holdback.engine.outcome import Outcome
from holdback.engine.sites import Site, Sites

_REQUEST_FAULTS = ("error", "lost_reply", "late_effect")
_PAUSES = (0.1, 1, 5, 10, 30, 60, 120, 300, 600, 3600)
_SKEWS = (0.5, 2, 10, 60, 600)
_MOST_HELD = 4
_SUREST = 0.7


class Explorer:
    def __init__(
        self, random: Random, sites: Sites, most_actions: int, like: Outcome | None = None
    ) -> None:
        """With ``like``, looks for a simpler failure near that one: its values, fewer faults."""
        self._like = like
        self._random = random
        self._sites = sites
        self._most_actions = most_actions
        self._odds: dict[tuple[str, str], tuple[Site, float, list[tuple[str, float]]]] = {}
        self._favour: dict[tuple[str, str], float] = {}
        # What to do about each trap, and in how many actions.
        self._sprung: dict[int, str] = {}
        self._due: dict[Placed, int] = {}
        self._later: list[tuple[int, s.Step]] = []
        self._taken = self._calls = 0
        self._calls_before: dict[Placed, int] = {}
        self._last_call: dict[str, object] = {}
        self._focus: dict[str, object] = {}

    def direct(self, run: Run) -> None:
        self._run = run
        try:
            self._plan()
            run.traps.improvise = self._improvise
            if self._sites.randomness and self._random.random() < 0.5:
                run.disturb(s.reseed(self._random.randint(1, 999)))
            run.boot()
            while run.uninitialized:
                run.call(s.call(self._random.choice(list(run.uninitialized))), fresh=True)
            while self._taken < self._length and self._act():
                self._taken += 1
            end(run)
        finally:
            self._sites.randomness |= run.scheduler.used_randomness
            del self._run

    def _plan(self) -> None:
        random, run = self._random, self._run
        run.backend.random = random
        most = self._most_actions
        self._length = random.randint(min(most, max(3, most // 6)), most)
        enabled = [fault for fault in s.FAULTS if fault in run.definition.faults]
        share = random.choice((0.0, 0.25, 0.25, 0.5, 0.8))
        self._faults = {fault for fault in enabled if random.random() < share}
        if "stall" in enabled and random.random() < 0.6:
            self._faults.add("stall")
        if self._like is not None:
            self._resemble(self._like)
        mix = random.choice(((1,), (0.1, 1, 1, 3), (0.02, 1)))
        self._rule_weights = {name: random.choice(mix) for name in run.definition.rules}
        self._time_weight = random.choice((0.05, 0.2, 0.5))
        # How many departures of each kind to expect. "crash" and "stall" begin as holds.
        self._budget = {"hold": random.choice((1, 3, 6, 12))}
        for fault in (*_REQUEST_FAULTS, "crash", "stall"):
            if fault in self._faults:
                self._budget[fault] = random.choice((1, 2, 4))

    def _resemble(self, like: Outcome) -> None:
        self._faults = {fault for fault in like.faults if self._random.random() < 0.6}
        self._length = self._most_actions
        for action in like.actions:
            for name, value in getattr(action.step, "arguments", {}).items():
                if isinstance(value, drawn):
                    self._run.backend.prefer(name, value.choices)

    def _favoured(self, departure: str, name: str) -> float:
        """This run's liking for one task or operation: mostly little, now and then a lot."""
        if (departure, name) not in self._favour:
            self._favour[departure, name] = self._random.expovariate(1)
        return self._favour[departure, name]

    def _odds_at(self, point: Event) -> tuple[Site, float, list[tuple[str, float]]]:
        """The point's site, the chance of any departure there, and of each, added up."""
        site = self._sites.of(point, self._run.outcome.words)
        odds, total = [], 0.0
        for kind, budget in self._budget.items():
            if chance := self._sites.chance(site, kind):
                favour = self._favoured(kind, site.task) * self._favoured(kind, site.operation)
                total += min(_SUREST, chance * budget * favour) * (1 - total)
                odds.append((kind, total))
        return site, total, odds

    def _improvise(self, point: Event) -> s.Trap | None:
        known = self._odds.get((point.task, point.what))
        if known is None:
            known = self._odds[point.task, point.what] = self._odds_at(point)
        site, total, odds = known
        site.arrivals += 1
        roll = self._random.random()
        if roll >= total:
            return None
        run, departure = self._run, next(kind for kind, limit in odds if roll < limit)
        name = exact_name(point)
        if departure in _REQUEST_FAULTS:
            return self._request_fault(departure, name, point)
        if run.traps.holding >= _MOST_HELD:
            return None
        self._sprung[len(run.traps.arrivals) - 1] = departure
        return s.hold(name)

    def _request_fault(self, fault: str, name: str, point: Event) -> s.Trap | None:
        # Once is what a client's retries hide; ten times is what outlasts them.
        times = self._random.choice((1, 1, 10))
        errors = [each[6:] for each in point.faults if each.startswith("error:")]
        if fault == "error" and errors:
            conflict = "409" in errors and self._random.random() < 0.3
            return s.fail(name, "409" if conflict else self._random.choice(errors), times=times)
        if fault not in point.faults:
            return None
        return s.lose_reply(name, times=times) if fault == "lost_reply" else s.land_late(name)

    def _follow_up(self) -> bool:
        """Deals with traps that have just sprung, and with those whose time has come."""
        random, run = self._random, self._run
        for placed in run.traps.open:
            if placed in self._due or placed.point is None:
                continue
            departure = self._sprung.get(placed.arrival, "late")
            self._due[placed] = self._taken + random.choice((1, 2, 2, 3, 3, 4, 6, 10))
            self._focus = self._last_call
            self._calls_before[placed] = self._calls
            if departure == "crash" and placed.point.node in run.world.nodes:
                self._crash(placed.point.node)
                return True
            if departure == "late":
                self._due[placed] += 2
                if random.random() < 0.8 and self._pass_time(finish_calls=True):
                    return True
            if departure == "stall":
                self._due[placed] += 1
                if self._pass_time():
                    return True
        for entry in self._later:
            if entry[0] <= self._taken:
                self._later.remove(entry)
                step = entry[1]
                if not (isinstance(step, s.restart) and run.node(step.node).up):
                    run.disturb(step)
                    return True
        return self._release([p for p in self._releasable() if self._due[p] <= self._taken])

    def _releasable(self) -> list[Placed]:
        may_land = "late_effect" in self._faults
        return [
            placed
            for placed in self._run.traps.open
            if placed in self._due
            and placed.task is not None
            and (placed.task.process.alive or (may_land and placed.land is not None))
        ]

    def _release(self, candidates: list[Placed]) -> bool:
        if not candidates:
            return False
        run, placed = self._run, self._random.choice(candidates)
        if placed.point is not None and self._calls > self._calls_before[placed]:
            site = self._sites.of(placed.point, run.outcome.words)
            site.holds += 1
            waits = (edge for task in run.scheduler.new_waits for edge in edges_from(task))
            site.blocking_holds += any(edge[2] is placed.task for edge in waits)
        run.release(placed)
        return True

    def _act(self) -> bool:
        if self._follow_up():
            return True
        run, faults, random = self._run, self._faults, self._random
        nodes = list(run.world.nodes)
        asleep = any(
            task.waiting is not None and task.waiting.timed
            for node in run.world.nodes.values()
            for task in node.unfinished()
        )
        timed = run.clock.was_read or run.clock.next_due() is not None
        options: list[tuple[float, Callable[[], bool]]] = [
            (1, self._call),
            (self._time_weight * timed, self._pass_time),
            (0.6 * asleep, lambda: self._pass_time(finish_calls=True)),
            (
                0.1 * bool({"crash", "disk_loss"} & faults and nodes),
                lambda: self._crash(random.choice(nodes)),
            ),
            (0.1 * ("outage" in faults and self._sites.has_requests), self._outage),
            (0.1 * bool("clock_skew" in faults and nodes), self._skew),
        ]
        options = [option for option in options if option[0]]
        while options:
            option = random.choices(options, [weight for weight, _ in options])[0]
            if option[1]():
                return True
            options.remove(option)
            if option[1] == self._call and self._release(self._releasable()):
                return True
        return self._release(self._releasable())

    def _call(self) -> bool:
        run = self._run
        names = [name for name, rule in run.definition.rules.items() if run.can_call(rule)]
        if names:
            weights = [self._rule_weights[name] for name in names]
            name = self._random.choices(names, weights)[0]
            # What races with a held call is most often another call about the same thing.
            shared = self._focus if self._releasable() else {}
            kept = {
                k: v
                for k, v in shared.items()
                if isinstance(v, drawn) and self._random.random() < 0.6
            }
            run.call(s.call(name, **kept), fresh=True)
            step = run.outcome.actions[-1].step
            assert isinstance(step, s.call)
            self._last_call = step.arguments
            self._calls += 1
        return bool(names)

    def _pass_time(self, finish_calls: bool = False) -> bool:
        random, run = self._random, self._run
        if run.traps.holding and "stall" not in self._faults:
            return False
        due = run.clock.next_due()
        if finish_calls:
            timing_out = any(task.process.alive for task in run.scheduler.timing_out)
            seconds = random.choice((61, 200) if timing_out else (0.1, 1, 5, 30))
        elif due is not None and random.random() < 0.3:
            seconds = (due - run.clock.elapsed) / SECOND
        else:
            seconds = random.choice(_PAUSES)
        # Periodic work must not eat the run, and a new hold deserves a move of its own.
        timers, holding = itertools.count(-random.choice((10, 30, 100))), run.traps.holding
        stops_for_hold = random.random() < 0.7
        run.advance(
            seconds, lambda: next(timers) >= 0 or (stops_for_hold and run.traps.holding > holding)
        )
        return True

    def _crash(self, node: str) -> bool:
        random, run = self._random, self._run
        loses_disk = "disk_loss" in self._faults and random.random() < 0.6
        if "crash" not in run.definition.faults:
            loses_disk = True
        restart = s.restart(node, loses_disk)
        if random.random() < 0.6 or not run.node(node).up:
            run.disturb(restart)
        else:
            self._later.append((self._taken + random.choice((2, 3, 6, 12)), restart))
            run.disturb(s.crash(node))
        return True

    def _outage(self) -> bool:
        random, run = self._random, self._run
        if run.scheduler.outages:
            return False
        self._later.append((self._taken + random.choice((2, 3, 4, 8)), s.heal()))
        nodes = list(run.world.nodes)
        run.disturb(s.outage(random.choice([None, *nodes]) if len(nodes) > 1 else None))
        return True

    def _skew(self) -> bool:
        random, run = self._random, self._run
        seconds = random.choice(_SKEWS) * random.choice((1, -1))
        run.disturb(s.skew(random.choice(list(run.world.nodes)), seconds))
        return True
