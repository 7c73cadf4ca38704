"""Decides which events of a trace bear on its outcome. The terminal and the page fold the rest."""

from holdback.core.trace import Event
from holdback.engine.outcome import Outcome

_QUIET_STORES = ("", "SQLite")


def until_failure(outcome: Outcome) -> list[Event]:
    """A deadlock is confirmed by letting time pass, but it is complete at its last wait."""
    trace = outcome.trace
    parties = {edge[0] for edge in outcome.cycle}
    for index in range(len(trace) - 1, -1, -1) if parties else ():
        if trace[index].kind == "wait" and f"{trace[index].node}/{trace[index].task}" in parties:
            return trace[: index + 1]
    return trace


def scores(outcome: Outcome) -> list[int]:
    """For each event: 2 if the story needs it, 1 if it gives context, 0 if it is noise."""
    trace = until_failure(outcome)
    aimed = {id(placed.point) for placed in outcome.fired}
    points = [event for event in trace if event.kind == "point"]
    stored = [event for event in points if event.store and event.store != "client"]
    central = [event for event in trace if id(event) in aimed or event.kind == "held"]
    central += [event for event in stored[-1:] if outcome.error is not None]
    resources = {event.resource for event in central} - {None}
    callers = {event.lane for event in points if event.store == "client"}
    parties = {edge[0] for edge in outcome.cycle}
    has_remote = any(event.store not in _QUIET_STORES for event in stored)
    scores = []
    for event in trace:
        mirrors = event.what.startswith(("reply to ", "after ")) and event.store != "client"
        party = f"{event.node}/{event.task}" in parties
        if event.kind in ("action", "held", "note") or id(event) in aimed:
            score = 2
        elif event.kind == "wait":
            score = (
                2 if party or event.what.startswith(("the lock", "the Lock", "the RLock")) else 0
            )
        elif event.store == "client":
            score = 2 if event.what.startswith("reply to ") else 0
        elif mirrors:
            score = 0
        elif event.resource in resources or (party and event.resource is not None):
            score = 2
        elif event.store not in _QUIET_STORES:
            score = 1 if event.lane in callers or event.writes else 0
        else:
            score = int(not has_remote and event.resource is not None)
        scores.append(score)
    if scores and outcome.error is not None:
        scores[-1] = 2
    return scores
