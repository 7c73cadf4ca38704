"""A run in progress: the actions that a search, a shrink or a replay can take in it."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from holdback.core import steps as s
from holdback.core.clock import SECOND, microseconds
from holdback.core.points import Point
from holdback.core.scheduler import Scheduler
from holdback.core.trace import Event
from holdback.core.traps import Placed
from holdback.core.view import wake_all
from holdback.core.waits import Edge, deadlock, find_cycle, labels
from holdback.engine.arguments import NEW, Arguments, Unavailable, draws, readable
from holdback.engine.backend import Backend
from holdback.engine.machine import Definition, Machine, missing_init, suggest
from holdback.engine.node import Node
from holdback.engine.outcome import Action, Outcome
from holdback.errors import UsageError
from holdback.private import hypothesis
from holdback.process.files import Disks
from holdback.process.memory.current import memory


class Over(Exception):
    """The run has failed; the scheduler has the error."""


class Run:
    def __init__(
        self, definition: Definition, backend: Backend, detailed: bool, thorough: bool
    ) -> None:
        machine = definition.machine
        self.definition = definition
        self.backend = backend
        self.scheduler = Scheduler(machine.max_steps, machine.max_tasks, detailed)
        self.memory = memory.begin_run(machine, definition.given, self.scheduler, thorough)
        self.traps = self.scheduler.traps
        self.clock = self.scheduler.clock
        self.world = self.scheduler.state(machine._world_class)
        self.ledger = self.world.ledger
        self.outcome = Outcome(self.scheduler.trace)
        self.ledger.reference, self.outcome.history = definition.reference, self.ledger.history
        self.uninitialized = dict(definition.initializers)
        self.machine: Machine
        self.arguments: Arguments
        self._booted = False
        # How each promise stood when it was last checked, for the page.
        self.checks: dict[str, str] = {}
        # The last promise that raised, and its error.
        self.broken: tuple[str, BaseException] | None = None

    def build(self) -> None:
        machine = self.machine = self.definition.make()
        if type(machine) is not self.definition.machine:
            raise UsageError(f"The factory must always make a {self.definition.machine.__name__}.")
        if "world" not in vars(machine):
            raise missing_init(type(machine))
        self.world.finish_set_up()
        self._describe_to_memory(machine)
        hypothesis.draw_bundles_from(machine, self.backend.data)
        hypothesis.on_target(self.backend.data, self.outcome.score)
        arguments = self.arguments = Arguments(machine, self.backend)
        self.outcome.words = arguments.words

        def count_read() -> None:
            arguments.bundle_reads += 1

        machine._on_bundle_read = count_read
        self.scheduler.phase = "rule"
        if self.definition.invariants:
            detailed = self.scheduler.detailed
            self.scheduler.invariants = self.memory.around(
                self._note_invariants if detailed else self._check_invariants
            )

    def _describe_to_memory(self, machine: Machine) -> None:
        nodes = self.world.nodes
        self.memory.machine, self.memory.methods = machine, self.definition.methods
        self.memory.owned = lambda: [vars(machine), *(node.boot for node in nodes.values())]
        self.memory.apps = lambda: [app for node in nodes.values() for app in node.apps()]

    def applies(self, invariant: Any) -> bool:
        if self.uninitialized and not invariant.check_during_init:
            return False
        return all(condition(self.machine) for condition in invariant.preconditions)

    def _note_invariants(self) -> None:
        """Goes on past the first that fails, so that the page can show them all."""
        failures = []
        for invariant in self.definition.invariants:
            name = invariant.function.__name__
            self.checks[name] = "holds"
            try:
                self._check_invariants([invariant])
            except BaseException as error:
                self.checks[name] = "broken"
                failures.append((name, error))
        if failures:
            self.broken = failures[0]
            raise failures[0][1]

    def _check_invariants(self, only: list[Any] | None = None) -> None:
        machine, checked = self.machine, self.outcome.checked
        for invariant in only or self.definition.invariants:
            check = invariant.function
            try:
                if (invariant.preconditions or self.uninitialized) and not self.applies(invariant):
                    self.checks[check.__name__] = "does not apply"
                    continue
                checked.add(check.__name__)
                result = check(machine)
            except BaseException as error:
                self.broken = (check.__name__, error)
                raise
            if result is not None:
                raise returned_a_value(check, result)

    def boot(self) -> None:
        if not self._booted:
            self._booted = True
            self.settle()

    def settle(self) -> None:
        scheduler = self.scheduler
        if not scheduler.ready:
            scheduler.check()
        scheduler.settle()
        parked, waiting = scheduler.idleness.parked, -1
        while parked and len(parked) != waiting and scheduler.error is None:
            waiting = len(parked)
            wake_all(parked)
            scheduler.settle()
        if scheduler.error is not None:
            raise Over
        # While something is held or a timer is set, a task outside the cycle may yet break it.
        if scheduler.untimed_waiters and not self.traps.holding and self.clock.next_due() is None:
            if cycle := self.cycle():
                raise self.deadlock(cycle)

    def cycle(self) -> list[Edge] | None:
        waits = self.scheduler.untimed_waiters
        waits[:] = [task for task in dict.fromkeys(waits) if task.waiting is not None]
        return find_cycle(waits)

    def deadlock(self, cycle: list[Edge]) -> Exception:
        names = labels([edge[0] for edge in cycle])
        self.outcome.cycle = [(names[a], what, names[b], why) for a, what, b, why in cycle]
        self.outcome.parties = {task.lane for task in names}
        return deadlock(cycle)

    def announce(self, what: str, node: str = "") -> Event:
        event = Event("action", node, "", 0, what)
        self.scheduler.record(event)
        return event

    @contextlib.contextmanager
    def _action(self, step: s.Step, released: Placed | None = None) -> Iterator[Action]:
        action = Action(step, self.outcome.end, released)
        self.outcome.actions.append(action)
        try:
            yield action
            self.settle()
        finally:
            self.outcome.end = len(self.traps.arrivals)
            action.picks = self.scheduler.picks.take()

    def can_call(self, rule: Any) -> bool:
        bundles = self.machine.bundles
        return all(bundles.get(bundle.name) for bundle in rule.bundles) and all(
            condition(self.machine) for condition in rule.preconditions
        )

    def callable_rules(self) -> list[str]:
        return [name for name, rule in self.definition.rules.items() if self.can_call(rule)]

    def call(self, step: s.call, fresh: bool = False) -> s.call:
        """Runs a rule. With ``fresh``, arguments that the step leaves out are drawn."""
        rule = self.definition.rules.get(step.rule) or self.definition.initializers[step.rule]
        values, written = {}, {}
        for name, strategy in rule.arguments_strategies.items():
            given = step.arguments.get(name, NEW) if fresh else step.arguments[name]
            values[name], written[name] = self.arguments.resolve(name, strategy, given)
        written = {name: written[name] for name in rule.arguments}
        tag = len(self.outcome.actions) if step.tag is None else step.tag
        with self._action(step := step.but(written, tag)):
            event = self.announce(step.rule)
            self.ledger.rule = step.rule
            if self.ledger.reference is not None:
                shown = ", ".join(f"{name}={_shown(each)}" for name, each in written.items())
                self.ledger.occasion = (f"{step.rule}({shown})", len(self.outcome.actions) - 1)
            try:
                with self.memory.machines_code(step.rule):
                    result = rule.function(self.machine, **values)
            finally:
                self.ledger.rule, self.ledger.occasion = "", None
                if self.scheduler.detailed:
                    event.detail = {"arguments": {k: _shown(v) for k, v in written.items()}}
            if rule.targets:
                self.arguments.add(rule.targets, result, tag)
            elif result is not None:
                raise returned_a_value(rule.function, result)
            self.uninitialized.pop(step.rule, None)
            self.scheduler.check()
        return step

    def release(self, placed: Placed) -> None:
        event = placed.event
        if event is None or not placed.is_pending:
            self.traps.release(placed)
            return
        with self._action(s.release(placed.step.target), placed):
            if not placed.is_holding and isinstance(placed.step, s.hold):
                self.outcome.faults["late_effect"] += 1
            self.announce("release", event.node).result = event.what
            self.traps.release(placed)

    def advance(self, seconds: float, enough: Callable[[], bool] = bool) -> None:
        """``enough`` is asked after each timer, and may cut the step short."""
        clock, traps = self.clock, self.traps
        began, holding = clock.elapsed, traps.holding
        until = began + microseconds(seconds)
        stalled = False
        with self._action(s.advance(seconds)) as action:
            event = self.announce("advance")
            event.result = f"{seconds:g} s"
            try:
                while (due := clock.next_due()) is not None and due <= until:
                    stalled |= traps.holding > 0
                    clock.move_to(due)
                    self.settle()
                    must_stop = traps.holding > holding and "stall" not in self.definition.faults
                    if must_stop or (enough() and clock.next_due() != clock.elapsed):
                        whole, fraction = divmod(clock.elapsed - began, SECOND)
                        action.step = s.advance(
                            round(whole + fraction / SECOND, 6) if fraction else whole
                        )
                        event.result = f"{action.step.seconds:g} s"
                        return
                stalled |= traps.holding > 0 and until > clock.elapsed
                clock.move_to(until)
            finally:
                self.outcome.faults["stall"] += stalled
                self.ledger.note_time(len(self.outcome.actions) - 1)

    def node(self, name: str) -> Node[Any]:
        if name not in self.world.nodes:
            raise Unavailable(f"there is no node {name!r}. {suggest(str(name), self.world.nodes)}")
        return self.world.nodes[name]

    def disturb(self, step: s.Step) -> None:
        """Carries out a step that acts on nodes, storage or randomness."""
        scheduler, faults = self.scheduler, self.outcome.faults
        if isinstance(step, s.reseed):
            scheduler.seed = step.seed
            self.outcome.actions.append(Action(step, self.outcome.end))
            return
        self.boot()
        name = getattr(step, "node", None)
        node = None if name is None else self.node(name)
        if isinstance(step, s.crash | s.restart) and name not in self.world.mortal:
            raise Unavailable("the test itself cannot crash; give the program a node of its own")
        if isinstance(step, s.partition) and self.node(step.other) is node:
            raise Unavailable("a partition is between two nodes")
        with self._action(step):
            event = self.announce(type(step).__name__, name or "")
            match step:
                case s.crash() | s.restart() if node is not None:
                    faults["crash"] += node.up
                    event.result = event.fate = "killed" if node.up else ""
                    node.kill()
                    if isinstance(step, s.restart):
                        if step.disk_loss:
                            faults["disk_loss"] += 1
                            event.result = f"{event.result} with an empty disk".strip()
                            scheduler.state(Disks).erase(node.name)
                        node.start()
                    scheduler.enter(None)
                case s.outage():
                    faults["outage"] += 1
                    scheduler.outages.add(step.node)
                case s.heal():
                    scheduler.heal()
                case s.partition():
                    faults["partition"] += 1
                    event.result, event.point = f"from {step.other}", Point("task", "", step.other)
                    scheduler.partitions.add(frozenset((step.node, step.other)))
                case s.skew():
                    faults["clock_skew"] += 1
                    event.result = f"{step.seconds:+g} s"
                    self.clock.skews[step.node] = round(step.seconds * SECOND)


def _shown(argument: Any) -> str:
    if isinstance(argument, draws):
        return f"draws({', '.join(map(_shown, argument.values))})"
    return getattr(argument, "text", None) or s.quote(readable(argument))


def returned_a_value(function: Any, result: object) -> UsageError:
    kind = "a coroutine" if inspect.iscoroutine(result) else repr(result)
    return UsageError(
        f"{function.__qualname__} returned {kind}, which nothing would look at. A check must "
        "assert; a rule may return a value only with target=some_bundle."
    )
