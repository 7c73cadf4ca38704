"""The test files that use the fixtures, through each round of repairs."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from model.leases.fixtures import PRIVATE_KEY, SHARED_KEY, Fixtures, Row

# What a restore test expected, and what it then read.
Comparison = tuple[Row | None, Row | None]


class DeliberateFailure(Exception):
    pass


def fail() -> None:
    raise DeliberateFailure


class Stage0(Fixtures):
    """The window in which the row is absent has no lease."""

    migrations_share_the_lease = True

    def read(self) -> Row | None:
        with self.connect() as db:
            return self.find(db)

    def restore_test(self) -> Comparison:
        before = self.with_consent()
        with self.missing_consent():
            self.read()
        return before, self.with_consent()

    def mutating_test(self) -> None:
        with self.mutable_consent() as row, self.connect() as db:
            db.execute("UPDATE consent SET text = 'draft' WHERE id = %s", [row.id])

    def failing_test(self, in_set_up: bool) -> None:
        with self.missing_consent(set_up=fail if in_set_up else lambda: None):
            fail()

    def ensures_test(self) -> None:
        with self.missing_consent():
            self.three_ensures(SHARED_KEY)

    def three_ensures(self, key: str) -> None:
        threads = [threading.Thread(target=self.ensure, args=(key,)) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def provision(self, text: str) -> None:
        upsert = (
            "INSERT INTO consent (key, text) VALUES (%s, %s) "
            "ON CONFLICT (key) DO UPDATE SET text = excluded.text"
        )
        with self.lease(shared=self.migrations_share_the_lease), self.connect() as db:
            db.execute(upsert, [SHARED_KEY, text])

    def down_migration(self) -> None:
        with self.lease(shared=self.migrations_share_the_lease), self.connect() as db:
            self.remove(db)

    def invite_inside_lease(self) -> None:
        with self.lease(shared=True), self.connect() as db:
            db.execute("UPDATE invite SET uses = uses + 1")

    def invite_then_lease(self) -> None:
        with self.connect() as db:
            db.execute("SELECT FROM invite FOR UPDATE")
            with self.lease(shared=True):
                self.find(db)


class OrderBy(Stage0):
    """A repair that was rejected: there is only ever one row to put in order."""

    find_sql = "SELECT id, text FROM consent WHERE key = %s ORDER BY id LIMIT 1"


class Stage1(Stage0):
    """The lease is held across the window, where one test then waits for it."""

    @contextlib.contextmanager
    def missing_consent(
        self, key: str = SHARED_KEY, set_up: Callable[[], None] = lambda: None
    ) -> Iterator[Row | None]:
        with self.lease(key):
            snapshot = self.take_away_under_lease(key, set_up)
            try:
                yield snapshot
            finally:
                with self.connect() as db:
                    self.restore(db, key, snapshot)

    def take_away_under_lease(self, key: str, set_up: Callable[[], None]) -> Row | None:
        with self.connect() as db:
            snapshot = self.find(db, key)
            self.remove(db, key)
            set_up()
        return snapshot


class Stage1OptedOut(Stage1):
    """That test opts out of the lease, and so exposes the shared key again."""

    ensures_key = SHARED_KEY

    def ensures_test(self) -> None:
        with Stage0.missing_consent(self, self.ensures_key):
            self.three_ensures(self.ensures_key)


class Stage2(Stage1OptedOut):
    """It has a key and a lease of its own. A provision can still change the text under a test."""

    ensures_key = PRIVATE_KEY


class Stage3(Stage2):
    """Tests compare with the fixture's snapshot. The down-migration still loses the id."""

    def restore_test(self) -> Comparison:
        self.with_consent()
        with self.missing_consent() as snapshot:
            self.read()
        return snapshot, self.with_consent()


class Stage4(Stage3):
    """Migrations restore the id, under an exclusive lease that closes a cycle."""

    migrations_share_the_lease = False

    def down_migration(self) -> None:
        with self.lease(shared=self.migrations_share_the_lease):
            snapshot = self.take_away_under_lease(SHARED_KEY, lambda: None)
            with self.connect() as db:
                self.restore(db, SHARED_KEY, snapshot)


class Final(Stage4):
    """Shared leases again, and the id is still restored."""

    migrations_share_the_lease = True


class Sound(Final):
    """Whoever changes the row has the lease alone, and nobody waits for it with a row locked."""

    migrations_share_the_lease = False

    def restore_test(self) -> Comparison:
        # Outside the lease, anyone may change the text again.
        with self.lease():
            snapshot = self.take_away_under_lease(SHARED_KEY, lambda: None)
            with self.connect() as db:
                self.restore(db, SHARED_KEY, snapshot)
            return snapshot, self.read()

    def invite_then_lease(self) -> None:
        with self.lease(shared=True), self.connect() as db:
            db.execute("SELECT FROM invite FOR UPDATE")
            self.find(db)
