"""What a search strategy is: it makes every choice in a run, and the executor does the rest."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Protocol

from holdback.core.ready import Identity
from holdback.core.steps import Trap, call
from holdback.core.trace import Event
from holdback.engine.ending import end
from holdback.engine.machine import Definition
from holdback.engine.outcome import Outcome
from holdback.engine.run import Run

# A run takes no more actions once it has had this many steps, or half of `max_steps`.
_LONG_RUN = 50_000


class Choices(Protocol):
    """For one run."""

    def next_action(self) -> bool:
        """Takes an action on the run, or returns False to end it."""

    def next_task(self, ready: Sequence[Identity]) -> int:
        """The place of the ready task that goes first. 0 is the default order."""

    def next_departure(self, arrival: Event) -> Trap | None:
        """A hold or a fault for the point that a task has just reached."""


class Strategy(Protocol):
    """For one search."""

    def begin(self, run: Run, most_actions: int, like: Outcome | None) -> Choices:
        """Called before the nodes boot. With ``like``, it looks for a failure near that one."""

    def learn(self, outcome: Outcome) -> None:
        """Called after every run, whichever strategy made it."""


MakeStrategy = Callable[[Definition, Random], Strategy]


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
        if len(scheduler.trace) > min(_LONG_RUN, scheduler.max_steps // 2):
            break
    end(run)
