"""Makes up one run: which rules to call, and where to depart from the default order.

Each run draws a plan first: a length, a mix of rules and of faults, and a few sites to aim
at. A bug needs its few departures and little else, so no run has some of everything.
"""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from holdback.core import steps as s
from holdback.core.clock import SECOND
from holdback.core.patterns import exact_name
from holdback.core.trace import Event
from holdback.core.traps import Placed
from holdback.engine.arguments import drawn
from holdback.engine.ending import end
from holdback.engine.executor import Run
from holdback.engine.sites import Site, Sites

_REQUEST_FAULTS = ("error", "lost_reply", "late_effect")
_PAUSES = (0.1, 1, 5, 10, 30, 60, 120, 300, 600, 3600)
_SKEWS = (0.5, 2, 10, 60, 600)
_MOST_HELD = 4


@dataclass
class _Aim:
    # "hold", "crash" (hold, then kill), "stall" (hold, then let time pass) or a request's fault.
    departure: str
    chance: float
    shots: int


class Explorer:
    def __init__(self, random: Random, sites: Sites, most_actions: int) -> None:
        self._random = random
        self._sites = sites
        self._most_actions = most_actions
        self._aims: dict[Site, _Aim] = {}
        self._known = set(sites.all.values())
        # What to do about each trap, and in how many actions.
        self._sprung: dict[int, str] = {}
        self._due: dict[Placed, int] = {}
        self._later: list[tuple[int, s.Step]] = []
        self._taken = 0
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
        mix = random.choice(((1,), (0.1, 1, 1, 3), (0.02, 1)))
        self._rule_weights = {name: random.choice(mix) for name in run.definition.rules}
        self._time_weight = random.choice((0.05, 0.2, 0.5))
        self._stray_holds = random.choice((0, 0, 0.01, 0.05))
        for _ in range(random.choice((2, 4, 8))):
            self._aim("hold")
        for fault in (*_REQUEST_FAULTS, "crash", "stall"):
            if fault in self._faults and (fault != "stall" or random.random() < 0.5):
                for _ in range(random.choice((1, 2, 4))):
                    self._aim(fault)

    def _aim(self, departure: str, site: Site | None = None) -> None:
        random = self._random
        site = site or self._sites.pick(random, departure in _REQUEST_FAULTS)
        if site is not None:
            self._aims[site] = _Aim(
                departure, random.choice((1, 0.5, 0.25)), random.choice((2, 4, 20))
            )

    def _improvise(self, point: Event) -> s.Trap | None:
        random, run = self._random, self._run
        site = self._sites.of(point, run.outcome.words)
        if site not in self._known:
            self._known.add(site)
            if random.random() < 0.05:
                self._aim("hold", site)
        aim = self._aims.get(site)
        if aim is not None and aim.shots and random.random() < aim.chance:
            departure = aim.departure
            aim.shots -= 1
        elif self._stray_holds and random.random() < self._stray_holds * site.promise / 4:
            departure = "hold"
        else:
            return None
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
            self._due[placed] = self._taken + random.choice((1, 1, 2, 2, 3, 4, 6, 10))
            self._focus = self._last_call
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
        if candidates:
            self._run.release(self._random.choice(candidates))
        return bool(candidates)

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
            (0.1 * ("outage" in faults and self._sites.has_requests()), self._outage),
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
        return bool(names)

    def _pass_time(self, finish_calls: bool = False) -> bool:
        random, run = self._random, self._run
        if run.traps.holding and "stall" not in self._faults:
            return False
        due = run.clock.next_due()
        if finish_calls:
            waits = [t for t in run.scheduler.timing_out if t.process.alive]
            run.advance(random.choice((61, 200)) if waits else random.choice((0.1, 1, 5, 30)), 100)
        elif due is not None and random.random() < 0.3:
            run.advance((due - run.clock.elapsed) / SECOND)
        else:
            run.advance(random.choice(_PAUSES), random.choice((10, 30, 100)))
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
