"""pals: one holder of a lock at a time, while connections stay up."""

import time

import pals
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule

from holdback import Simulation


@settings(stateful_step_count=8)
class Excludes(Simulation):
    faults = ("stall",)

    def __init__(self):
        super().__init__()
        url = self.world.postgres().dsn.replace("postgresql", "postgresql+psycopg", 1)
        self.nodes = [self.world.node(n, lambda _: pals.Locker("app", url)) for n in ("n1", "n2")]
        self.inside = []

    @rule(
        node=st.integers(0, 1),
        name=st.sampled_from("ab"),
        blocking=st.booleans(),
        seconds=st.sampled_from([0, 1, 40]),
        forgets_release=st.booleans(),
    )
    def work(self, node, name, blocking, seconds, forgets_release):
        def under_lock(locker):
            lock = locker.lock(name, blocking=blocking)
            if lock.acquire():
                self.inside.append(name)
                time.sleep(seconds)
                self.inside.remove(name)
            if not forgets_release:  # its __del__ then does it
                lock.release()

        self.nodes[node].call(under_lock)

    @invariant()
    def one_holder_at_a_time(self):
        assert len(self.inside) == len(set(self.inside))
