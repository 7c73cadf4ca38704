"""Names a point so that the name outlives other values, unrelated edits and the fix."""

import functools
import re

from holdback.core.addresses import hide_addresses
from holdback.core.trace import Event

_LONGEST = 64
# A word with a digit in it, unless it is a statement's $1. "part7" keeps its "part".
_GENERATED = re.compile(r"(?<![$A-Za-z0-9])(?:([A-Za-z]*[g-z][a-z]+)\d+\b|[A-Za-z]*\d[A-Za-z0-9]*)")
_STAR_RUN = re.compile(r"\*(?:[-/._:+]\*)+")
_WORD = re.compile(r"(?<=[/'])[^/']+|(?<= )[^/' ]+(?=/)")
_OPAQUE = re.compile(r"(?=[0-9a-fA-F]*\d)[0-9a-fA-F]{6}")


@functools.lru_cache(maxsize=8192)
def _without_numbers(what: str) -> str:
    starred = _GENERATED.sub(lambda match: f"{match[1] or ''}*", hide_addresses(what))
    return _STAR_RUN.sub("*", starred)


def shape(what: str, words: set[str]) -> str:
    """The operation with ``*`` for numbers, ids, and parts that a rule's argument supplied."""
    if words and ("/" in what or "'" in what):
        what = _WORD.sub(lambda match: "*" if match[0] in words else match[0], what)
    return _without_numbers(what)


def names(event: Event, words: set[str]) -> list[str]:
    """Names that match the point, the most lasting first."""
    if event.point.kind == "memory":
        return [f"{who}: {event.what}" for who in (event.node, f"{event.node}/{event.task}")]
    general = shape(event.what, words)
    forms = [general]
    if len(general) > _LONGEST:
        forms.insert(0, general[:_LONGEST].rpartition(" ")[0].rstrip("*") + " *")
    if not _OPAQUE.search(exact := hide_addresses(event.what)):
        forms.append(exact)
    return [
        f"{who}: {form}" for form in forms for who in (event.node, f"{event.node}/{event.task}")
    ]
