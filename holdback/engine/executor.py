"""The one executor. A search, a shrink and a replay differ only in who picks the next step."""

from __future__ import annotations

import contextlib
import functools
import logging
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from types import FrameType

from hypothesis.reporting import with_reporter

from holdback.core import frames
from holdback.core import steps as s
from holdback.core.clock import SECOND
from holdback.core.context import active
from holdback.core.garbage import collector
from holdback.core.scheduler import Scheduler
from holdback.core.store import Store, hook
from holdback.engine import output, remains, serial
from holdback.engine.arguments import Unavailable
from holdback.engine.backend import Backend
from holdback.engine.ending import judge
from holdback.engine.history import PROMISE, SERIAL
from holdback.engine.machine import Definition
from holdback.engine.outcome import Outcome
from holdback.engine.run import Over, Run
from holdback.private import hypothesis
from holdback.process.accesses.current import accesses
from holdback.process.memory.current import memory

_SERIAL_ORDERS = 10_000


def execute(
    definition: Definition,
    direct: Callable[[Run], None],
    detailed: bool = False,
    thorough: bool = False,
    traced: bool = False,
) -> Outcome:
    """One run in a new world. ``direct`` takes the steps, and ends the run.

    It is called again if the run turns out to have let one process see another's memory.
    A traced run learns what threads share. It is slow, and may keep objects alive for longer.
    """
    frames.trust(definition.trusted)
    while True:
        accesses.prepare(traced)
        outcome, is_spoilt = _execute(
            definition, _traced(direct) if traced else direct, detailed, thorough
        )
        if outcome.error is not None and not hypothesis.is_failure(outcome.error):
            raise outcome.error
        if not is_spoilt:
            break
        thorough, traced = True, traced and not outcome.arrivals
    if (
        definition.reference == SERIAL
        and outcome.waited
        and not (outcome.error or outcome.rejected)
    ):
        again = functools.partial(execute, definition.but(is_heard=False))
        check = functools.partial(serial.check, outcome, again)
        outcome.error = judge(definition, outcome, check, _SERIAL_ORDERS)
        outcome.check = PROMISE if outcome.error else None
    return outcome


def _traced(direct: Callable[[Run], None]) -> Callable[[Run], None]:
    def traced(run: Run) -> None:
        with accesses.traced(run.memory):
            direct(run)

    return traced


def _execute(
    definition: Definition, direct: Callable[[Run], None], detailed: bool, thorough: bool
) -> tuple[Outcome, bool]:
    data, context = hypothesis.test_case(Backend, detailed)
    run = Run(definition, data.provider, detailed, thorough)
    scheduler, outcome, views = run.scheduler, run.outcome, run.memory
    random_state = random.getstate()
    random.seed(0)
    active.scheduler = scheduler
    try:
        with (
            context,
            with_reporter(lambda note: outcome.notes.append(str(note))),
            output.kept_apart(scheduler, outcome.logs, definition.is_heard),
        ):
            _attempt(run, run.build)
            if scheduler.error is None and not run.world.is_spoilt:
                _attempt(run, functools.partial(direct, run))
            views.is_spoilt |= run.world.is_spoilt
            if "machine" in vars(run):
                scheduler.phase = "teardown"
                with views.machines_code("teardown"):
                    _attempt(run, run.machine.teardown)
        _conclude(run)
        outcome.events = hypothesis.events_of(data)
    finally:
        try:
            with output.kept_apart(scheduler, [], is_heard=False):
                scheduler.close(_unwinding)
            with scheduler.as_server():
                with _unwinding():
                    for store in scheduler.stores[:]:
                        hook(store, Store.drop_references)()
                dropped = views.forget()
                with _unwinding():
                    remains.secure(outcome.error, detailed)
                    vars(run).clear()
                    vars(data).clear()
                    del run, data, context, dropped
                    collector.end_run()
            with _unwinding():
                _close_stores(scheduler)
        finally:
            views.close()
            active.scheduler = memory.views = None
            # The scheduler waits for the collector, and the trace should not wait with it.
            scheduler.trace, scheduler.traps.arrivals, scheduler.traps.fired = [], [], []
            random.setstate(random_state)
    return outcome, views.is_spoilt


def _attempt(run: Run, work: Callable[[], object]) -> None:
    try:
        work()
    except Over:
        pass
    except BaseException as error:
        run.scheduler.fail(error)


def _conclude(run: Run) -> None:
    scheduler, outcome, traps = run.scheduler, run.outcome, run.traps
    error, scheduler.error = scheduler.error, None
    if isinstance(error, (*hypothesis.REJECTIONS, Unavailable)):
        outcome.rejected = True
        last = outcome.actions[-1].step if outcome.actions else s.heal()
        reason = str(error) if isinstance(error, Unavailable) else "assume() or a filter rejects it"
        outcome.stale.append((last, reason))
    else:
        outcome.error = error
        if run.broken is not None and run.broken[1] is error:
            outcome.check = run.broken[0]
    while error is not None:
        error = without_our_frames(error).__cause__
    outcome.fired, outcome.arrivals, outcome.repeated = traps.fired, traps.arrivals, traps.repeated
    outcome.last_picks, outcome.used_randomness = scheduler.picks.take(), scheduler.used_randomness
    outcome.calls = [(call.name, call.returned) for call in run.ledger.calls]
    outcome.shared, outcome.identities = run.memory.conclude(), scheduler.identities
    outcome.unexplored, outcome.warnings = accesses.unexplored, scheduler.warnings
    outcome.seconds, outcome.read_clock = run.clock.elapsed / SECOND, run.clock.was_read
    for placed in traps.fired:
        placed.task, placed.in_flight = None, []
        if isinstance(placed.step, s.RequestFault):
            outcome.faults[placed.step.fault] += 1
    outcome.faults = +outcome.faults


def _close_stores(scheduler: Scheduler) -> None:
    with contextlib.ExitStack() as closing:
        for store in scheduler.detach_all():
            closing.callback(hook(store, Store.close))


def without_our_frames(error: BaseException) -> BaseException:
    def is_hidden(frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        is_harness = frames.module_of(frame) == "hypothesis.stateful"
        return is_harness or frames.is_ours(file) or file.startswith("<hypothesis")

    return error.with_traceback(frames.without(error.__traceback__, is_hidden))


@contextlib.contextmanager
def _unwinding() -> Iterator[None]:
    """What dead processes log or warn about on their way out never happened."""
    hook, level = sys.unraisablehook, logging.root.manager.disable
    sys.unraisablehook = lambda _: None
    logging.root.manager.disable = logging.CRITICAL
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        sys.unraisablehook, logging.root.manager.disable = hook, level
