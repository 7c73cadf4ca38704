"""pysyncobj: a list that Raft replicates over three nodes, each with a journal on its disk."""

from itertools import combinations

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule
from pysyncobj import SyncObj, SyncObjConf, SyncObjException, replicated
from pysyncobj.journal import FileJournal

from holdback import Simulation, eventually

NAMES = ("n1", "n2", "n3")


class Ledger(SyncObj):
    def __init__(self, node):
        others = [f"{name}:4321" for name in NAMES if name != node.name]
        # Without a dump file, what a compaction takes from the journal is kept in memory alone.
        files = {"journalFile": str(node.disk / "journal"), "fullDumpFile": str(node.disk / "dump")}
        conf = SyncObjConf(**files, useFork=False)
        super().__init__(f"{node.name}:4321", others, conf)
        self.entries = []

    @replicated
    def append(self, entry):
        self.entries.append(entry)


@settings(stateful_step_count=30)
class Replicates(Simulation):
    faults = ("stall", "crash", "partition")

    def __init__(self):
        super().__init__()
        # Each node's present one, and the entries of every life.
        self.ledgers, self.histories = {}, []
        self.nodes = [self.world.node(name, self.boot) for name in NAMES]
        self.writes = []
        # The journals are there already, so no crash can leave one empty.
        self.world.prepare(lambda: [FileJournal(str(each.disk / "journal")) for each in self.nodes])

    def boot(self, node):
        self.ledgers[node.name] = ledger = Ledger(node)
        self.histories.append(ledger.entries)
        return ledger

    @rule(node=st.integers(0, 2))
    def write(self, node):
        entry = len(self.writes)
        self.writes.append(
            self.nodes[node].call(
                lambda ledger: ledger.append(entry, sync=True, timeout=5), raises=SyncObjException
            )
        )

    @invariant()
    def replicas_agree(self):
        for one, other in combinations(self.histories, 2):
            assert all(a == b for a, b in zip(one, other, strict=False))

    @eventually(within=30)
    def no_acknowledged_write_is_lost(self):
        acknowledged = {entry for entry, call in enumerate(self.writes) if call.returned}
        for ledger in self.ledgers.values():
            assert acknowledged <= set(ledger.entries)

    @eventually(within=30)
    def all_follow_one_leader(self):
        leaders = {ledger.getStatus()["leader"] for ledger in self.ledgers.values()}
        assert len(leaders) == 1 and None not in leaders
