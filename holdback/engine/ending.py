"""How every run ends: heal, release, restart, let time pass, then check."""

import functools
from collections.abc import Callable

from holdback.core.clock import microseconds
from holdback.core.scheduler import Task
from holdback.core.steps import RequestFault, hold
from holdback.core.store import Store, hook
from holdback.core.waits import unfinished
from holdback.engine import linearizability
from holdback.engine.history import PROMISE, SERIAL, Undecided
from holdback.engine.machine import Definition
from holdback.engine.outcome import Outcome
from holdback.engine.run import Run, returned_a_value
from holdback.errors import LimitExceeded, NeverFinishes

# Timers that are already set get this long to fire, even if nothing waits for them.
_LINGER = 60
# The wait for quiet is the longest `within`, and at least this; an hour with no @eventually.
_LEAST_PATIENCE, _DEFAULT_PATIENCE = 600, 3600
# Past that, it still lasts as long as this many timers take: one long sleep is not a hang.
_SPARE_TIMERS = 200
# The most steps for that wait, and the share of `max_steps` that unfinished calls then get.
_LONG_WAIT, _OVERTIME_SHARE = 100_000, 0.25
_MODEL_CALLS = 500_000


def heal(run: Run) -> None:
    run.boot()
    run.traps.next_departure = None
    down = [node for node in run.world.nodes.values() if not node.up]
    held = any(placed.task and placed.task.process.alive for placed in run.traps.open)
    if run.scheduler.outages or run.scheduler.partitions or run.clock.skews or down or held:
        run.announce("end").result = "faults heal, holds are released, nodes start"
    run.scheduler.heal()
    run.clock.skews.clear()
    _release_all(run)
    for node in down:
        node.start()
    run.settle()


def _release_all(run: Run) -> None:
    """In the order in which they fired, since that is how a run's script lists them."""
    while fired := [placed for placed in run.traps.open if placed.task is not None]:
        placed = min(fired, key=run.traps.fired.index)
        if isinstance(placed.step, hold):
            placed.in_flight.clear()  # it died with its sender, unless a step said otherwise
        run.traps.release(placed)
        run.settle()


def _unfinished(run: Run) -> list[Task]:
    calls = [task for node in run.world.nodes.values() for task in node.unfinished()]
    return calls + [task for task in run.scheduler.idleness.parked if task.process.alive]


def _comes_true(run: Run, check: Callable[[object], object], overdue: bool) -> bool:
    run.scheduler.phase, run.ledger.rule = "eventual check", check.__name__
    run.outcome.checked.add(check.__name__)
    try:
        with run.memory.machines_code(check.__name__):
            result = check(run.machine)
    except Exception as error:
        run.checks[check.__name__] = "broken" if overdue else "not yet"
        if not overdue:
            return False
        run.broken = (check.__name__, error)
        raise
    finally:
        run.scheduler.phase, run.ledger.rule = "rule", ""
    if result is not None:
        raise returned_a_value(check, result)
    run.checks[check.__name__] = "holds"
    return True


def _finish_in_overtime(run: Run, busy: list[Task], began: int) -> None:
    """Gives calls the rest of their time. A run in which they never finish is cut back to here."""
    scheduler, clock, machine = run.scheduler, run.clock, run.definition.machine
    limit = (
        f"{machine.max_call_seconds:,} simulated seconds (`max_call_seconds`) "
        f"or {scheduler.max_steps * _OVERTIME_SHARE:,.0f} steps (a quarter of `max_steps`)"
    )
    error = unfinished(busy, limit, can_move=clock.next_due() is not None)
    if not (isinstance(error, NeverFinishes) and run.definition.has_overtime):
        raise error
    lengths = [(each, len(each)) for each in (scheduler.trace, run.traps.arrivals)]
    most_steps = scheduler.steps + scheduler.max_steps * _OVERTIME_SHARE
    deadline = began + microseconds(machine.max_call_seconds)
    scheduler.idleness.reprieves += 1
    run.settle()
    while _unfinished(run):
        due = clock.next_due()
        if due is None or due > deadline or scheduler.steps > most_steps:
            for events, length in lengths:
                del events[length:]
            run.traps.fired[:] = [p for p in run.traps.fired if p.arrival < lengths[1][1]]
            raise error
        clock.move_to(due)
        run.settle()
        _release_all(run)


