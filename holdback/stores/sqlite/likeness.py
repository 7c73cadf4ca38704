"""Opens a connection that behaves as another does, on the run's own copy of its database."""

import functools
import sqlite3
from sqlite3 import Connection, Cursor
from typing import Any

from holdback.stores.sqlite.locations import Name

_execute = Cursor.execute
_ATTRIBUTES = ("isolation_level", "row_factory", "text_factory", "autocommit")
_FLAGS = (
    "foreign_keys recursive_triggers query_only legacy_alter_table ignore_check_constraints "
    "trusted_schema reverse_unordered_selects automatic_index"
).split()
_DETERMINISTIC = 0x800
_PROBE = "HOLDBACK_PROBE"


def _ask(connection: Connection, sql: str, *parameters: Any) -> list[Any]:
    return _execute(Cursor(connection), sql, parameters).fetchall()


def _text(value: Any) -> str:
    """Whatever the connection's text_factory is."""
    return value.decode() if isinstance(value, bytes) else str(value)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _names(connection: Connection, listing: str, column: int) -> set[str]:
    return {_text(row[column]) for row in _ask(connection, f"PRAGMA {listing}")}


def _functions(connection: Connection) -> set[tuple[str, str, int, int]]:
    rows = _ask(connection, "PRAGMA function_list")
    return {(_text(row[0]), _text(row[2]), row[4], row[5]) for row in rows if not row[1]}


def _detect_types(connection: Connection) -> int:
    """Which cannot be read, only seen at work."""
    saved = dict(sqlite3.converters)
    sqlite3.converters.update(dict.fromkeys((_PROBE, "INT"), lambda _: _PROBE))
    try:
        ((named,),) = _ask(connection, f'SELECT 1 AS "a [{_PROBE}]"')
        sql = "SELECT rootpage FROM sqlite_master WHERE 0 UNION ALL SELECT 1"
        ((declared,),) = _ask(connection, sql)
    finally:
        del sqlite3.converters[_PROBE], sqlite3.converters["INT"]
        sqlite3.converters.update(saved)
    by_name, by_declaration = named == _PROBE, declared == _PROBE
    return int(sqlite3.PARSE_COLNAMES * by_name | sqlite3.PARSE_DECLTYPES * by_declaration)


def _only_reads(connection: Connection) -> bool:
    program = _ask(connection, "EXPLAIN BEGIN IMMEDIATE")
    return any(_text(row[1]) == "Transaction" and row[2:4] == (0, 0) for row in program)


def _call(original: Connection, name: str, *args: Any) -> Any:
    return _ask(original, f"SELECT {_quoted(name)}({', '.join('?' * len(args))})", *args)[0][0]


def _compare(original: Connection, name: str, *pair: str) -> Any:
    order = f"COLLATE {_quoted(name)}"
    return _ask(original, f"SELECT (? > ? {order}) - (? < ? {order})", *pair, *pair)[0][0]


class _Aggregate:
    def __init__(self, original: Connection, name: str) -> None:
        self._original, self._name = original, name
        self._rows: list[tuple[Any, ...]] = []

    def step(self, *args: Any) -> None:
        self._rows.append((None, *args))

    def finalize(self) -> Any:
        width = len(self._rows[0])
        columns = ", ".join(f"column{number + 1}" for number in range(1, width))
        rows = ", ".join([f"({', '.join('?' * width)})"] * len(self._rows))
        sql = f"SELECT {_quoted(self._name)}({columns}) FROM (VALUES {rows})"
        return _ask(self._original, sql, *(value for row in self._rows for value in row))[0][0]


class Likeness:
    """The program's own functions cannot be read from a connection, so the original runs them."""

    def __init__(self, original: Connection, path: str, timeout: float) -> None:
        self._original, self._timeout = original, timeout
        self.name = Name(path, "mode=ro" if _only_reads(original) else "")
        self._detect_types = _detect_types(original)
        self._flags = {flag: _ask(original, f"PRAGMA {flag}")[0][0] for flag in _FLAGS}
        self._flags["case_sensitive_like"] = _ask(original, "SELECT 'a' NOT LIKE 'A'")[0][0]
        self._functions = _functions(original)
        self._collations = _names(original, "collation_list", 1)
        self._attributes = {n: getattr(original, n) for n in _ATTRIBUTES if hasattr(original, n)}

    def connect(self) -> Connection:
        original = self._original
        options: dict[str, Any] = {"uri": True, "check_same_thread": False}
        own: Connection = sqlite3.connect(
            str(self.name), timeout=self._timeout, detect_types=self._detect_types, **options
        )
        for flag, value in self._flags.items():
            _ask(own, f"PRAGMA {flag} = {value}")
        for name, kind, arity, flags in sorted(self._functions - _functions(own)):
            if kind == "s":
                call = functools.partial(_call, original, name)
                own.create_function(name, arity, call, deterministic=bool(flags & _DETERMINISTIC))
            else:
                own.create_aggregate(name, arity, functools.partial(_Aggregate, original, name))
        for name in sorted(self._collations - {"BINARY", "NOCASE", "RTRIM"}):
            own.create_collation(name, functools.partial(_compare, original, name))
        for name, value in self._attributes.items():
            setattr(own, name, value)
        return own


def can_be_imitated(connection: Connection) -> bool:
    """Not if part of what it holds is in its own memory, or in other files."""
    databases = _names(connection, "database_list", 1)
    if "temp" in databases and _ask(connection, "SELECT 1 FROM temp.sqlite_master"):
        return False
    return not connection.in_transaction and databases <= {"main", "temp"}
