"""A shared database in memory that was filled before the run, as a test runner's is.

It stands for the file that production has, so the run gets a copy in a file, with a file's locks.
"""

import contextlib
import os
import sqlite3
from urllib.parse import quote

from holdback.adapter import acting_as, store_folder
from holdback.stores.sqlite.functions import Unsimulated

_serialize = sqlite3.Connection.serialize


class Copies:
    def __init__(self) -> None:
        self._paths: dict[str, str | None] = {}
        self._by_content: dict[bytes, str] = {}

    def of_uri(self, uri: str) -> str | None:
        """None if it is empty, and so the program's own."""
        name = uri.partition("?")[0].removeprefix("file:")
        if name not in self._paths:
            with acting_as(None):
                with contextlib.closing(Unsimulated(uri, uri=True)) as original:
                    content = _content(original)
                self._paths[name] = self._write(name, content) if content else None
        return self._paths[name]

    def of_connection(self, connection: sqlite3.Connection) -> str:
        """Which database in memory a connection has cannot be asked, so its content tells."""
        return self._by_content.get(_content(connection), "") if self._by_content else ""

    def _write(self, name: str, content: bytes) -> str:
        path = os.path.join(store_folder("memory"), quote(name, ""))
        source, copy = Unsimulated(":memory:"), Unsimulated(path)
        with contextlib.closing(source), contextlib.closing(copy):
            source.deserialize(content)
            copy.execute("PRAGMA synchronous = OFF")
            source.backup(copy)
        self._by_content[content] = path
        return path


def _content(connection: sqlite3.Connection) -> bytes:
    """With what is not committed: the test's own set-up may be in a transaction."""
    with contextlib.suppress(sqlite3.OperationalError):  # it has no page yet
        return _serialize(connection)
    return b""
