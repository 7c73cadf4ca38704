"""Wake entries: keys that tell a scan which unloaded cells have an alarm, and when.

Three designs share one interface. The host calls it with the cell's lock held.
"""

import functools
import re
import threading
import time
from abc import ABC, abstractmethod
from calendar import timegm
from dataclasses import dataclass

from model.celld.bucket import Bucket
from model.celld.cell import Alarm, Cell
from model.celld.cleanup import CleanupQueue

_KEY = re.compile(r"wake/(\d{4})-(\d\d)-(\d\d)T(\d\d):(\d\d)/([^/]+)(?:/.+)?")


@dataclass(frozen=True)
class Entry:
    key: str
    cell: str
    at: int


def key_for(cell: str, at: float) -> str:
    return f"wake/{time.strftime('%Y-%m-%dT%H:%M', time.gmtime(at))}/{cell}"


@functools.lru_cache(maxsize=4096)
def parse(key: str) -> Entry | None:
    match = _KEY.fullmatch(key)
    if match is None:
        return None
    return Entry(key, match[6], timegm((*map(int, match.groups()[:5]), 0)))


class WakeEntries(ABC):
    def __init__(self, bucket: Bucket, cleanup: CleanupQueue) -> None:
        self.bucket = bucket
        self.cleanup = cleanup

    @abstractmethod
    def arm(self, cell: Cell, alarm: Alarm) -> None:
        """Makes sure of an entry at or before the new alarm, before that is durable."""

    @abstractmethod
    def retire(self, cell: Cell, old: Alarm) -> None:
        """The alarm has been replaced, deleted or run, and that is durable."""

    @abstractmethod
    def collect(self, cell: Cell, entry: Entry) -> None:
        """A scan woke the cell for this entry. Removes the entry if it is no longer needed."""

    @abstractmethod
    def unload(self, cell: Cell) -> None:
        """Leaves an entry for the alarm's own minute, before the cell is unloaded."""


class PerAlarm(WakeEntries):
    """An entry for each alarm. A DELETE, however late, can only name one that is dead."""

    def key(self, cell: Cell, alarm: Alarm) -> str:
        return f"{key_for(cell.name, alarm.at)}/{alarm.identity}"

    def arm(self, cell: Cell, alarm: Alarm) -> None:
        self.bucket.put(self.key(cell, alarm), b"")

    def retire(self, cell: Cell, old: Alarm) -> None:
        self._remove_unless_current(cell, self.key(cell, old))

    def collect(self, cell: Cell, entry: Entry) -> None:
        self._remove_unless_current(cell, entry.key)

    def unload(self, cell: Cell) -> None:
        """The alarm has had its own entry since it was set."""

    def _remove_unless_current(self, cell: Cell, key: str) -> None:
        if cell.alarm is None or key != self.key(cell, cell.alarm):
            self.cleanup.submit(lambda: self.bucket.delete(key))


class Reuse(WakeEntries):
    """An entry for each cell and minute. A new alarm rides on one that is early enough."""

    def __init__(self, bucket: Bucket, cleanup: CleanupQueue) -> None:
        super().__init__(bucket, cleanup)
        # The entry that this node last put for each cell, while it lasts, and in which epoch.
        self.known: dict[str, tuple[int, str]] = {}
        self._replaced: dict[str, str] = {}

    def current(self, cell: Cell) -> str | None:
        epoch, key = self.known.get(cell.name, (None, None))
        return key if epoch == cell.claim.epoch else None

    def arm(self, cell: Cell, alarm: Alarm) -> None:
        key, existing = key_for(cell.name, alarm.at), self.current(cell)
        if existing is None or existing > key:
            self.put(cell, key)
            if existing is not None:
                self._replaced[cell.name] = existing

    def retire(self, cell: Cell, old: Alarm) -> None:
        replaced = self._replaced.pop(cell.name, None)
        if cell.alarm is None:
            self.remove(cell.name, self.current(cell) or key_for(cell.name, old.at))
        elif replaced is not None and replaced != self.current(cell):
            self.remove(cell.name, replaced)

    def collect(self, cell: Cell, entry: Entry) -> None:
        if cell.alarm is not None:
            if key_for(cell.name, cell.alarm.at) == entry.key:
                return
            self.put(cell, key_for(cell.name, cell.alarm.at))
        self.remove(cell.name, entry.key)

    def unload(self, cell: Cell) -> None:
        early = self.current(cell)
        if cell.alarm is not None and early != key_for(cell.name, cell.alarm.at):
            self.put(cell, key_for(cell.name, cell.alarm.at))
            if early is not None:
                self.remove(cell.name, early)

    def put(self, cell: Cell, key: str) -> None:
        self.bucket.put(key, b"")
        self.known[cell.name] = (cell.claim.epoch, key)

    def remove(self, cell: str, key: str) -> None:
        self.cleanup.submit(lambda: self.delete(cell, key))

    def delete(self, cell: str, key: str) -> None:
        try:
            self.bucket.delete(key)
        finally:
            if self.known.get(cell, (0, ""))[1] == key:
                del self.known[cell]


class Guarded(Reuse):
    """As Reuse, but a new alarm cancels a DELETE not yet sent, and waits for one that has been."""

    def __init__(self, bucket: Bucket, cleanup: CleanupQueue) -> None:
        super().__init__(bucket, cleanup)
        self._changed = threading.Condition()
        self._queued: set[str] = set()
        self._sent: set[str] = set()

    def arm(self, cell: Cell, alarm: Alarm) -> None:
        existing = self.current(cell)
        if existing is not None and existing <= key_for(cell.name, alarm.at):
            self._keep(existing)
        super().arm(cell, alarm)

    def put(self, cell: Cell, key: str) -> None:
        self._keep(key)
        super().put(cell, key)

    def _keep(self, key: str) -> None:
        with self._changed:
            self._queued.discard(key)
            self._changed.wait_for(lambda: key not in self._sent)

    def remove(self, cell: str, key: str) -> None:
        with self._changed:
            self._queued.add(key)
        super().remove(cell, key)

    def delete(self, cell: str, key: str) -> None:
        with self._changed:
            if key not in self._queued:
                return
            self._queued.remove(key)
            self._sent.add(key)
        try:
            super().delete(cell, key)
        finally:
            with self._changed:
                self._sent.remove(key)
                self._changed.notify_all()
