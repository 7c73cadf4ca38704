"""Cache operations are atomic between processes, also for values kept in files."""

from diskcache import Cache
from hypothesis.stateful import rule
from hypothesis.strategies import integers, sampled_from

from holdback import Simulation

nodes = integers(0, 1)


class DiskCache(Simulation):
    reference = dict
    faults = ("crash",)

    def __init__(self):
        super().__init__()
        folder = str(self.world.disk / "cache")
        self.world.prepare(lambda: Cache(folder, disk_min_file_size=4).close())
        self.nodes = [self.world.node(n, lambda _: Cache(folder)) for n in "ab"]

    @rule(n=nodes, value=sampled_from(["first", "second"]))
    def set(self, n, value):
        self.nodes[n].call(lambda c: c.set("k", value), like=lambda m: m.update(k=value) or True)

    @rule(n=nodes)
    def get(self, n):
        self.nodes[n].call(lambda c: c.get("k"), like=lambda m: m.get("k"))


TestDiskCache = DiskCache.TestCase
