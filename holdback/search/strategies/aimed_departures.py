"""Keeps the default order, and departs from it in a few places where tasks have met before.

The few departures follow delay-bounded scheduling (Emmi, Qadeer and Rakamarić, POPL 2011), and each
run's own mix of rules and faults follows swarm testing (Groce and others, ISSTA 2012). The aim at
contested points is our own.
"""

import math
from collections.abc import Callable, Sequence
from random import Random

from holdback.core import regions
from holdback.core import steps as s
from holdback.core.clock import SECOND
from holdback.core.patterns import exact_name
from holdback.core.points import Point
from holdback.core.ready import Identity
from holdback.core.trace import Event
from holdback.core.traps import Placed
from holdback.core.waits import edges_from
from holdback.engine.arguments import drawn
from holdback.engine.machine import Definition
from holdback.engine.outcome import Outcome
from holdback.engine.run import Run
from holdback.search.strategies.plan import Aim, Plan
from holdback.search.strategies.sites import Sites
from holdback.search.strategy import LONG_PAUSES, PAUSES, Choices, after_timers, begin_like

# What a small one breaks, a large one mostly breaks too. Machines are written for this bound.
_SKEWS = (2, 60, 600)
# How many actions back to look for calls that have to do with a held step.
_MEMORY = 20


class AimedDepartures:
    def __init__(self, definition: Definition, random: Random) -> None:
        self._definition, self._random, self._sites = definition, random, Sites()

    def begin(self, run: Run, most_actions: int, like: Outcome | None) -> Choices:
        begin_like(run, self._random, like, self._sites.randomness)
        return self.choices(run, most_actions, like)

    def choices(self, run: Run, most_actions: int, like: Outcome | None = None) -> Choices:
        self._sites.aimed_runs += 1
        run.traps.may_hold_memory = bool(run.traps.armed)
        plan = Plan(self._random, self._definition, self._sites, most_actions, like)
        return _Choices(run, self._random, self._sites, plan, most_actions)

    def learn(self, outcome: Outcome) -> None:
        self._sites.learn(outcome)


