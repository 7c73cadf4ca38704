"""The first things to try on a long run. They are short, so each costs little if it passes."""

from collections.abc import Iterator

from holdback.core import steps as s
from holdback.core.steps import Steps
from holdback.engine.arguments import drawn

_LEAST_ACTIONS = 4


def _by_action(steps: Steps) -> list[Steps]:
    """Each action comes last in its list, after the traps that it fires."""
    groups: list[Steps] = [[]]
    for step in steps:
        groups[-1].append(step)
        groups += [] if isinstance(step, s.Trap | s.prefer) else [[]]
    return [group for group in groups if group]


def _about(groups: list[Steps], name: str, value: drawn) -> list[Steps]:
    """Without the calls that have another value for that argument, or none."""
    return [
        group
        for group in groups
        if not isinstance(last := group[-1], s.call) or last.arguments.get(name) == value
    ]


def excerpts(steps: Steps, failed_at_the_end: bool) -> Iterator[Steps]:
    """Its last few actions, and those about one key. The shortest come first."""
    groups = _by_action(steps)
    calls = [step for step in steps if isinstance(step, s.call)]
    keys = {
        (name, value): None
        for call in calls[-_LEAST_ACTIONS if failed_at_the_end else -1 :]
        for name, value in call.arguments.items()
        if isinstance(value, drawn)
    }
    found = []
    for kept in [groups, *(_about(groups, *key) for key in keys)]:
        count = _LEAST_ACTIONS
        while count <= len(kept) // 2:
            found.append(kept[-count:])
            count *= 2
        found += [kept] * (len(groups) > 2 * _LEAST_ACTIONS and len(kept) < len(groups))
    for kept in sorted(found, key=len):
        if any(isinstance(group[-1], s.call) for group in kept):
            yield [step for group in kept for step in group]
