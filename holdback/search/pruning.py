"""The last stage of shrinking, on the steps as they are printed and as a user replays them.

The shrinker's own replays take short cuts: they end early, drop calls that must wait, and tie
steps together by tags. It also keeps a step whose deletion would worsen the rank.
"""

import dataclasses
from collections.abc import Callable, Iterator

from holdback.core import steps as s
from holdback.core.steps import Steps
from holdback.engine.arguments import drawn, draws, ref
from holdback.engine.outcome import Outcome
from holdback.search.recall import Recalled, map_values


@dataclasses.dataclass
class _Replayed(Outcome):
    """A run whose script is the very list that it was played from."""

    steps: Steps = dataclasses.field(default_factory=list)

    def script(self) -> Steps:
        return list(self.steps)


class Pruner:
    """``replay`` gives the run of some steps, if it ends in the failure that is being shrunk."""

    def __init__(self, replay: Callable[[Steps], Outcome | None]) -> None:
        self._replay = replay
        self._results: dict[str, Outcome | None] = {}

    def prune(self, failing: Outcome) -> Outcome | None:
        """None if the run's printed steps do not fail as it did."""
        best = None
        written = self._written_out(failing)
        while written is not None:
            pruned = written
            while shorter := next(filter(None, map(self._run, _deletions(pruned.script()))), None):
                pruned = shorter
            gained = best is None or _length(pruned.script()) < _length(best.script())
            if best is None or _length(pruned.script()) <= _length(best.script()):
                best = pruned
            if pruned is written or not gained:
                break
            written = self._written_out(pruned)
        return best

    def _written_out(self, failing: Outcome) -> Outcome | None:
        """The end of a run releases what is held, but a reader should see it happen."""
        steps = Outcome.script(failing)
        released = {step.tag for step in steps if isinstance(step, s.release)}
        held = [step for step in steps if isinstance(step, s.hold | s.land_late)]
        missing = [s.release(step.target) for step in held if step.tag not in released]
        spelled = self._run(_untagged([*steps, *missing]))
        if missing and spelled is not None and spelled.faults == failing.faults:
            # Only the releases that came before the failure, and had an effect.
            if (effective := self._run(_untagged(Outcome.script(spelled)))) is not None:
                return effective
        return self._run(_untagged(steps))

    def _run(self, steps: Steps) -> Outcome | None:
        key = repr(steps)
        if key not in self._results:
            outcome = self._replay(asked := _with_draws_recalled(steps))
            if outcome is not None:
                found = map_values(asked, lambda v: v.argument if isinstance(v, Recalled) else v)
                fields = {f.name: getattr(outcome, f.name) for f in dataclasses.fields(outcome)}
                outcome = _Replayed(**fields, steps=found)
            self._results[key] = outcome
        return self._results[key]


def _with_draws_recalled(steps: Steps) -> Steps:
    """What ``st.data()`` draws from may depend on a deleted step, and the values must not."""

    def recalled(argument: object) -> object:
        if not isinstance(argument, draws):
            return argument
        return draws(*(Recalled.of(v) if isinstance(v, drawn) else v for v in argument.values))

    return [
        step.but({name: recalled(value) for name, value in step.arguments.items()}, None)
        if isinstance(step, s.call)
        else step
        for step in steps
    ]


def _untagged(steps: Steps) -> Steps:
    plain = map_values(steps, lambda v: ref(v.bundle, v.index) if isinstance(v, ref) else v)
    return [
        step.but(step.arguments, None)
        if isinstance(step, s.call)
        else dataclasses.replace(step, tag=None)
        for step in plain
    ]


def _length(steps: Steps) -> int:
    """Without the releases at the end."""
    return max((n for n, step in enumerate(steps, 1) if not isinstance(step, s.release)), default=0)


def _deletions(steps: Steps) -> Iterator[Steps]:
    for index in reversed(range(_length(steps))):
        step, before, after = steps[index], steps[:index], steps[index + 1 :]
        if isinstance(step, s.hold | s.land_late):
            releases = [
                place
                for place, other in enumerate(after)
                if isinstance(other, s.release) and other.target == step.target
            ]
            yield from ([*before, *after[:place], *after[place + 1 :]] for place in releases)
            if releases and sum(isinstance(each, s.hold | s.land_late) for each in steps) == 1:
                continue  # its release, left alone, would name nothing
        yield [*before, *after]
