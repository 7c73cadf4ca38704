"""An index build and a migrator wait for each other (ThomWright/postgres-migrations 36)."""

import time

import psycopg
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import rule

from holdback import Simulation


def wait_for_lock(db):
    db.execute("SELECT pg_advisory_lock(36)")


def poll_for_lock(db):
    while not db.execute("SELECT pg_try_advisory_lock(36)").fetchone()[0]:
        time.sleep(1)


def migrate(dsn, lock):
    with psycopg.connect(dsn, autocommit=True) as db:
        lock(db)
        db.execute("CREATE INDEX CONCURRENTLY IF NOT EXISTS by_name ON users (name)")
        db.execute("SELECT pg_advisory_unlock(36)")


@settings(stateful_step_count=8)
class Broken(Simulation):
    lock = staticmethod(wait_for_lock)

    def __init__(self):
        super().__init__()
        dsn = self.world.postgres("CREATE TABLE users (name text)").dsn
        self.nodes = [self.world.node(name, lambda node: dsn) for name in ("n1", "n2")]

    @rule(node=st.integers(0, 1))
    def migrate(self, node):
        self.nodes[node].call(lambda dsn: migrate(dsn, self.lock))


class Repaired(Broken):
    lock = staticmethod(poll_for_lock)