class _Choices:
    def __init__(
        self, run: Run, random: Random, sites: Sites, plan: Plan, most_actions: int
    ) -> None:
        self._run, self._random, self._sites, self._plan = run, random, sites, plan
        self._most_actions, self._length = most_actions, plan.length
        self._faults = plan.faults
        self._aims: dict[tuple[str, str], Aim] = {}
        # What to do about each trap, and in how many actions.
        self._departures: dict[int, str] = {}
        self._due: dict[Placed, int] = {}
        self._later: list[tuple[int, s.Step]] = []
        self._taken = self._calm_until = self._calls = self._calls_waited_for = 0
        self._calls_before: dict[Placed, int] = {}
        self._long_wait_weight = 0.6 * (plan.dormant_task is not None)
        self._last_call: s.call | None = None
        # An earlier call that has to do with what is held.
        self._focus: s.call | None = None

    def next_action(self) -> bool:
        acted = self._taken < self._length and self._act()
        self._taken += 1
        return acted

    def next_task(self, ready: Sequence[Identity]) -> int:
        return 0

    def next_departure(self, arrival: Event) -> s.Trap | None:
        if arrival.point.kind == "memory":  # left to the strategies that go in rounds
            return None
        aim = self._aims.get((arrival.task, arrival.what))
        if aim is None:
            site = self._sites.of(arrival, self._run.outcome.words)
            aim = self._aims[arrival.task, arrival.what] = self._plan.aim_at(site)
        aim.site.arrivals += 1
        aim.divisor += aim.growth
        roll = self._random.random() * aim.divisor
        if roll >= aim.total:
            return None
        if self._plan.one_at_a_time:
            if self._taken < self._calm_until or any(map(self._is_pending, self._run.traps.open)):
                return None
            self._calm_until = self._taken + 2
        return self._depart(next(kind for kind, limit in aim.odds if roll < limit), arrival)

    def _depart(self, departure: str, arrival: Event) -> s.Trap | None:
        traps, name = self._run.traps, exact_name(arrival)
        if departure in s.FAULT_STEPS:
            return self._request_fault(departure, name, arrival)
        self._departures[len(traps.arrivals) - 1] = departure
        return s.hold(name)

    def _request_fault(self, fault: str, name: str, arrival: Event) -> s.Trap | None:
        # Once is what a client's retries hide; ten times is what outlasts them.
        times = self._random.choice((1, 10))
        errors = arrival.point.errors
        if fault == "error" and errors:
            # A store lists last the error that is particular to this request.
            error = errors[-1] if self._random.random() < 0.3 else self._random.choice(errors)
            return s.fail(name, error, times=times)
        if fault not in arrival.point.faults:
            return None
        return (
            s.lose_reply(name, times=times) if fault == "lost_reply" else s.FAULT_STEPS[fault](name)
        )

    def _follow_up(self) -> bool:
        """Deals with traps that have just fired, and with those whose time has come."""
        random, run = self._random, self._run
        for placed in run.traps.open:
            if placed in self._due or placed.event is None:
                continue
            departure = self._departures.get(placed.arrival, "late")
            self._due[placed] = self._taken + random.choice((1, 2, 2, 3, 3, 4, 6, 10))
            self._length = min(self._most_actions, max(self._length, self._due[placed] + 1))
            if self._is_a_race_at_start_up(placed.event) and random.random() < 0.5:
                self._length = min(self._length, self._due[placed])
            related = self._calls_about(placed.event.point) if random.random() < 0.7 else []
            self._focus = random.choice(related) if related else self._last_call
            self._calls_before[placed] = self._calls
            if departure == "crash" and placed.event.node in run.world.mortal:
                self._crash(placed.event.node)
                return True
            if departure == "late":
                self._due[placed] += 2
                if random.random() < 0.8 and self._pass_time(finish_calls=True):
                    return True
            if departure == "stall":
                self._due[placed] += 1
                if self._pass_time(pauses=LONG_PAUSES):
                    return True
        for entry in self._later:
            if entry[0] <= self._taken:
                self._later.remove(entry)
                step = entry[1]
                if not (isinstance(step, s.restart) and run.node(step.node).up):
                    run.disturb(step)
                    return True
        return self._release([p for p in self._releasable() if self._due[p] <= self._taken])

    def _is_a_race_at_start_up(self, held: Event) -> bool:
        """What that loses, later calls often mend before a final check can see it."""
        return not self._calls and bool(held.point.faults and self._run.definition.eventual)

    def _calls_about(self, point: Point) -> list[s.call]:
        """The recent calls during which that key, table or lock was used."""
        arrivals, stop, found = self._run.traps.arrivals, len(self._run.traps.arrivals), []
        for action in self._run.outcome.actions[:-_MEMORY:-1] if point.regions else ():
            used = tuple(r for each in arrivals[action.start : stop] for r in each.point.regions)
            if isinstance(action.step, s.call) and regions.overlap(point.regions, used):
                found.append(action.step)
            stop = action.start
        return found

    def _is_pending(self, placed: Placed) -> bool:
        may_land = bool(placed.in_flight) and "late_effect" in self._faults
        return placed.task is not None and (placed.task.process.alive or may_land)

    def _releasable(self) -> list[Placed]:
        return [p for p in self._run.traps.open if p in self._due and self._is_pending(p)]

    def _release(self, candidates: list[Placed]) -> bool:
        if not candidates:
            return False
        run, placed = self._run, self._random.choice(candidates)
        if placed.event is not None and self._calls > self._calls_before[placed]:
            site = self._sites.of(placed.event, run.outcome.words)
            site.holds += 1
            waits = (edge for task in run.scheduler.untimed_waiters for edge in edges_from(task))
            site.blocking_holds += any(edge[2] is placed.task for edge in waits)
        run.release(placed)
        return True

    def _act(self) -> bool:
        if self._follow_up():
            return True
        run, faults, random = self._run, self._faults, self._random
        nodes = list(run.world.mortal)
        asleep = self._is_a_call_asleep()
        if asleep and self._plan.is_patient and self._calls_waited_for < self._calls:
            self._calls_waited_for = self._calls
            if self._pass_time(finish_calls=True):
                return self._act()
        timed = run.clock.was_read or run.clock.next_due() is not None
        options: list[tuple[float, Callable[[], bool]]] = [
            (1, self._call),
            (self._plan.time_weight * timed, self._pass_time),
            (self._long_wait_weight, self._wait_for_dormant_task),
            (0.6 * asleep, lambda: self._pass_time(finish_calls=True)),
            (
                0.1 * bool({"crash", "disk_loss"} & faults and nodes),
                lambda: self._crash(random.choice(nodes)),
            ),
            (0.1 * bool("outage" in faults and self._sites.faults), self._outage),
            (self._weight_of("partition"), self._partition),
            (self._weight_of("clock_skew") * bool(nodes), self._skew),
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

    def _weight_of(self, fault: str) -> float:
        if fault == self._plan.standing_fault:  # early, and then time for it to tell
            return 0.6 / (1 + 4 * self._run.outcome.faults[fault])
        return 0.15 * (fault in self._faults)

    def _is_a_call_asleep(self) -> bool:
        run = self._run
        return run.clock.next_due() is not None and any(
            task.waiting is not None and (task.waiting.timed or task.awaited_frames is not None)
            for node in run.world.nodes.values()
            for task in node.unfinished()
        )

    def _call(self) -> bool:
        run = self._run
        names = run.callable_rules()
        if names:
            weights = [self._plan.rule_weights[name] for name in names]
            name = self._random.choices(names, weights)[0]
            # What races with a held call is most often another call about the same thing.
            focus, kept = self._focus if self._releasable() else None, {}
            if focus is not None:
                is_repeat = focus.rule in names and self._random.random() < 0.4
                name = focus.rule if is_repeat else name
                kept = {
                    k: v
                    for k, v in focus.arguments.items()
                    if isinstance(v, drawn) and (is_repeat or self._random.random() < 0.6)
                }
            self._last_call = run.call(s.call(name, **kept), fresh=True)
            self._calls += 1
        return bool(names)

    def _pass_time(self, finish_calls: bool = False, pauses: Sequence[float] = PAUSES) -> bool:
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
            seconds = random.choice(pauses)
        is_long, holding = after_timers(random.choice((10, 30, 100))), run.traps.holding
        stops_for_hold = random.random() < 0.7  # which then gets a move of its own
        run.advance(seconds, lambda: is_long() or (stops_for_hold and run.traps.holding > holding))
        return True

    def _wait_for_dormant_task(self) -> bool:
        run, is_long = self._run, after_timers(200)
        if run.traps.holding:
            return False
        delays = self._sites.delays[str(self._plan.dormant_task)]
        seconds = math.ceil(max(self._random.choices(delays, k=2)))
        run.advance(seconds, lambda: is_long() or run.traps.holding > 0)
        self._long_wait_weight *= 0.8
        return True

    def _crash(self, node: str) -> bool:
        random, run = self._random, self._run
        loses_disk = "disk_loss" in self._faults and random.random() < 0.6
        if "crash" not in run.definition.faults:
            loses_disk = True
        restart = s.restart(node, loses_disk)
        others = [name for name, each in run.world.mortal.items() if each.up and name != node]
        if others and "crash" in run.definition.faults and random.random() < 0.15:  # a power cut
            self._later += [(self._taken, s.crash(name)) for name in others]
            starts = [restart, *map(s.restart, others)]
            self._later += [(self._taken, each) for each in random.sample(starts, len(starts))]
            self._length += 2 * len(starts) - 1
            run.disturb(s.crash(node))
        elif random.random() < 0.6 or not run.node(node).up:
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

    def _partition(self) -> bool:
        """Cuts one link, or all of one node's."""
        random, run = self._random, self._run
        links = [link for link in self._sites.links if set(link) <= run.world.nodes.keys()]
        if run.scheduler.partitions or not links:
            return False
        link = random.choice(links)
        if random.random() < 0.6:
            node = random.choice(link)
            others = [each for each in links if node in each and each != link]
            self._later += [(self._taken, s.partition(*each)) for each in others]
        self._later.append((self._taken + random.choice((4, 6, 10, 16)), s.heal()))
        run.disturb(s.partition(*link))
        return True

    def _skew(self) -> bool:
        random, run = self._random, self._run
        seconds = random.choice(_SKEWS) * random.choice((1, -1))
        run.disturb(s.skew(random.choice(list(run.world.nodes)), seconds))
        return True
