"""Hosts with one mistake each, to show that the machines' promises can fail."""

import contextlib
import threading
from pathlib import Path

from model.celld import wake
from model.celld.bucket import STORAGE_ERRORS
from model.celld.cell import Alarm, Cell
from model.celld.host import SETBACKS, Host
from model.celld.ownership import Claim, Ownership


class AcknowledgesBeforeUpload(Host):
    def write(self, name: str, value: str) -> None:
        with self.serving(name) as cell:
            cell.write(value)
        threading.Thread(target=self._upload_later, args=(name,), daemon=True).start()

    def _upload_later(self, name: str) -> None:
        with contextlib.suppress(*SETBACKS), self.serving(name) as cell:
            self.make_durable(cell)


class NoOwnerCheck(Host):
    class Unchecked(Ownership):
        def confirm(self, claim: Claim) -> None:
            pass

    ownership_design = Unchecked


class EpochNotRaised(Host):
    class SameEpoch(Ownership):
        def next_epoch(self, epoch: int) -> int:
            return epoch or 1

    ownership_design = SameEpoch


class AmbiguousWriteIsRejection(Host):
    class Forgetful(Ownership):
        def write(self, cell: str, token: str, record: bytes, etag: str | None) -> str:
            written = self.bucket.swap(f"owner/{cell}", record, etag)
            self.tokens.add(token)
            return written

    ownership_design = Forgetful


class FailedRestoreIsEmpty(Host):
    def restore(self, name: str, path: Path) -> bytes | None:
        try:
            return super().restore(name, path)
        except STORAGE_ERRORS:
            return None


class UnreachableCellReadsEmpty(Host):
    def read(self, name: str) -> list[str]:
        if name in self.cells:
            return super().read(name)
        try:
            return super().read(name)
        except STORAGE_ERRORS:
            return []


class TrustsLocalDisk(Host):
    def restore(self, name: str, path: Path) -> bytes | None:
        return path.read_bytes() if path.exists() else super().restore(name, path)


class RestoresFromDiskOnly(Host):
    def restore(self, name: str, path: Path) -> bytes | None:
        return path.read_bytes() if path.exists() else None


class DeletesBeforePut(Host):
    def change_alarm(self, cell: Cell, alarm: Alarm | None) -> None:
        if cell.alarm is not None and isinstance(self.entries, wake.PerAlarm):
            self.bucket.delete(self.entries.key(cell, cell.alarm))
        super().change_alarm(cell, alarm)


class CleansUpBeforeConsumeIsDurable(Host):
    def consume(self, cell: Cell) -> None:
        old = cell.alarm
        assert old is not None
        cell.store_alarm(None)
        self.entries.retire(cell, old)
        self.make_durable(cell)


class ReusesAlarmIdentity(Host):
    def set_alarm(self, name: str, at: float) -> None:
        with self.serving(name) as cell:
            self.change_alarm(cell, Alarm(at, f"{cell.claim.epoch}-1"))


class EvictsWithoutEntry(Host):
    class Tidy(wake.PerAlarm):
        def unload(self, cell: Cell) -> None:
            if cell.alarm is not None:
                self.bucket.delete(self.key(cell, cell.alarm))

    wake_design = Tidy


class UnpagedScan(Host):
    def list_entries(self) -> list[str]:
        return next(self.bucket.pages("wake/", self.config.scan_page))


class NeverCollects(Host):
    class Hoarding(wake.PerAlarm):
        def collect(self, cell: Cell, entry: wake.Entry) -> None:
            pass

    wake_design = Hoarding


class NeverRetries(Host):
    def is_due(self, alarm: Alarm) -> bool:
        return not alarm.retries and super().is_due(alarm)


class AnyWakeRunsTheAlarm(Host):
    def is_due(self, alarm: Alarm) -> bool:
        return True


class HandlerOutsideLock(Host):
    def is_waking(self, name: str) -> bool:
        return False

    def handle(self, cell: Cell, alarm: Alarm) -> bool:
        self.lock(cell.name).release()
        try:
            return super().handle(cell, alarm)
        finally:
            self.lock(cell.name).acquire()

    def run_alarm(self, cell: Cell, alarm: Alarm) -> None:
        if self.handle(cell, alarm) and self.cells.get(cell.name) is cell and cell.alarm == alarm:
            self.consume(cell)


class ReadsAlarmBeforeLock(Host):
    def wake(self, name: str, entries: list[wake.Entry]) -> None:
        alarm = self.cells[name].alarm if name in self.cells else None
        with self.serving(name) as cell:
            if alarm is not None and alarm != cell.alarm and self.is_due(alarm):
                self.handle(cell, alarm)
        super().wake(name, entries)
