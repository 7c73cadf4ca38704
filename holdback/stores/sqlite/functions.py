"""SQLite's 'now' and random(), which it would otherwise take from the operating system."""

import functools
import sqlite3
from datetime import UTC, datetime
from typing import Any

from holdback.adapter import SECOND, acting_as, random_bytes, wall_time

# Each function, with the place of its time value among its arguments.
_TIMED = {"date": 0, "time": 0, "datetime": 0, "julianday": 0, "strftime": 1, "unixepoch": 0}
_KEYWORDS = {"current_date": "date", "current_time": "time", "current_timestamp": "datetime"}


@functools.cache
def _calculator() -> sqlite3.Connection:
    return sqlite3.connect(":memory:", check_same_thread=False, factory=Unsimulated)


class Unsimulated(sqlite3.Connection):
    """A connection of holdback's own, which the adapter leaves alone."""


def _builtin(name: str, args: list[Any]) -> Any:
    with acting_as(None):
        query = f"SELECT {name}({', '.join('?' * len(args))})"
        return _calculator().execute(query, args).fetchone()[0]


def _at_simulated_time(name: str, *given: Any) -> Any:
    args, place = list(given), _TIMED[name]
    if len(args) == place:
        args.append("now")
    if len(args) > place and str(args[place]).lower() == "now" and (wall := wall_time()):
        args[place] = datetime.fromtimestamp(wall / SECOND, UTC).isoformat(" ", "milliseconds")
    return _builtin(name, args)


_FUNCTIONS: list[tuple[str, int, Any, bool]] = [
    *((name, -1, functools.partial(_at_simulated_time, name), True) for name in _TIMED),
    *((word, 0, functools.partial(_at_simulated_time, f), False) for word, f in _KEYWORDS.items()),
    ("random", 0, lambda: int.from_bytes(random_bytes(8), signed=True), False),
    ("randomblob", 1, lambda size: random_bytes(max(1, size)), False),
]


def override(connection: sqlite3.Connection) -> None:
    for name, arity, function, deterministic in _FUNCTIONS:
        sqlite3.Connection.create_function(
            connection, name, arity, function, deterministic=deterministic
        )
