"""An acknowledged write survives restart, takeover and the loss of a disk."""

from hypothesis.stateful import invariant, rule

from holdback import Call, eventually
from machines.fleet import ALL_FAULTS, CELLS, Fleet, cells
from model.celld.bucket import Refused


class Durability(Fleet):
    faults = ALL_FAULTS

    def __init__(self) -> None:
        super().__init__()
        self.writes: dict[str, dict[str, Call[None]]] = {cell: {} for cell in CELLS}
        # Reads not judged yet, each with the writes that were acknowledged before it began.
        self.reads: list[tuple[str, Call[list[str]], list[str]]] = []
        self.last_reads: dict[str, list[Call[list[str]]]] = {}

    @rule(cell=cells)
    def write(self, cell: str) -> None:
        value = f"{cell}{len(self.writes[cell]) + 1}"
        self.writes[cell][value] = self.ask(cell, lambda host: host.write(cell, value))

    @rule(cell=cells)
    def read(self, cell: str) -> None:
        self.read_from(self.routes[cell], cell)

    def read_from(self, node: str, cell: str) -> Call[list[str]]:
        call: Call[list[str]] = self.nodes[node].call(lambda host: host.read(cell), raises=Refused)
        owed = [value for value, write in self.writes[cell].items() if write.returned]
        self.reads.append((cell, call, owed))
        return call

    @invariant()
    def reads_include_acknowledged_writes(self) -> None:
        for read in [read for read in self.reads if read[1].done]:
            cell, call, owed = read
            if call.result is not None:
                lost = [value for value in owed if value not in call.result]
                assert not lost, f"a read of {cell} gave {call.result}, without {lost}"
            self.reads.remove(read)

    def may_be_unserved(self) -> bool:
        return False

    @eventually(within=600)
    def every_cell_is_served(self) -> None:
        """Also makes the last read of each cell, which the invariant then judges."""
        unserved = []
        for cell in (cell for cell, writes in self.writes.items() if writes):
            tries = self.last_reads.get(cell, [])
            if not any(call.returned for call in tries):
                unserved.append(cell)
                if all(call.done for call in tries):
                    self.last_reads[cell] = [self.read_from(node, cell) for node in self.nodes]
        assert not unserved or self.may_be_unserved(), f"no node will serve {unserved}"
