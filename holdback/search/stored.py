"""Failing steps in Hypothesis's example database.

An entry is JSON: ``{"format": 1, "steps": ["call(\\"put\\", key=\\"a\\")", ...]}``. Each step is
written as in an example, and is parsed, never executed.
"""

import ast
import json
import os

from hypothesis.database import ExampleDatabase

from holdback.core.steps import STEP_TYPES, Step
from holdback.engine.arguments import drawn, draws, evaluate, ref
from holdback.engine.machine import checked_steps
from holdback.errors import UsageError

FORMAT = 1
_NAMES = {kind.__name__: kind for kind in (*STEP_TYPES, ref, drawn, draws)}


def encode(steps: list[Step]) -> bytes:
    return json.dumps({"format": FORMAT, "steps": [repr(step) for step in steps]}).encode()


def decode(entry: bytes) -> list[Step] | None:
    """None for an entry that is damaged, or from a later release."""
    try:
        document = json.loads(entry)
        if document["format"] != FORMAT:
            return None
        lines = [ast.parse(line, mode="eval").body for line in document["steps"]]
        return checked_steps([evaluate(line, _NAMES) for line in lines])
    except (ValueError, TypeError, LookupError, SyntaxError, RecursionError, UsageError):
        return None


def key_of(machine: type) -> bytes:
    """From the class's name alone, so that it survives edits."""
    name = f"{machine.__module__}.{machine.__qualname__}"
    if "<locals>" in name:
        # Classes from one function share that name; the test tells them apart.
        name += " " + os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
    return f"holdback {name}".encode()


class Stored:
    """One machine's entries: the shrunk ones, or those whose shrinking was cut short."""

    def __init__(
        self, database: ExampleDatabase | None, machine: type, shrunk: bool = True
    ) -> None:
        self._database = database
        self._key = key_of(machine) + b" unshrunk" * (not shrunk)

    def entries(self) -> list[tuple[bytes, list[Step]]]:
        """The readable ones, shortest first. The others are left as they are."""
        fetched = self._database.fetch(self._key) if self._database is not None else ()
        decoded = [(entry, decode(entry)) for entry in sorted(fetched, key=lambda e: (len(e), e))]
        return [(entry, steps) for entry, steps in decoded if steps is not None]

    def save(self, steps: list[Step]) -> None:
        if self._database is not None:
            self._database.save(self._key, encode(steps))

    def delete(self, entry: bytes) -> None:
        if self._database is not None:
            self._database.delete(self._key, entry)
