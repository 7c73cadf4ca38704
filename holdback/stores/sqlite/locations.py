"""Where the database that a name stands for is, since SQLite opens files in native code."""

import os
import re
from sqlite3 import Connection, Cursor
from typing import Any, NamedTuple
from urllib.parse import parse_qs, quote, unquote_to_bytes, urlsplit

from holdback.adapter import Task, escape, native_path
from holdback.stores.sqlite.existing import PREAMBLE

_execute = Cursor.execute
_COMPANIONS = ("-journal", "-wal", "-shm")
_NAMES_A_FILE = re.compile(
    rf"({PREAMBLE}(?:ATTACH\b(?:\s+DATABASE\b)?|VACUUM\b.*?\bINTO\b))"
    r"(.*?)(\bAS\b\s*(?:\w+|\"[^\"]*\"|'[^']*'|`[^`]*`|\[[^]]*\]))?[\s;]*",
    re.DOTALL | re.IGNORECASE,
)


class Name(NamedTuple):
    # Empty for a database in memory.
    path: str
    # None unless it is a URI.
    query: str | None

    @classmethod
    def parse(cls, database: Any, may_be_uri: bool = True) -> "Name":
        path, query = os.fsdecode(database), None
        if may_be_uri and path.startswith("file:"):
            uri = urlsplit(path)
            path, query = os.fsdecode(unquote_to_bytes(uri.path)), uri.query
        name = cls(path, query)
        in_memory = path == ":memory:" or name.has("mode", "memory") or name.has("vfs", "memdb")
        return cls("", query) if in_memory else name

    def has(self, option: str, value: str) -> bool:
        return bool(self.query) and parse_qs(self.query).get(option) == [value]

    @property
    def only_reads(self) -> bool:
        return self.has("mode", "ro") or self.has("immutable", "1")

    def located(self, writes: bool) -> "Name":
        return Name(native_path(self.path, writes, _COMPANIONS), self.query)

    def __str__(self) -> str:
        return (
            self.path
            if self.query is None
            else f"file:{quote(os.fsencode(self.path))}?{self.query}"
        )


def redirect(
    task: Task | None, connection: Connection, sql: str, parameters: Any
) -> tuple[str, Any]:
    """An ATTACH or a VACUUM, with the file that it names replaced by the run's own."""
    match = _NAMES_A_FILE.fullmatch(sql)
    if match is None:
        return sql, parameters
    head, expression, tail = match.groups("")
    if not tail and not head.upper().endswith("INTO"):
        if task is not None:
            escape(task, "attaches a database in an unusual way", "Write ATTACH ? AS name.")
        return sql, parameters
    cursor = _execute(Cursor(connection), f"SELECT CAST(({expression}) AS BLOB)", parameters or ())
    name = Name.parse(cursor.fetchall()[0][0] or "")
    if not name.path:
        return sql, parameters
    literal = str(name.located(writes=True)).replace("'", "''")
    return f"{head} '{literal}' {tail}", ()
