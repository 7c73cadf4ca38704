"""One loaded cell: its SQLite database, with the application's entries and one alarm."""

import json
import sqlite3
from dataclasses import asdict, dataclass
from pathlib import Path

from sqlite_utils import Database

from model.celld.ownership import Claim

_SCHEMA = """
PRAGMA page_size = 512;
CREATE TABLE log (position INTEGER PRIMARY KEY, kind TEXT NOT NULL, value TEXT);
"""


@dataclass(frozen=True)
class Alarm:
    at: float
    # The epoch and the log position at which it was set. No other alarm has the same.
    identity: str
    retries: int = 0
    not_before: float = 0

    @property
    def due(self) -> float:
        return max(self.at, self.not_before)


class Cell:
    """Every change is a row in a log, so a position names one state of the database."""

    def __init__(self, claim: Claim, path: Path, image: bytes | None) -> None:
        self.name = claim.cell
        self.claim = claim
        path.write_bytes(image or b"")
        # Requests come on many threads; the host lets in one at a time.
        self._db = Database(sqlite3.connect(path, check_same_thread=False), execute_plugins=False)
        if not image:
            self._db.executescript(_SCHEMA)
        self.position = 0
        self.alarm: Alarm | None = None
        for position, kind, value in self._db.execute("SELECT * FROM log").fetchall():
            self.position = position
            if kind == "alarm":
                self.alarm = Alarm(**json.loads(value)) if value else None

    def _append(self, kind: str, value: str | None) -> None:
        self.position += 1
        self._db.execute("INSERT INTO log VALUES (?, ?, ?)", [self.position, kind, value])

    def write(self, value: str) -> None:
        self._append("entry", value)

    def entries(self) -> list[str]:
        rows = self._db.execute("SELECT value FROM log WHERE kind = 'entry' ORDER BY position")
        return [value for (value,) in rows]

    def next_identity(self) -> str:
        return f"{self.claim.epoch}-{self.position + 1}"

    def store_alarm(self, alarm: Alarm | None) -> None:
        self._append("alarm", json.dumps(asdict(alarm)) if alarm else None)
        self.alarm = alarm

    def image(self) -> bytes:
        return bytes(self._db.conn.serialize())

    def close(self) -> None:
        self._db.close()