def end(run: Run, unmatched: Callable[[], bool] = bool) -> None:
    """``unmatched`` tries a replay's delayed steps again, and says whether any are left."""
    scheduler, clock = run.scheduler, run.clock
    heal(run)
    run.outcome.waited = True
    checks = list(run.definition.eventual)
    longest = max((within for _, within in checks), default=_DEFAULT_PATIENCE)
    patience = microseconds(max(longest, _LEAST_PATIENCE))
    began, faults, timers = clock.elapsed, -1, 0
    most_steps = scheduler.steps + min(_LONG_WAIT, scheduler.max_steps // 2)
    limit = began + microseconds(min(_LINGER, longest))
    linger = max((due for due in clock.pending() if due <= limit), default=began)
    disturbed = False
    while True:
        incomplete = unmatched()
        _release_all(run)
        # A timeout that a fault caused is part of that fault, so the wait begins after it.
        seen, faults = (
            faults,
            sum(p.hits for p in run.traps.fired if isinstance(p.step, RequestFault)),
        )
        was_disturbed, disturbed = disturbed, any(t.process.alive for t in scheduler.timing_out)
        if disturbed or was_disturbed or seen != faults:
            began = clock.elapsed
        waited, due = clock.elapsed - began, clock.next_due()
        busy, cycle = _unfinished(run), run.cycle()
        spinning = any(task.process.alive for task in scheduler.idleness.parked)
        tired = waited >= patience and (timers >= _SPARE_TIMERS or spinning)
        gave_up = due is None or tired or scheduler.steps > most_steps
        if cycle and (gave_up or any(waited >= microseconds(within) for _, within in checks)):
            raise run.deadlock(cycle)
        if busy and gave_up:
            _finish_in_overtime(run, busy, began)
            continue
        starting = any(not node.up for node in run.world.nodes.values())
        quiet = not (busy or cycle or disturbed) and (gave_up or not starting)
        quiet = quiet and clock.elapsed >= linger
        for check, within in checks[:]:
            overdue = waited >= microseconds(within) and not disturbed
            if (quiet or overdue) and _comes_true(run, check, overdue):
                checks.remove((check, within))
        if scheduler.ready:  # a check made a call
            run.settle()
            timers += 1
        if quiet and not checks and (not incomplete or due is None or waited >= patience):
            break
        stops = [began + microseconds(within) for _, within in checks if not disturbed]
        stops += [linger] * (linger > clock.elapsed)
        due = clock.next_due()
        if stops or due is not None:
            clock.move_to(min(stops if due is None else [due, *stops]))
        timers += 1
        run.settle()
    for store in scheduler.stores[:]:
        hook(store, Store.finish)()
    if callable(model := run.definition.reference):
        check = functools.partial(linearizability.check, model, run.ledger.history)
        error = judge(run.definition, run.outcome, check, _MODEL_CALLS)
        if error is not None:
            run.broken = (PROMISE, error)
            raise error


def judge(
    definition: Definition, outcome: Outcome, check: Callable[[int], None], budget: int
) -> Exception | None:
    """Holds the history to the reference. A search first gives that a hundredth of the budget."""
    try:
        check(budget // 100 if definition.is_hasty else budget)
    except AssertionError as error:
        outcome.checked.add(PROMISE)
        return error.with_traceback(None)
    except Undecided:
        outcome.is_undecided = True
        return (
            None
            if definition.is_hasty
            else LimitExceeded(
                f"The reference check gave up after {budget:,} tries, so this run has neither "
                "passed nor failed. Too many of its calls overlap, or have unknown outcomes. Lower "
                "stateful_step_count, or spread the calls over more keys."
            )
        )
    if any(
        each.is_known and (each.like or definition.reference == SERIAL) for each in outcome.history
    ):
        outcome.checked.add(PROMISE)
    return None
