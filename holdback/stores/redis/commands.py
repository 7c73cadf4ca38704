"""Which keys a command uses, and whether it writes."""

import functools
from typing import NamedTuple

from holdback.private import fakeredis

# About the connection alone, so that nobody else can tell when they happen.
UNSEEN = {"AUTH", "HELLO", "CLIENT", "SELECT", "MULTI", "DISCARD", "UNWATCH", "COMMAND", "QUIT"}
ROUTINE = {"PING", "INFO", "SCRIPT", "CONFIG", "ECHO", "TIME"}
_SCRIPTS = {"EVAL", "EVALSHA", "EVAL_RO", "EVALSHA_RO", "FCALL", "FCALL_RO"}
_CHANNELS = {"PUBLISH", "SPUBLISH", "SUBSCRIBE", "SSUBSCRIBE"}


class Use(NamedTuple):
    # What may be a key, or None if it may use any.
    keys: list[bytes] | None
    writes: bool
    # How many of those are surely keys, if not all.
    sure: int | None = None


@functools.cache
def _described(verb: str) -> tuple[bool, slice | None, int | None]:
    entry = fakeredis.commands().get(verb.lower())
    if entry is None:
        return True, None, None
    flags, first, last = entry["flags"], entry["first_key"], entry["last_key"]
    if first == 0 or "movablekeys" in flags:
        return "readonly" not in flags, None, None
    # The table names only the keys that a command must have, so any further word may be one.
    end = last + 1 if entry["arity"] > 0 else None
    return "readonly" not in flags, slice(first, end), last + 1 - first


def use_of(verb: str, command: list[bytes]) -> Use:
    if verb in ROUTINE:
        return Use([], False)
    if verb in _SCRIPTS and len(command) > 2 and command[2].isdigit():
        return Use(command[3 : 3 + int(command[2])] or None, True)
    if verb in _CHANNELS:
        return Use(command[1:2] if verb.endswith("PUBLISH") else command[1:], True)
    if verb == "WATCH":
        return Use(command[1:], False)
    writes, places, sure = _described(verb)
    if verb.startswith("XREAD") and b"STREAMS" in (words := [each.upper() for each in command]):
        names = command[words.index(b"STREAMS") + 1 :]
        return Use(names[: len(names) // 2], writes)
    return Use(None if places is None else command[places], writes, sure)


def only_reads(verb: str) -> bool:
    return not _described(verb)[0]
