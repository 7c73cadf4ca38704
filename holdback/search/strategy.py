"""What a search strategy is: it makes every choice in a run, and the executor does the rest."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import NamedTuple, Protocol

from holdback.core.ready import Identity
from holdback.core.steps import Trap, call, reseed
from holdback.core.trace import Event
from holdback.engine.arguments import drawn
from holdback.engine.ending import end
from holdback.engine.machine import Definition
from holdback.engine.outcome import Outcome
from holdback.engine.run import Run
from holdback.process.accesses.current import accesses

# A run takes no more actions once it has had this many steps, or half of `max_steps`.
_LONG_RUN = 50_000
# Before a traced run may end early. Two of them then share a node, among up to three.
_TRACED_CALLS = 4
# Seconds. The long ones outlast a lease or a lock.
LONG_PAUSES = (30, 60, 120, 300, 600, 3600)
PAUSES = (0.1, 1, 5, 10, *LONG_PAUSES)


class Choices(Protocol):
    """For one run."""

    def next_action(self) -> bool:
        """Takes an action on the run, or returns False to end it."""

    def next_task(self, ready: Sequence[Identity]) -> int:
        """The place of the ready task that goes first. 0 is the default order."""

    def next_departure(self, arrival: Event) -> Trap | None:
        """A hold or a fault for the point that a task has just reached."""


class Learner(Protocol):
    def learn(self, outcome: Outcome) -> None:
        """Called after every run, whichever strategy made it."""


class Strategy(Protocol):
    """For one search."""

    def begin(self, run: Run, most_actions: int, like: Outcome | None) -> Choices:
        """Called before the nodes boot. With ``like``, it looks for a failure near that one."""


class Rotation(NamedTuple):
    # The strategy for each run.
    turns: Iterator[Strategy]
    learners: Sequence[Learner] = ()


MakeRotation = Callable[[Definition, Random], Rotation]


def begin_like(run: Run, random: Random, like: Outcome | None, uses_randomness: bool) -> None:
    for action in like.actions if like else ():
        for name, value in getattr(action.step, "arguments", {}).items():
            if isinstance(value, drawn):
                run.backend.prefer(name, value.choices)
    if uses_randomness and random.random() < 0.5:
        run.disturb(reseed(random.randint(1, 999)))


def after_timers(count: int) -> Callable[[], bool]:
    """For ``run.advance``, so that periodic work does not eat the run."""
    timers = itertools.count()
    return lambda: next(timers) >= count


def direct(
    strategy: Strategy, random: Random, most_actions: int, like: Outcome | None, run: Run
) -> None:
    run.backend.random = random
    choices, scheduler = strategy.begin(run, most_actions, like), run.scheduler
    scheduler.traps.next_departure = choices.next_departure
    scheduler.picks.next_task = choices.next_task
    run.boot()
    while run.uninitialized:
        run.call(call(random.choice(list(run.uninitialized))), fresh=True)
    while choices.next_action():
        if scheduler.steps > min(_LONG_RUN, scheduler.max_steps // 2) or _is_traced_enough(run):
            break
    end(run)


def _is_traced_enough(run: Run) -> bool:
    if not accesses.is_repeating:
        return False
    calls = Counter(each.step.rule for each in run.outcome.actions if isinstance(each.step, call))
    return all(calls[name] >= _TRACED_CALLS for name in run.definition.rules)
