"""A statement's result and a connection's locks, in words that are the same in every run."""

import re
import zlib

from holdback.stores.postgres import wire
from holdback.stores.postgres.backend import Backend
from holdback.stores.postgres.wire import Message

# Results that hold the server's own numbers differ between runs, and are left out of the trace.
_SERVER_NUMBERS = re.compile(
    r"pid|txid|xact_id|xmin|xmax|\boid\b|pg_stat|pg_locks|current_database"
)


def outcome(statement: str, replies: list[Message]) -> str:
    for kind, body in replies:
        if kind == b"E":
            return f"ERROR: {wire.fields(body).get('M')}"
    tag = next((wire.text(body[:-1]) for kind, body in replies[::-1] if kind == b"C"), "")
    rows = [body for kind, body in replies if kind == b"D"]
    if not rows or _SERVER_NUMBERS.search(statement):
        return tag
    cells = ["NULL" if v is None else wire.text(v) for v in wire.values(rows[0])[0]]
    first = ", ".join(cells)
    if len(rows) == 1 and len(first) <= 40 and first.isprintable():
        return f"{tag}: {first}" if first else tag
    return f"{tag} #{zlib.crc32(b''.join(rows)):08x}"


def role(backend: Backend, number: int, wanted: str, locks: list[tuple[int, str, bool]]) -> str:
    """Why that connection is in the way of one that wants that lock."""
    target = wanted.partition(" on ")[2]
    own = [(name, held) for pid, name, held in locks if pid == backend.pid]
    same = [lock for lock in own if lock[0].endswith(f" on {target}")]
    if same and not any(held for _, held in same):
        return f"is ahead in the queue for {same[0][0]} (connection {number})"
    names = [name for name, held in same or own if held and (same or "advisory" not in name)]
    held = "that row lock" if wanted == "a row lock" else ", ".join(names) or "it"
    state = "" if backend.busy else ", idle" + " in transaction" * (backend.status != b"I")
    return f"holds {held} (connection {number}{state})"
