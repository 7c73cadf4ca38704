"""Runs a given list of steps."""

import contextlib
import difflib
from collections.abc import Callable

from holdback.core import steps as s
from holdback.core.patterns import pattern
from holdback.engine import naming
from holdback.engine.arguments import Unavailable
from holdback.engine.ending import end, heal
from holdback.engine.executor import execute
from holdback.engine.machine import Definition
from holdback.engine.outcome import Outcome
from holdback.engine.run import Run
from holdback.errors import StaleExample
from holdback.process.accesses.current import accesses

_MOST_TRACINGS = 8


class Playback:
    def __init__(self, steps: list[s.Step], patient: bool, brief: bool) -> None:
        self._steps = steps
        # Whether steps that cannot run yet wait for their chance, or are dropped.
        self._patient = patient
        # Skips the time that passes at the end, when only an earlier failure is of interest.
        self._brief = brief
        self._delayed: dict[int, tuple[s.call, str]] = {}

    def take_all(self, run: Run) -> None:
        named = {step.rule for step in self._steps if isinstance(step, s.call)}
        for name, rule in run.definition.initializers.items():
            if name not in named and not rule.arguments:
                run.boot()
                run.call(s.call(name))
        for index, step in enumerate(self._steps):
            try:
                self._take(run, index, step)
            except Unavailable as error:
                if isinstance(step, s.call):
                    raise
                run.outcome.stale.append((step, str(error)))

    def direct(self, run: Run) -> None:
        self.take_all(run)
        if run.uninitialized:
            raise Unavailable(_not_initialized(run))
        if self._brief:
            heal(run)
            return
        end(run, lambda: self._patient and (self._retry(run) or bool(run.traps.armed)))
        if not self._patient:
            return
        run.outcome.stale += self._delayed.values()
        run.outcome.stale += [(p.step, _nearest(run, p.step, p.seen)) for p in run.traps.armed]
        unused = run.scheduler.picks.pending
        run.outcome.stale += [(each, _never_ready(run)) for each in unused]

    def _take(self, run: Run, index: int, step: s.Step) -> None:
        if isinstance(step, s.Trap):
            run.traps.arm(step)
            return
        if isinstance(step, s.prefer):
            run.scheduler.picks.pending.append(step)
            return
        if not isinstance(step, s.reseed):
            run.boot()
        run.outcome.starts.append(len(run.traps.arrivals))
        if isinstance(step, s.call):
            self._call(run, index, step)
        elif isinstance(step, s.release):
            placed = run.traps.named_by(step)
            if placed is None:
                raise Unavailable("no earlier hold or land_late has that name")
            run.release(placed)
        elif isinstance(step, s.advance):
            run.advance(step.seconds)
        else:
            run.disturb(step)
        self._retry(run)

    def _call(self, run: Run, index: int, step: s.call) -> bool:
        obstacle = _obstacle(run, step)
        if obstacle is None:
            self._delayed.pop(index, None)
            run.call(step)
        elif self._patient:
            self._delayed[index] = (step, obstacle)
            run.outcome.delayed = True
        return obstacle is None

    def _retry(self, run: Run) -> bool:
        while any(self._call(run, index, step) for index, (step, _) in list(self._delayed.items())):
            pass
        return bool(self._delayed)


def _not_initialized(run: Run) -> str:
    name, rule = next(iter(run.uninitialized.items()))
    form = "".join(f", {argument}=..." for argument in rule.arguments)
    return f'the example must begin with the @initialize rule, call("{name}"{form})'


def _obstacle(run: Run, step: s.call) -> str | None:
    if step.rule in run.definition.initializers:
        if step.rule not in run.uninitialized:
            return "an @initialize rule runs only once"
    elif run.uninitialized:
        return _not_initialized(run)
    elif not run.can_call(run.definition.rules[step.rule]):
        return "its precondition never held, or a bundle that it needs stayed empty"
    try:
        run.arguments.check(step.arguments)
    except Unavailable as error:
        return str(error)
    return None


def _never_ready(run: Run) -> str:
    counts = {
        f"{p.node}/{name}": n for p in run.scheduler.processes for name, n in p.started.items()
    }
    tasks = ", ".join(f"{s.quote(name)} ({n})" for name, n in counts.items() if name[0] != "(")
    return (
        "no such task was ready beside another. This step goes before the call that starts the "
        f"task. The tasks, and how many there were of each: {tasks}"
    )


def _nearest(run: Run, step: s.Trap, seen: int) -> str:
    if seen:
        return f"it asks for match number {step.nth}, and there were only {seen}"
    matches = pattern(step.target).matches
    if points := [event.point for event in run.traps.arrivals if matches(event)]:
        if isinstance(step, s.RequestFault) and not any(map(step.applies_to, points)):
            errors = [f"fail with {s.quote(error)}" for point in points for error in point.errors]
            others = [fault for point in points for fault in point.faults if fault != "error"]
            ways = ", ".join(dict.fromkeys(errors + others))
            return f"that step cannot fail in this way. It offers: {ways or 'no faults'}"
        return "that step came only before this one's place in the list; move this one up"
    real = dict.fromkeys(naming.names(p, run.outcome.words)[0] for p in run.traps.arrivals)
    nearest = difflib.get_close_matches(step.target, real, n=4, cutoff=0)
    listing = "".join(f"\n      {s.quote(name)}" for name in nearest)
    return f"no such step came. The nearest real steps were:{listing or ' none'}"


def play(
    definition: Definition,
    steps: list[s.Step],
    patient: bool = True,
    brief: bool = False,
    watch: Callable[[Run], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
    detailed: bool = False,
    thorough: bool = False,
) -> Outcome:
    """The steps are taken inside ``watch(run)``, which ends while the world is still there."""
    for step in steps:
        if isinstance(step, s.call) and (problem := definition.mismatch(step)):
            return Outcome(stale=[(step, problem)])

    targets = [pattern(step.target) for step in steps if isinstance(step, s.hold)]
    in_memory = [each for each in targets if each.names_memory]
    if accesses.want(in_memory):
        learn_accesses(definition, steps)

    def direct(run: Run) -> None:
        run.scheduler.shows_memory = detailed and bool(in_memory)
        with watch(run):
            Playback(steps, patient, brief).direct(run)

    return execute(definition, direct, detailed, thorough)


def learn_accesses(definition: Definition, steps: list[s.Step]) -> None:
    """Traces the steps until that shows nothing new."""
    for _ in range(_MOST_TRACINGS):
        known = accesses.lessons, len(accesses.points)
        execute(definition, lambda run: Playback(steps, False, False).direct(run), traced=True)
        if known == (accesses.lessons, len(accesses.points)):
            return


def stale_example(outcome: Outcome) -> StaleExample:
    reasons = "".join(f"\n  {step!r}: {reason}" for step, reason in outcome.stale)
    return StaleExample(
        f"This example no longer tests what it did.{reasons}\n"
        "Rewrite it for today's code, or delete it if that order cannot occur any more."
    )
