"""Three nodes that keep each other's writes, under partitions, crashes and the loss of one disk."""

from typing import ClassVar

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import rule

from holdback import Node
from machines.durability import Durability
from machines.fleet import cells
from model.celld.host import Host
from model.celld.replication import FollowedHost

NODES = ("n1", "n2", "n3")


@settings(stateful_step_count=20)
class Followers(Durability):
    host: ClassVar[type[Host]] = FollowedHost
    node_names = NODES
    max_call_seconds = 3600

    def __init__(self) -> None:
        self.disks = dict.fromkeys(NODES, 0)
        super().__init__()

    def boot(self, node: Node[Host]) -> Host:
        if not (mark := node.disk / "used").exists():
            self.disks[node.name] += 1
            mark.touch()
        return super().boot(node)

    @rule(cell=cells, node=st.sampled_from(NODES))
    def turn_to(self, cell: str, node: str) -> None:
        """The cell's client turns to that node, and reads."""
        self.routes[cell] = node
        self.read_from(node, cell)

    @rule(cell=cells, node=st.sampled_from(NODES))
    def write_to(self, cell: str, node: str) -> None:
        self.routes[cell] = node
        self.write(cell)

    def may_be_unserved(self) -> bool:
        """With two disks gone, a log may have no follower left. Its cells then stay closed."""
        return sum(count > 1 for count in self.disks.values()) > 1
