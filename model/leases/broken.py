"""The sound design with one mistake each, for the promises that no stage breaks."""

import contextlib
from collections.abc import Callable, Iterator

from model.leases.fixtures import SHARED_KEY, Connection, Row
from model.leases.stages import Sound


class EnsuresTogether(Sound):
    """Meant for a table without the unique constraint."""

    def ensure(self, key: str = SHARED_KEY) -> Row:
        with self.lease(key, shared=True), self.connect() as db:
            return self.find_or_create(db, key)


class NoRestoreAfterFailure(Sound):
    @contextlib.contextmanager
    def missing_consent(
        self, key: str = SHARED_KEY, set_up: Callable[[], None] = lambda: None
    ) -> Iterator[Row | None]:
        with self.lease(key):
            snapshot = self.take_away_under_lease(key, set_up)
            yield snapshot
            with self.connect() as db:
                self.restore(db, key, snapshot)


class NoRollbackInSetUp(Sound):
    def take_away_under_lease(self, key: str, set_up: Callable[[], None]) -> Row | None:
        snapshot = super().take_away_under_lease(key, lambda: None)
        set_up()
        return snapshot


class KeepsLeaseAfterFailure(Sound):
    @contextlib.contextmanager
    def lease(self, key: str = SHARED_KEY, shared: bool = False) -> Iterator[Connection]:
        db = self.last_lease = self.connect()
        self.lock(db, key, shared)
        yield db
        db.commit()
        db.close()
