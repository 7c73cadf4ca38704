"""Ways to shrink a run that has many holds: fewer switches, or another task first.

A hold counts matches from its own place in the list, so deleting one moves those after it. Here
each is tied to its task instead.
"""

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Iterator

from holdback.core import steps as s
from holdback.core.patterns import exact_name
from holdback.core.steps import Steps
from holdback.core.trace import Event
from holdback.engine.outcome import Outcome
from holdback.engine.run import Run

# A lane, an operation, and which time it is that the lane has come to that.
Anchor = tuple[int, str, int]
_MOST_KEPT = 12


@dataclasses.dataclass
class Schedule:
    # All but the holds. Each release has its hold's tag.
    steps: Steps
    tags: dict[Anchor, int]

    @classmethod
    def of(cls, outcome: Outcome, steps: Steps) -> "Schedule":
        held = {step.tag for step in steps if isinstance(step, s.hold)}
        counts, tags = Counter[tuple[int, str]](), {}
        for index, arrival in enumerate(outcome.arrivals[: outcome.end]):
            counts[arrival.lane, arrival.what] += 1
            if index in held:
                tags[arrival.lane, arrival.what, counts[arrival.lane, arrival.what]] = index
        anchored = set(tags.values())
        return cls([e for e in steps if not (isinstance(e, s.hold) and e.tag in anchored)], tags)

    @contextlib.contextmanager
    def watch(self, run: Run) -> Iterator[None]:
        counts = Counter[tuple[int, str]]()

        def next_departure(arrival: Event) -> s.Trap | None:
            counts[arrival.lane, arrival.what] += 1
            tag = self.tags.get((arrival.lane, arrival.what, counts[arrival.lane, arrival.what]))
            return None if tag is None else s.hold(exact_name(arrival), tag=tag)

        run.traps.next_departure = next_departure
        yield

    def without(self, gone: set[int], released: dict[int, int] | None = None) -> "Schedule":
        """``released`` gives a deleted hold's release to another hold, in place of its own."""
        moved, steps = released or {}, []
        for step in self.steps:
            if not isinstance(step, s.release):
                steps.append(step)
            elif step.tag in moved:
                steps.append(dataclasses.replace(step, tag=moved[step.tag]))
            elif step.tag not in gone and step.tag not in moved.values():
                steps.append(step)
        return Schedule(steps, {at: tag for at, tag in self.tags.items() if tag not in gone})

    def simpler(self, size: int, start: int) -> Iterator["Schedule"]:
        """Without so many holds from that one on: their tasks go on sooner, or later."""
        chunk = list(self.tags.items())[start : start + size]
        yield self.without({tag for _, tag in chunk})
        (lane, *_), tag = chunk[0]
        earlier = [each for at, each in self.tags.items() if at[0] == lane and each < tag]
        if size == 1 and earlier:
            yield self.without({tag}, {tag: earlier[-1]})


def with_fewer_holds(current: Callable[[], Schedule], attempt: Callable[[Schedule], bool]) -> None:
    size = len(current().tags) // 2
    while size and len(current().tags) > 1:
        start, improved = len(current().tags), False
        while (start := min(start, len(current().tags))) > 0:
            start = max(0, start - size)
            improved |= any(map(attempt, current().simpler(size, start)))
        size = 1 if size == 1 and improved else size // 2


def with_tasks_first(outcome: Outcome, steps: Steps) -> Iterator[Schedule]:
    """Many holds often only keep the other tasks behind one or two."""
    whole = Schedule.of(outcome, [step for step in steps if not isinstance(step, s.prefer)])
    lanes = [e.lane for e in outcome.trace if e.lane in outcome.identities and e.kind == "point"]
    released = [a.released.event.lane for a in outcome.actions if a.released and a.released.event]
    held = {at[0] for at in whole.tags}
    unheld = [lane for lane in dict.fromkeys(lanes[::-1]) if lane not in held]
    failing = outcome.trace[-1].lane if outcome.trace else 0
    leaders = [[], [failing], released[:1], unheld[:1], list(dict.fromkeys(released))[:2]]
    by_name = {at[1:]: (at, tag) for at, tag in reversed(whole.tags.items())}
    first_call = next((n for n, step in enumerate(whole.steps) if isinstance(step, s.call)), 0)
    for kept, front in itertools.product([None, *by_name.values()][:_MOST_KEPT], leaders):
        rest = whole.without(set(whole.tags.values()) - {kept and kept[1]})
        order = dict.fromkeys([kept[0][0], *front] if kept and front else front)
        tasks = (outcome.identities[lane] for lane in order if lane in outcome.identities)
        prefers = [s.prefer(f"{task.node}/{task.name}", nth=task.nth) for task in tasks]
        for place in (first_call, 0)[: 1 + (first_call > 0)]:
            yield Schedule([*rest.steps[:place], *prefers, *rest.steps[place:]], rest.tags)
