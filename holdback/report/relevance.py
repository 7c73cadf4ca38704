"""Decides which events of a trace bear on its outcome. The terminal and the page fold the rest."""

import itertools
from collections.abc import Hashable, Iterator

from holdback.core import regions
from holdback.core.points import Point
from holdback.core.trace import Event
from holdback.engine.outcome import Outcome

_NOISE, _CONTEXT, _CHANGE, _STORY = range(4)
# Lesser events are shown if all fits in this many rows: fewer where the last step was a held one.
_ROOM, _ROOM_FOR_A_PLAIN_CAUSE, _ROOM_FOR_LOGS = 28, 14, 20


def until_failure(outcome: Outcome) -> list[Event]:
    """A deadlock is confirmed by letting time pass, but it is complete at its last wait."""
    trace = outcome.trace
    for index in range(len(trace) - 1, -1, -1) if outcome.parties else ():
        if trace[index].kind == "wait" and trace[index].lane in outcome.parties:
            return trace[: index + 1]
    return trace


def _topic(point: Point) -> regions.Regions:
    """What it is about. A remote store's keys under one top-level prefix count as one thing."""
    if point.kind != "request":
        return point.regions
    tops = ((region, *region[1].partition("/")) for region in point.regions)
    return tuple(
        regions.prefix(region[0], top + slash) if slash else region
        for region, top, slash, _ in tops
    )


def _scores(outcome: Outcome, trace: list[Event]) -> list[int]:
    aimed = [placed.event for placed in outcome.fired if placed.event]
    stored = [event for event in trace if event.kind == "point" and event.point.store]
    remote = [event for event in stored if event.point.kind == "request"]
    last = [e for e in remote or stored if e.point.faults or not remote][-1:]
    central = aimed + ([] if any(event.point.store for event in aimed) else last)
    topics = tuple({region for event in central for region in _topic(event.point)})
    involved = {e.lane for e in trace if e.point.kind == "call"} | {e.lane for e in aimed}
    aimed_at = set(map(id, aimed))
    scores, rule = [], ""
    for event in trace:
        point, is_party = event.point, event.lane in outcome.parties
        rule = event.what if event.kind == "action" else rule
        if event.kind == "log":
            score = _NOISE
        elif event.kind not in ("point", "wait", "resumed") or id(event) in aimed_at:
            score = _STORY
        elif event.kind == "wait":
            score = _STORY if is_party or point.kind in ("lock", "statement") else _NOISE
        elif point.kind == "call":
            score = _NOISE if (point.phase, point.subject) == ("request", rule) else _STORY
        elif point.kind == "memory":
            score = (
                _STORY
                if regions.overlap(point.regions, topics)
                else _CONTEXT * (not point.is_routine)
            )
        elif point.phase != "request" or (point.is_routine and point.store):
            score = _NOISE
        elif regions.overlap(point.regions, topics) or (is_party and point.regions):
            score = _STORY
        elif point.kind == "request":
            score = _CONTEXT * (event.lane in involved or bool(point.writes))
            score = _CHANGE if event.lane in involved and point.writes else score
        else:
            score = _CONTEXT if point.regions and not remote else _NOISE
        scores.append(score)
    return scores


def _inner_turns(trace: list[Event]) -> Iterator[int]:
    """Of a loop on memory and locks, all but its first and last turn between two actions."""
    places: dict[Hashable, list[int]] = {}
    action = 0
    for index, event in enumerate(trace):
        action += event.kind == "action"
        if event.kind == "point" and event.point.kind in ("memory", "lock", "sync"):
            places.setdefault((action, event.lane, event.what, event.source), []).append(index)
    return (index for same in places.values() for index in same[1:-1])


def unfolded(outcome: Outcome) -> set[int]:
    """The places in the trace of the events to show."""
    trace = until_failure(outcome)
    scores = _scores(outcome, trace)
    for index in _inner_turns(trace):
        scores[index] = _NOISE
    is_plain = any(placed.event in trace[-1:] for placed in outcome.fired)
    room = _ROOM_FOR_A_PLAIN_CAUSE if is_plain else _ROOM
    fitting = (level for level in (_CONTEXT, _CHANGE) if sum(s >= level for s in scores) <= room)
    least = next(fitting, _STORY)

    def sameness(index: int) -> Hashable:
        event = trace[index]
        return str(event) if event.lane and event.point.kind != "call" else index

    # Of a task's repeated operation, the first and the last tell the story.
    logs = [index for index, event in enumerate(trace) if event.kind == "log"]
    steps = [index for index, event in enumerate(trace) if event.kind != "log"]
    shown = {*steps[-1:], *logs[-_ROOM_FOR_LOGS:]}
    chosen = (index for index, score in enumerate(scores) if score >= least)
    for _, group in itertools.groupby(chosen, sameness):
        same = list(group)
        shown |= {same[0], same[-1]}
    return shown
