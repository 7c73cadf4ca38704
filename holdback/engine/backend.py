"""holdback's Hypothesis backend.

Races need several calls to agree on a key and differ in the rest, so this draws evenly from
small ranges and, at a rate that each run picks for each argument, repeats earlier values.
"""

from collections import deque
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from holdback.private import hypothesis

Place = tuple[str, Any]
_SMALL_RANGE = 4096
# Hypothesis's own engine is what tries zero and the empty string; its provider seldom draws them.
_SIMPLEST_ODDS = 0.03
_REUSE_RATES = (0.0, 0.3, 0.7, 0.95)


class Backend(hypothesis.Provider):
    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.data = data
        # None in a replay.
        self.random: Random | None = None
        self._fed: deque[Any] | None = None
        self._is_drawing = False
        # For the last value drawn: its choices, and the kind and the constraints of each.
        self.choices: list[Any] = []
        self.places: list[Place] = []
        self._reuse_rates: dict[str, float] = {}
        self._earlier: dict[str, list[tuple[Any, ...]]] = {}

    def draw(
        self, strategy: Any, name: str, choices: Sequence[Any] | None
    ) -> tuple[Any, tuple[Any, ...]]:
        """A value, from these choices or from new ones, and the choices that really made it."""
        earlier = self._earlier.setdefault(name, [])
        if choices is None and self.random is not None:
            rate = self._reuse_rates.setdefault(name, self.random.choice(_REUSE_RATES))
            if earlier and self.random.random() < rate:
                choices = self.random.choice(earlier)
        own_random = self._random
        if self.random is not None:
            self.use_random(self.random)
        self._fed = None if choices is None else deque(choices)
        self._is_drawing, self.choices, self.places = True, [], []
        try:
            value = self.data.draw(strategy)
        finally:
            # Values that draw later, as st.randoms() does, get the same stream in every run.
            self._fed, self._is_drawing = None, False
            self._random = own_random
        earlier.append(tuple(self.choices))
        return value, earlier[-1]

    def prefer(self, name: str, choices: tuple[Any, ...]) -> None:
        self._earlier.setdefault(name, []).append(choices)
        self._reuse_rates[name] = _REUSE_RATES[-1]

    def choose(self, kind: str, constraints: Any, default: Callable[[], Any]) -> Any:
        if not self._is_drawing:
            return default()
        value = self._fed.popleft() if self._fed else None
        if value is None or not hypothesis.permitted(value, kind, constraints):
            self._is_drawing = False  # drawing a string makes draws of its own
            try:
                value = self._fresh(kind, constraints, default)
            finally:
                self._is_drawing = True
        self.choices.append(value)
        self.places.append((kind, constraints))
        return value

    def _fresh(self, kind: str, constraints: Any, default: Callable[[], Any]) -> Any:
        if self.random is None:
            return hypothesis.simplest(kind, constraints)
        if kind == "integer" and not constraints["weights"]:
            low, high = constraints["min_value"], constraints["max_value"]
            if low is not None and high is not None and high - low < _SMALL_RANGE:
                return self.random.randint(low, high)
        if kind != "boolean" and self.random.random() < _SIMPLEST_ODDS:
            return hypothesis.simplest(kind, constraints)
        return default()
