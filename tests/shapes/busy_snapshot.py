"""A read, then a write, in one deferred WAL transaction (desplega-ai/agent-swarm 1228)."""

import contextlib
import sqlite3

from hypothesis import strategies as st
from hypothesis.stateful import rule

from holdback import Simulation


def claim_task(path, begin):
    with contextlib.closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as db:
        db.execute(begin)
        (claimed,) = db.execute("SELECT count(*) FROM claims").fetchone()
        db.execute("INSERT INTO claims VALUES (?)", [claimed + 1])
        db.execute("COMMIT")


class Broken(Simulation):
    begin = "BEGIN"

    def __init__(self):
        super().__init__()
        path = self.world.disk / "swarm.db"
        schema = "PRAGMA journal_mode = WAL; CREATE TABLE claims (task INTEGER PRIMARY KEY)"
        self.world.prepare(lambda: sqlite3.connect(path).executescript(schema).connection.close())
        self.nodes = [self.world.node(name, lambda node: path) for name in ("n1", "n2")]

    @rule(node=st.integers(0, 1))
    def claim(self, node):
        self.nodes[node].call(lambda path: claim_task(path, self.begin))


class Repaired(Broken):
    begin = "BEGIN IMMEDIATE"
