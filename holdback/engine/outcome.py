"""What a run did, and the list of steps that does it again."""

from __future__ import annotations

import dataclasses
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from holdback.core import frames
from holdback.core.patterns import pattern
from holdback.core.ready import Identity
from holdback.core.steps import RequestFault, Step, Trap, call, hold, land_late, prefer, release
from holdback.core.trace import Event
from holdback.core.traps import Placed
from holdback.engine import naming
from holdback.engine.arguments import readable
from holdback.engine.history import Operation


@dataclass
class Action:
    step: Step
    # The first arrival that belongs to it. The first action's include the nodes' boots.
    start: int
    released: Placed | None = None
    # The departures from the order of ready tasks, from the last action's end to this one's.
    picks: list[prefer] = field(default_factory=list)


@dataclass
class Outcome:
    trace: list[Event] = field(default_factory=list)
    error: BaseException | None = None
    # The invariant or eventual check that failed, if one did.
    check: str | None = None
    # assume() or a filter gave up on the run.
    rejected: bool = False
    # It got as far as the time that passes at the end of a run.
    waited: bool = False
    # Steps that matched nothing, each with the reason.
    stale: list[tuple[Step, str]] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    fired: list[Placed] = field(default_factory=list)
    arrivals: list[Event] = field(default_factory=list)
    repeated: set[int] = field(default_factory=set)
    # The first arrival after the last action.
    end: int = 0
    last_picks: list[prefer] = field(default_factory=list)
    used_randomness: bool = False
    read_clock: bool = False
    # The promises that applied at some time, and each call's name and whether it returned.
    checked: set[str] = field(default_factory=set)
    calls: list[tuple[str, bool]] = field(default_factory=list)
    # The state in modules that the test itself used, and that all nodes therefore shared.
    shared: set[str] = field(default_factory=set)
    # Attributes of the machine's own objects that threads used with no lock.
    unexplored: set[str] = field(default_factory=set)
    warnings: set[str] = field(default_factory=set)
    # By lane, for the lanes that are tasks.
    identities: dict[int, Identity] = field(default_factory=dict)
    # For each label given to Hypothesis's target(): the best score, and the actions taken by then.
    scores: dict[str, tuple[float, int]] = field(default_factory=dict)
    faults: Counter[str] = field(default_factory=Counter)
    words: set[str] = field(default_factory=set)
    seconds: float = 0
    # For a deadlock: who waits, for what, behind whom, and why.
    cycle: list[tuple[str, str, str, str]] = field(default_factory=list)
    # The lanes of those tasks.
    parties: set[int] = field(default_factory=set)
    # In a replay: how many arrivals there had been when each given step began.
    starts: list[int] = field(default_factory=list)
    # In a replay: some call had to wait for its precondition.
    delayed: bool = False
    notes: list[str] = field(default_factory=list)
    # For a machine with a reference; and whether its check gave up.
    history: list[Operation] = field(default_factory=list)
    is_undecided: bool = False
    # In a detailed run: what was logged or printed, each with its place in the trace.
    logs: list[tuple[int, Event]] = field(default_factory=list)
    # What Hypothesis's event() was given.
    events: list[str] = field(default_factory=list)

    def score(self, label: str, score: float) -> None:
        if label not in self.scores or score > self.scores[label][0]:
            self.scores[label] = (score, len(self.actions))

    def comparable(self) -> list[Event]:
        """What two runs of the same steps must agree on, whichever accesses were points."""
        return [e for e in self.trace if e.point.kind != "memory" or e.kind == "held"]

    def signature(self) -> tuple[object, ...] | None:
        """Equal for two runs that broke the same promise."""
        if self.error is None:
            return None
        if self.check or type(self.error).__module__.startswith("holdback"):
            return (type(self.error), self.check)
        place, traceback = None, self.error.__traceback__
        while traceback is not None:
            file = traceback.tb_frame.f_code.co_filename
            place = (file, traceback.tb_lineno) if frames.is_program(traceback.tb_frame) else place
            traceback = traceback.tb_next
        return (type(self.error), place)

    def script(self) -> list[Step]:
        """Exactly the steps that had an effect, each trap just before the action that fires it."""
        steps: list[Step] = []
        written: dict[Placed, Trap] = {}
        kept = [
            placed for placed in self.fired if not (placed.missed and isinstance(placed.step, hold))
        ]
        pending = kept[::-1]
        taken = {hold: set[int](), RequestFault: set(self.repeated)}
        still_open: list[Placed] = []
        windows = [*self.actions, None]
        for position, action in enumerate(windows):
            start = self.end if action is None else action.start
            later = windows[position + 1] if action is not None else None
            stop = len(self.arrivals) if action is None else later.start if later else self.end
            while pending and pending[-1].arrival < stop:
                placed = pending.pop()
                kind = RequestFault if isinstance(placed.step, RequestFault) else hold
                written[placed] = self._named(placed, start, taken[kind])
                taken[kind].add(placed.arrival)
                steps.append(written[placed])
                if isinstance(placed.step, hold | land_late) and not placed.missed:
                    still_open.append(placed)
            steps += self.last_picks if action is None else action.picks
            if action is None:
                break
            if action.released is None:
                steps.append(action.step)
            else:
                target = written[action.released].target
                same = [each for each in still_open if written[each].target == target]
                nth = same.index(action.released) + 1
                steps.append(release(target, nth=nth, tag=written[action.released].tag))
                still_open.remove(action.released)
        return steps

    def script_with(self, trap: Trap, arrival: int) -> list[Step]:
        """The script with one more trap, set for that arrival. Its target is filled in."""
        hits = getattr(trap, "times", 1)
        extra = Placed(trap, event=self.arrivals[arrival], arrival=arrival, hits=hits)
        fired = sorted([*self.fired, extra], key=lambda placed: placed.arrival)
        return dataclasses.replace(self, fired=fired).script()

    def _named(self, placed: Placed, start: int, taken: set[int]) -> Trap:
        step = placed.step
        assert placed.event is not None
        fault = step if isinstance(step, RequestFault) else None
        rivals = [
            event
            for index, event in enumerate(self.arrivals[start : placed.arrival], start)
            if index not in taken and (fault is None or fault.applies_to(event.point))
        ]
        counted = [
            (1 + sum(map(pattern(name).matches, rivals)), name)
            for name in naming.names(placed.event, self.words)
        ]
        nth, name = min(counted, key=lambda pair: pair[0])
        changes: dict[str, Any] = {"times": placed.hits} if fault else {}
        return dataclasses.replace(step, target=name, nth=nth, tag=placed.arrival, **changes)

    def example(self) -> list[Step]:
        """The script as a user keeps it."""
        return [
            call(step.rule, **{name: readable(value) for name, value in step.arguments.items()})
            if isinstance(step, call)
            else dataclasses.replace(step, tag=None)
            for step in self.script()
        ]
