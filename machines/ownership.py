"""Two nodes that contend for the same cells."""

from hypothesis.stateful import invariant, rule

from machines.durability import Durability
from machines.fleet import cells


class Ownership(Durability):
    node_names = ("n1", "n2")

    def __init__(self) -> None:
        super().__init__()
        self.uploads_checked = 0

    @rule(cell=cells)
    def switch_node(self, cell: str) -> None:
        """The cell's client turns to the other node, and reads."""
        self.routes[cell] = next(name for name in self.nodes if name != self.routes[cell])
        self.read_from(self.routes[cell], cell)

    @invariant()
    def one_writer_per_epoch(self) -> None:
        keys = self.bucket.keys("data/")
        if len(keys) != self.uploads_checked:
            writers: dict[str, str] = {}
            for key in keys:
                epoch, _, name = key.rpartition("/")
                writer = name.partition("-")[2]
                first = writers.setdefault(epoch, writer)
                assert first == writer, f"{epoch} was written by both {first} and {writer}"
            self.uploads_checked = len(keys)
