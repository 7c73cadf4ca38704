"""Decides which events of a trace bear on its outcome. The terminal and the page fold the rest."""

import itertools
from collections.abc import Hashable

from holdback.core.trace import Event
from holdback.engine.outcome import Outcome

_NOISE, _CONTEXT, _CHANGE, _STORY = range(4)
_LOCAL_STORES = ("", "SQLite")
_HOUSEKEEPING = ("PRAGMA ", "CREATE TABLE", "CREATE INDEX", "SET ", "(empty)", "connect")
_LOCKS = ("the lock", "the Lock", "the RLock")
# Lesser events are shown if all fits in this many rows: fewer where the last step was a held one.
_ROOM, _ROOM_FOR_A_PLAIN_CAUSE = 28, 14


def until_failure(outcome: Outcome) -> list[Event]:
    """A deadlock is confirmed by letting time pass, but it is complete at its last wait."""
    trace = outcome.trace
    parties = {edge[0] for edge in outcome.cycle}
    for index in range(len(trace) - 1, -1, -1) if parties else ():
        if trace[index].kind == "wait" and f"{trace[index].node}/{trace[index].task}" in parties:
            return trace[: index + 1]
    return trace


def _subject(event: Event) -> Hashable:
    """What the event is about. Keys under one top-level prefix count as one thing."""
    prefix, slash, _ = event.what.rpartition(" ")[2].partition("/")
    return (event.store, prefix) if slash and event.faults else event.resource


def _scores(outcome: Outcome, trace: list[Event]) -> list[int]:
    aimed = [placed.point for placed in outcome.fired if placed.point]
    stored = [e for e in trace if e.kind == "point" and e.store not in ("", "client")]
    remote = [event for event in stored if event.store not in _LOCAL_STORES]
    last = [e for e in remote or stored if e.faults or not remote][-1:]
    at_stores = [point for point in aimed if point.store not in ("", "client")]
    subjects = {_subject(e) for e in aimed + ([] if at_stores else last)} - {None}
    callers = {event.lane for event in trace if event.store == "client"}
    involved, aimed_at = callers | {point.lane for point in aimed}, set(map(id, aimed))
    parties = {edge[0] for edge in outcome.cycle}
    scores, action, writers = [], None, set()
    for event in trace:
        is_party = f"{event.node}/{event.task}" in parties
        action = event if event.kind == "action" else action
        is_remark = event.kind == "note" and not event.what.startswith("goes on with")
        is_idle_commit = event.what == "COMMIT" and event.lane not in writers
        if event.what == "COMMIT":
            writers.discard(event.lane)
        elif event.writes and not event.what.startswith("SELECT"):
            writers.add(event.lane)
        if event.kind in ("action", "held") or is_remark or id(event) in aimed_at:
            score = _STORY
        elif event.kind == "wait":
            score = _STORY if is_party or event.what.startswith(_LOCKS) else _NOISE
        elif event.store == "client":
            repeats_rule = action is not None and event.what == f"call {action.what}"
            score = _NOISE if repeats_rule else _STORY
        elif event.what.startswith(("reply to ", "after ", *_HOUSEKEEPING)) or is_idle_commit:
            score = _NOISE
        elif _subject(event) in subjects or (is_party and event.resource is not None):
            score = _STORY
        elif event.store not in _LOCAL_STORES:
            score = _CONTEXT * (event.lane in involved or event.writes)
            score = _CHANGE if event.lane in involved and event.writes else score
        else:
            score = _CONTEXT if event.resource is not None and not remote else _NOISE
        scores.append(score)
    return scores


def unfolded(outcome: Outcome) -> set[int]:
    """The places in the trace of the events to show."""
    trace = until_failure(outcome)
    scores = _scores(outcome, trace)
    is_plain = any(placed.point in trace[-1:] for placed in outcome.fired)
    room = _ROOM_FOR_A_PLAIN_CAUSE if is_plain else _ROOM
    fitting = (level for level in (_CONTEXT, _CHANGE) if sum(s >= level for s in scores) <= room)
    least = next(fitting, _STORY)

    def sameness(index: int) -> Hashable:
        event = trace[index]
        return str(event) if event.lane and event.store != "client" else index

    # Of a task's repeated operation, the first and the last tell the story.
    shown = {len(trace) - 1}
    chosen = (index for index, score in enumerate(scores) if score >= least)
    for _, group in itertools.groupby(chosen, sameness):
        same = list(group)
        shown |= {same[0], same[-1]}
    return shown
