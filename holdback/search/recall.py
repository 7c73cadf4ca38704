"""Whether a strategy, as it is today, still gives a value that it gave before.

A strategy is any code, so this cannot always be decided. A yes rests on choices that give the
value. A no rests on having tried all choices, or on Hypothesis's own proof.
"""

import difflib
import enum
import heapq
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from holdback.core.steps import Step, call, quote
from holdback.engine.arguments import Deferred, Unavailable, drawn, draws, readable, ref
from holdback.engine.backend import Backend, Place
from holdback.private import hypothesis, hypothesis_inverse

Choices = tuple[Any, ...]
# For one value. A draw counts as five choices, so that this is about half a second.
_MOST_CHOICES, _CHOICES_PER_DRAW = 12_000, 5
_WIDEST_RANGE = 1024
_COMPARED_CHARACTERS = 200
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class Verdict(enum.Enum):
    # Also when nothing suggests that the strategy has changed.
    ALLOWED = enum.auto()
    EXCLUDED = enum.auto()
    # Its choices now give something else, and no others were found that give it.
    NOT_FOUND = enum.auto()


def map_values(steps: Sequence[Step], change: Callable[[Any], Any]) -> list[Step]:
    """The steps with each argument changed, or each of its values if it is ``draws``."""

    def changed(argument: Any) -> Any:
        if isinstance(argument, draws):
            return draws(*map(change, argument.values))
        return change(argument)

    return [
        step.but({name: changed(value) for name, value in step.arguments.items()}, step.tag)
        if isinstance(step, call)
        else step
        for step in steps
    ]


class Recalled(Deferred):
    """An argument that looks for its choices when a run reaches it.

    ``written`` is as in an example. ``choices`` once gave it, and ``text`` was then its repr.
    """

    def __init__(self, written: Any, choices: Choices | None, text: str | None) -> None:
        self._is_literal = not isinstance(written, drawn | ref)
        self._choices = choices
        self._text = quote(written) if self._is_literal else text
        self.written = written
        self.verdict = Verdict.ALLOWED
        # What to replay: ``drawn`` once its choices are found, and until then as written.
        self.argument = written

    @classmethod
    def of(cls, value: drawn) -> "Recalled":
        return cls(readable(value), value.choices, value.text)

    def decide(self, strategy: Any, machine: Any) -> Any:
        if self._text is None:
            return self.argument
        hints = [*(self._choices or ()), *(_atoms(self.written) if self._is_literal else ())]
        search = _Search(strategy, machine, hints)
        first = search.draw(self._choices or ())
        if search.draw(self._choices or ()).text != first.text:
            return self.argument  # it draws on more than its choices, such as a counter
        guess = hypothesis_inverse.choices_for(strategy, self.written) if self._is_literal else ()
        guesses = [search.draw(guess)] if guess else []
        for trial in itertools.chain([first], guesses, search.trials(self._text)):
            if self._is_given_by(trial):
                self.argument = drawn(*trial.choices)
                self.argument.text, self.argument.value = self._text, trial.value
                return self.argument
        if self._is_literal and (guess is None or search.is_complete):
            self.verdict = Verdict.EXCLUDED
        elif self._is_literal and self._choices is not None:
            self.verdict = Verdict.NOT_FOUND
        else:  # whatever `drawn` gives is the strategy's own
            return self.argument
        raise Unavailable(f"its strategy does not give {self._text}")

    def _is_given_by(self, trial: "_Trial") -> bool:
        if trial.text is None or self._text is None:
            return False
        if _ADDRESS.sub("", trial.text) == _ADDRESS.sub("", self._text):
            return not self._is_literal or trial.text == self._text
        # A dict's text also depends on the order of its keys.
        return self._is_literal and "{" in self._text and _equal(trial.value, self.written)


def _equal(first: Any, second: Any) -> bool:
    try:
        return type(first) is type(second) and bool(first == second)
    except Exception:
        return False


def _atoms(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        for item in sorted(value, key=quote) if isinstance(value, set | frozenset) else value:
            yield from _atoms(item)
    else:
        yield value


@dataclass
class _Trial:
    # None if the strategy gave up on these choices.
    text: str | None = None
    value: Any = None
    choices: list[Any] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)


class _Search:
    """Walks a strategy's tree of choices, going on first from the values most like the wanted."""

    def __init__(self, strategy: Any, machine: Any, hints: list[Any]) -> None:
        self._strategy, self._machine, self._hints = strategy, machine, hints
        self._work = 0
        self._skipped_some = False
        # Every value that the strategy can give was seen.
        self.is_complete = False

    def draw(self, choices: Sequence[Any]) -> _Trial:
        data, context = hypothesis.test_case(Backend, False)
        hypothesis.draw_bundles_from(self._machine, data)
        trial = _Trial()
        bundles = [(each, each[:]) for each in self._machine.bundles.values()]
        try:
            with context:
                trial.value, _ = data.provider.draw(self._strategy, "", choices)
            trial.text = quote(trial.value)
        except hypothesis.REJECTIONS:
            pass
        except Exception:
            self._skipped_some = True
        trial.choices, trial.places = data.provider.choices, data.provider.places
        for bundle, before in bundles:  # consumes() takes from them
            bundle[:] = before
        self._work += _CHOICES_PER_DRAW + len(trial.choices)
        return trial

    def trials(self, wanted: str) -> Iterator[_Trial]:
        likeness = difflib.SequenceMatcher(b=wanted[:_COMPARED_CHARACTERS], autojunk=False)
        order = itertools.count(1)
        pending: list[tuple[float, int, Iterator[list[list[Any]]]]] = [(0, 0, iter([[[]]]))]
        while pending:
            if (prefixes := next(pending[0][2], None)) is None:
                heapq.heappop(pending)
            for prefix in prefixes or ():
                if self._work > _MOST_CHOICES:
                    return
                yield (trial := self.draw(prefix))
                likeness.set_seq1((trial.text or "")[:_COMPARED_CHARACTERS])
                branches = self._branches(trial, len(prefix))
                heapq.heappush(pending, (-likeness.ratio(), next(order), branches))
        self.is_complete = not self._skipped_some

    def _branches(self, trial: _Trial, start: int) -> Iterator[list[list[Any]]]:
        """For each choice from ``start`` on, the prefixes that first differ there."""
        for index in range(start, len(trial.choices)):
            taken, options = repr(trial.choices[index]), self._options(*trial.places[index])
            yield [[*trial.choices[:index], each] for each in options if repr(each) != taken]

    def _options(self, kind: str, constraints: Any) -> list[Any]:
        options = [*self._hints, False, True]
        if kind == "integer" and _is_narrow(constraints["min_value"], constraints["max_value"]):
            options += range(constraints["min_value"], constraints["max_value"] + 1)
        elif kind != "boolean":
            self._skipped_some = True
        permitted = (each for each in options if hypothesis.permitted(each, kind, constraints))
        return list({repr(each): each for each in permitted}.values())


def _is_narrow(low: int | None, high: int | None) -> bool:
    return low is not None and high is not None and high - low < _WIDEST_RANGE
