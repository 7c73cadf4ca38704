"""The one executor. A search, a shrink and a replay differ only in who picks the next step."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import logging
import random
import sys
import warnings
from collections.abc import Callable, Iterator

from hypothesis.reporting import with_reporter

from holdback.core import steps as s
from holdback.core.clock import SECOND
from holdback.core.context import acting_as, active
from holdback.core.frames import without_our_frames
from holdback.core.scheduler import Scheduler
from holdback.engine.arguments import Unavailable
from holdback.engine.backend import Backend
from holdback.engine.machine import Definition
from holdback.engine.outcome import Outcome
from holdback.engine.run import Over, Run
from holdback.engine.world import World
from holdback.private import hypothesis
from holdback.process.files import Disks


def execute(
    definition: Definition,
    direct: Callable[[Run], None],
    detailed: bool = False,
) -> Outcome:
    """One run in a new world. ``direct`` takes the steps, and ends the run."""
    data, context = hypothesis.test_case(Backend, detailed)
    run = Run(definition, data.provider, detailed)
    scheduler, outcome = run.scheduler, run.outcome
    random_state = random.getstate()
    random.seed(0)
    active.scheduler = scheduler
    try:
        with context, with_reporter(lambda note: outcome.notes.append(str(note))):
            _attempt(run, run.build)
            if scheduler.error is None:
                _attempt(run, functools.partial(direct, run))
            if "machine" in vars(run):
                scheduler.phase = "teardown"
                _attempt(run, run.machine.teardown)
        _conclude(run)
    finally:
        try:
            with _unwinding():
                scheduler.close()
                with acting_as(scheduler.server):
                    run.world.close()
                    vars(run).clear()
                    vars(data).clear()
                    del run, data, context
                    _collect_garbage()
                _close_adapters(scheduler)
        finally:
            active.scheduler = None
            # The scheduler waits for the collector, and the trace should not wait with it.
            scheduler.trace, scheduler.traps.arrivals, scheduler.traps.fired = [], [], []
            random.setstate(random_state)
    if outcome.error is not None and not hypothesis.is_failure(outcome.error):
        raise outcome.error
    return outcome


_runs = itertools.count(1)


def _collect_garbage() -> None:
    """Mostly just this run's. What outlived its run is old, and looking for that is slow."""
    number = next(_runs)
    gc.collect(2 if number % 2000 == 0 else 1 if number % 20 == 0 else 0)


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
    while error is not None:
        error.__traceback__ = without_our_frames(error.__traceback__)
        error = error.__cause__
    outcome.fired, outcome.arrivals, outcome.repeated = traps.fired, traps.arrivals, traps.repeated
    outcome.seconds = run.clock.elapsed / SECOND
    for placed in traps.fired:
        placed.task = placed.land = None
        if isinstance(placed.step, s.RequestFault):
            outcome.faults[placed.step.fault] += 1
    outcome.faults = +outcome.faults


def _close_adapters(scheduler: Scheduler) -> None:
    with contextlib.ExitStack() as closing:
        # Folders go last, after the connections and files in them.
        for state in sorted(
            scheduler.states.values(), key=lambda each: not isinstance(each, Disks)
        ):
            if hasattr(state, "close") and not isinstance(state, World):
                closing.callback(state.close)
    scheduler.states.clear()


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
