"""Failing steps in Hypothesis's example database.

An entry is JSON: ``{"format": 1, "steps": ["call(\\"put\\", key=\\"a\\")", ...]}``. Each step is
written as in an example, and is parsed, never executed. An optional field, ``"drawn"``, has an
item for each value in the steps' arguments: null, or its choices and its repr.
"""

import ast
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hypothesis.database import ExampleDatabase

from holdback.core.steps import STEP_TYPES, Step
from holdback.engine.arguments import drawn, draws, evaluate, readable, ref
from holdback.engine.machine import Definition, checked_steps
from holdback.engine.playback import play
from holdback.errors import UsageError
from holdback.search.recall import Recalled, Verdict, map_values

FORMAT = 1
_NAMES = {kind.__name__: kind for kind in (*STEP_TYPES, ref, drawn, draws)}
_DAMAGE = (ValueError, TypeError, LookupError, SyntaxError, RecursionError, UsageError)


def _values(steps: Sequence[Step]) -> list[Any]:
    values: list[Any] = []
    map_values(steps, values.append)
    return values


def encode(script: list[Step]) -> bytes:
    steps = map_values(script, readable)
    document: dict[str, object] = {"format": FORMAT, "steps": [repr(step) for step in steps]}
    origins = [[repr(v), v.text] if isinstance(v, drawn) else None for v in _values(script)]
    return json.dumps(document | ({"drawn": origins} if any(origins) else {})).encode()


def _parse(line: str) -> Any:
    return evaluate(ast.parse(line, mode="eval").body, _NAMES)


def decode(entry: bytes) -> list[Step] | None:
    """None for an entry that is damaged, or from a later release."""
    try:
        document = json.loads(entry)
        if document["format"] != FORMAT:
            return None
        return checked_steps([_parse(line) for line in document["steps"]])
    except _DAMAGE:
        return None


def _recalled(entry: bytes, steps: list[Step]) -> list[Recalled]:
    values = _values(steps)
    try:
        origins = zip(values, json.loads(entry)["drawn"], strict=True)
        return [
            Recalled(value, _parse(origin[0]).choices, origin[1] and str(origin[1]))
            if origin
            else Recalled(value, None, None)
            for value, origin in origins
        ]
    except (*_DAMAGE, AttributeError):
        return [Recalled(value, None, None) for value in values]


@dataclass
class Checked:
    """An entry, held against today's strategies."""

    verdict: Verdict
    # With today's choices for its values, wherever they were found.
    script: list[Step]

    @property
    def steps(self) -> list[Step]:
        return map_values(self.script, readable)


def check(definition: Definition, entry: bytes, steps: list[Step]) -> Checked:
    """Takes a run of its own, since a strategy in ``st.data()`` exists only there."""
    recalled = _recalled(entry, steps)
    if recalled:
        each = iter(recalled)
        play(definition, map_values(steps, lambda value: _unless_ref(value, next(each))))
    verdicts = (value.verdict for value in recalled if value.verdict is not Verdict.ALLOWED)
    arguments = (value.argument for value in recalled)
    return Checked(next(verdicts, Verdict.ALLOWED), map_values(steps, lambda _: next(arguments)))


def _unless_ref(value: Any, recalled: Recalled) -> Any:
    return value if isinstance(value, ref) else recalled


def current_test() -> str:
    """Its id, without the phase; empty outside pytest."""
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]


def key_of(machine: type, variant: str = "") -> bytes:
    """From the class's name alone, so that it survives edits."""
    name = f"{machine.__module__}.{machine.__qualname__}"
    if "<locals>" in name:
        # Classes from one function share that name; the test tells them apart.
        name += " " + current_test()
    return f"holdback {name}{variant and ' '}{variant}".encode()


class Stored:
    """One machine's entries: the shrunk ones, or those whose shrinking was cut short."""

    def __init__(
        self,
        database: ExampleDatabase | None,
        machine: type,
        shrunk: bool = True,
        variant: str = "",
    ) -> None:
        self._database = database
        self._key = key_of(machine, variant) + b" unshrunk" * (not shrunk)

    def entries(self) -> list[tuple[bytes, list[Step]]]:
        """The readable ones, shortest first. The others are left as they are."""
        fetched = self._database.fetch(self._key) if self._database is not None else ()
        decoded = [(entry, decode(entry)) for entry in sorted(fetched, key=lambda e: (len(e), e))]
        return [(entry, steps) for entry, steps in decoded if steps is not None]

    def save(self, script: list[Step]) -> bytes:
        entry = encode(script)
        if self._database is not None:
            self._database.save(self._key, entry)
        return entry

    def delete(self, entry: bytes) -> None:
        if self._database is not None:
            self._database.delete(self._key, entry)
