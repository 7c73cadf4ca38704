"""A node: it hosts cells, answers their clients, and runs their alarms."""

import contextlib
import dataclasses
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from model.celld import lease, wake
from model.celld.bucket import STORAGE_ERRORS, Bucket, Refused
from model.celld.cell import Alarm, Cell
from model.celld.cleanup import CleanupQueue
from model.celld.ownership import Claim, Ownership
from model.celld.snapshots import Snapshots

log = logging.getLogger(__name__)

MAX_RETRIES = 6
FIRST_BACKOFF = 2
SETBACKS: tuple[type[Exception], ...] = (Refused, *STORAGE_ERRORS)


@dataclasses.dataclass(frozen=True)
class Config:
    node: str
    bucket: str
    disk: Path
    # The application's handler, given the cell and the time that the alarm was set for.
    on_alarm: Callable[[str, float], None]
    scan_every: float = 60
    scan_page: int = 128
    # The other nodes, for a host that uses followers.
    peers: tuple[str, ...] = ()


class Host:
    wake_design: type[wake.WakeEntries] = wake.PerAlarm
    ownership_design = Ownership
    snapshot_design = Snapshots

    def __init__(self, s3: Any, config: Config) -> None:
        self.config = config
        self.bucket = Bucket(s3, config.bucket)
        self.lease = lease.Lease(self.bucket, config.node)
        self.ownership = self.ownership_design(self.bucket, self.lease)
        self.snapshots = self.snapshot_design(self.bucket)
        self.cleanup = CleanupQueue()
        self.entries = self.wake_design(self.bucket, self.cleanup)
        self.cells: dict[str, Cell] = {}
        self.locks: dict[str, threading.Lock] = {}
        self.waking: dict[str, threading.Thread] = {}
        self._closed = threading.Event()
        self._loops = [
            self._repeat("lease", self._keep_lease, lease.RENEW_EVERY),
            self._repeat("scan", self.scan, config.scan_every),
        ]

    def write(self, name: str, value: str) -> None:
        with self.serving(name) as cell:
            cell.write(value)
            self.make_durable(cell)

    def read(self, name: str) -> list[str]:
        with self.serving(name) as cell:
            self.ownership.confirm(cell.claim)
            return cell.entries()

    def set_alarm(self, name: str, at: float) -> None:
        with self.serving(name) as cell:
            self.change_alarm(cell, Alarm(at, cell.next_identity()))

    def delete_alarm(self, name: str) -> None:
        with self.serving(name) as cell:
            self.change_alarm(cell, None)

    def get_alarm(self, name: str) -> float | None:
        with self.serving(name) as cell:
            self.ownership.confirm(cell.claim)
            return cell.alarm.at if cell.alarm else None

    def evict(self, name: str) -> None:
        with self.lock(name):
            if cell := self.cells.pop(name, None):
                with contextlib.closing(cell):
                    self.entries.unload(cell)
                self.give_up(cell.claim)

    def give_up(self, claim: Claim) -> None:
        self.ownership.give_up(claim)

    def close(self) -> None:
        self._closed.set()
        for thread in self._loops:
            thread.join()
        for thread in self.waking.values():
            thread.join()
        self.cleanup.close()
        for cell in self.cells.values():
            cell.close()

    def lock(self, name: str) -> threading.Lock:
        return self.locks.setdefault(name, threading.Lock())

    @contextlib.contextmanager
    def serving(self, name: str) -> Iterator[Cell]:
        """The loaded cell, to one user at a time. After any failure it is loaded afresh."""
        with self.lock(name):
            self.lease.require()
            try:
                yield self.cells.get(name) or self.activate(name)
            except SETBACKS:
                if cell := self.cells.pop(name, None):
                    cell.close()
                raise

    def activate(self, name: str) -> Cell:
        claim = self.ownership.claim(name)
        path = self.config.disk / f"{name}.db"
        cell = self.cells[name] = Cell(claim, path, self.restore(name, path))
        # Gives the epoch data at once, so that no late upload of an older one is ever restored.
        self.snapshots.upload(cell)
        return cell

    def restore(self, name: str, path: Path) -> bytes | None:
        return self.snapshots.newest(name)

    def make_durable(self, cell: Cell) -> None:
        self.snapshots.upload(cell)
        self.ownership.confirm(cell.claim)

    def change_alarm(self, cell: Cell, alarm: Alarm | None) -> None:
        old = cell.alarm
        cell.store_alarm(alarm)
        if alarm is not None:
            self.entries.arm(cell, alarm)
        self.make_durable(cell)
        if old is not None:
            self.entries.retire(cell, old)

    def list_entries(self) -> list[str]:
        return [key for page in self.bucket.pages("wake/", self.config.scan_page) for key in page]

    def scan(self) -> None:
        now = time.time()
        due: dict[str, list[wake.Entry]] = {
            name: []
            for name, cell in list(self.cells.items())
            if (alarm := cell.alarm) and alarm.due <= now  # read once: a client may delete it
        }
        for entry in map(wake.parse, self.list_entries()):
            if entry is not None and entry.at <= now:
                due.setdefault(entry.cell, []).append(entry)
        for name, entries in due.items():
            if not self.is_waking(name):
                thread = threading.Thread(target=self._wake, args=(name, entries), daemon=True)
                self.waking[name] = thread
                thread.start()

    def is_waking(self, name: str) -> bool:
        return name in self.waking and self.waking[name].is_alive()

    def _wake(self, name: str, entries: list[wake.Entry]) -> None:
        with contextlib.suppress(*SETBACKS):  # the next scan tries again
            self.wake(name, entries)

    def wake(self, name: str, entries: list[wake.Entry]) -> None:
        with self.serving(name) as cell:
            self.ownership.confirm(cell.claim)
            for entry in entries:
                self.entries.collect(cell, entry)
            if cell.alarm is not None and self.is_due(cell.alarm):
                self.run_alarm(cell, cell.alarm)

    def is_due(self, alarm: Alarm) -> bool:
        return alarm.due <= time.time()

    def run_alarm(self, cell: Cell, alarm: Alarm) -> None:
        if self.handle(cell, alarm) or alarm.retries >= MAX_RETRIES:
            self.consume(cell)
        else:
            again = time.time() + FIRST_BACKOFF * 2**alarm.retries
            cell.store_alarm(
                dataclasses.replace(alarm, retries=alarm.retries + 1, not_before=again)
            )
            self.make_durable(cell)

    def handle(self, cell: Cell, alarm: Alarm) -> bool:
        try:
            self.config.on_alarm(cell.name, alarm.at)
        except Exception:
            log.info("the alarm handler of %s failed", cell.name)
            return False
        return True

    def consume(self, cell: Cell) -> None:
        self.change_alarm(cell, None)

    def _keep_lease(self) -> None:
        if self.lease.lapsed:
            os._exit(1)  # peers may own its cells by now; a supervisor starts it afresh
        self.lease.renew()

    def _repeat(self, name: str, work: Callable[[], None], seconds: float) -> threading.Thread:
        def loop() -> None:
            while True:
                with contextlib.suppress(*SETBACKS):
                    work()
                if self._closed.wait(seconds):
                    return

        thread = threading.Thread(target=loop, name=name, daemon=True)
        thread.start()
        return thread


class ReuseHost(Host):
    wake_design = wake.Reuse


class GuardedHost(Host):
    wake_design = wake.Guarded
