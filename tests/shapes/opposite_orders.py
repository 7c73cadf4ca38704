"""Two batches lock the same rows in opposite orders (TkTech/chancy 90)."""

import psycopg
from hypothesis import strategies as st
from hypothesis.stateful import rule

from holdback import Simulation

SCHEMA = (
    "CREATE TABLE jobs (id int PRIMARY KEY, n int); INSERT INTO jobs VALUES (1, 0), (2, 0), (3, 0)"
)


def update_batch(dsn, ids):
    with psycopg.connect(dsn) as db:
        db.cursor().executemany("UPDATE jobs SET n = n + 1 WHERE id = %s", [[each] for each in ids])


class Broken(Simulation):
    order = list

    def __init__(self):
        super().__init__()
        dsn = self.world.postgres(SCHEMA).dsn
        self.node = self.world.node("n1", lambda node: dsn)

    @rule(ids=st.lists(st.integers(1, 3), min_size=2, unique=True))
    def update(self, ids):
        self.node.call(lambda dsn: update_batch(dsn, self.order(ids)))


class Repaired(Broken):
    order = sorted
