"""Goes back to where an earlier run reached something rare, and searches on from there.

Rare is an operation, or a store's answer, that few runs have had, as in FairFuzz (Lemieux and Sen,
ASE 2018). The best score that was given to Hypothesis's ``target()`` counts too.
"""

import bisect
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from holdback.core import steps as s
from holdback.engine.outcome import Outcome
from holdback.engine.playback import Playback
from holdback.engine.run import Run
from holdback.search.strategies.aimed_departures import AimedDepartures
from holdback.search.strategies.resources import Resource, is_a_gate, operation_of
from holdback.search.strategies.rounds import InRounds
from holdback.search.strategy import Choices

Feature = tuple[str, str, str]
_MOST_FEATURES = 2000
# Where the actions so far leave no room, this many are still taken.
_SPARE_ACTIONS = 6
_MANY = re.compile(r"\d{2,}|[2-9]")


@dataclass
class _Place:
    """The steps up to an action that reached something, and those of the action itself."""

    before: list[s.Step]
    last: list[s.Step]
    operations: Resource = frozenset()
    visits: int = 0


def _place(outcome: Outcome, action: int, operations: Resource = frozenset()) -> _Place:
    script = outcome.script()
    ends = [0] + [n for n, step in enumerate(script, 1) if not isinstance(step, s.Trap | s.prefer)]
    return _Place(script[: ends[action]], script[ends[action] : ends[action + 1]], operations)


class Onward:
    def __init__(self, random: Random, aimed: AimedDepartures, walks: Sequence[InRounds]) -> None:
        self._random, self._aimed, self._walks = random, aimed, walks
        self._runs = 0
        self._is_own_run = False
        self._hits: Counter[Feature] = Counter()
        self._features: dict[Feature, Feature] = {}
        # Each with the features that it was the first to reach.
        self._places: list[tuple[_Place, list[Feature]]] = []
        self._best: dict[str, tuple[float, _Place]] = {}

    def learn(self, outcome: Outcome) -> None:
        is_own_run, self._is_own_run = self._is_own_run, False
        if outcome.error is not None or outcome.rejected or not outcome.actions:
            return
        self._runs += 1
        for label, (score, actions) in outcome.scores.items():
            if actions and (label not in self._best or score > self._best[label][0]):
                self._best[label] = (score, _place(outcome, actions - 1))
        starts = [action.start for action in outcome.actions]
        new: dict[int, list[Feature]] = {}
        for feature, arrival in self._features_of(outcome).items():
            if feature not in self._hits and len(self._hits) < _MOST_FEATURES:
                new.setdefault(bisect.bisect_right(starts, arrival) - 1, []).append(feature)
                self._hits[feature] = 1
            elif feature in self._hits:
                self._hits[feature] += not is_own_run
        for action, features in new.items() if self._runs > 1 else ():
            operations = frozenset(operation for _, operation, _ in features)
            self._places.append((_place(outcome, action, operations), features))

    def _features_of(self, outcome: Outcome) -> dict[Feature, int]:
        """Each with its first arrival."""
        exact = {
            (each.task, each.what, each.result if each.point.store and not each.fate else ""): index
            for index, each in reversed(list(enumerate(outcome.arrivals[: outcome.end])))
        }
        found: dict[Feature, int] = {}
        if len(self._features) > 10 * _MOST_FEATURES:
            self._features.clear()
        for key, index in exact.items():
            if (feature := self._features.get(key)) is None:
                arrival = outcome.arrivals[index]
                is_news = is_a_gate(arrival) and not arrival.point.is_routine
                operation = operation_of(arrival, outcome.words) if is_news else ""
                # What follows a # is a checksum, which would make every answer a rare one.
                answer = _MANY.sub("2", key[2].partition("#")[0][:12])
                feature = self._features[key] = (key[0], operation, answer)
            if feature[1]:
                found[feature] = min(index, found.get(feature, index))
        return found

    def _choose(self) -> _Place | None:
        if self._best and (not self._places or self._random.random() < 0.7):
            return self._random.choice(list(self._best.values()))[1]
        weights = [
            len(features) ** 0.5
            / (min(map(self._hits.__getitem__, features)) + place.visits / 4) ** 2
            for place, features in self._places
        ]
        return self._random.choices(self._places, weights)[0][0] if weights else None

    def begin(self, run: Run, most_actions: int, like: Outcome | None) -> Choices:
        random, place = self._random, None if like else self._choose()
        if place is None:
            return self._aimed.begin(run, most_actions, like)
        place.visits += 1
        self._is_own_run = True
        is_raced = bool(place.operations) and random.random() < 0.6
        steps = place.before + place.last * (not is_raced)
        Playback(steps, patient=False, brief=True).take_all(run)
        taken = sum(not isinstance(each, s.Trap | s.release | s.prefer) for each in steps)
        left = max(most_actions - taken, min(_SPARE_ACTIONS, most_actions) * is_raced)
        if not is_raced:
            return self._aimed.choices(run, left)
        rounds = random.choice(self._walks).choices(run, left)
        single = frozenset([random.choice(sorted(place.operations))])
        rounds.aim_at(random.choice((place.operations, single)))
        # If it was a release that reached it, the call that was held is under way already.
        rounds.first_call = place.last[-1] if isinstance(place.last[-1], s.call) else None
        return rounds
