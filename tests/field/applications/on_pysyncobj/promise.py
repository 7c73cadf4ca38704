"""A node that was killed starts again from its journal."""

from pysyncobj import SyncObj, SyncObjConf

from holdback import simulated


def boot(node):
    return SyncObj("localhost:4321", [], SyncObjConf(journalFile=str(node.disk / "journal")))


@simulated(faults=("crash",))
def test_it_starts_after_a_crash(world):
    world.wait(world.node("n1", boot).call(SyncObj.getStatus))
