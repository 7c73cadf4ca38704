"""Alarms, and the wake entries that let a node find them."""

import time

import boto3
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule

from holdback import Node, eventually
from machines.fleet import CELLS, Fleet, cells
from machines.history import AlarmHistory
from model.celld import wake
from model.celld.bucket import Refused
from model.celld.host import Host

# The application: one cell's handler is slower than the scan, and one fails at first.
_SLOW_CELL, _SLOW_SECONDS, _FLAKY_CELL = "b", 70, "c"


def clock(at: float) -> str:
    return time.strftime("%H:%M", time.gmtime(at))


class Alarms(Fleet):
    def __init__(self) -> None:
        self.histories = {cell: AlarmHistory() for cell in CELLS}
        self.handlers_running: list[tuple[str, str]] = []
        self.failed_once: set[float] = set()
        self.early_starts: list[str] = []
        self.cancelled_starts: list[str] = []
        super().__init__()

    def boot(self, node: Node[Host]) -> Host:
        self.handlers_running = [each for each in self.handlers_running if each[0] != node.name]
        return super().boot(node)

    def on_alarm(self, node: str, cell: str, at: float) -> None:
        start = f"{node} started {cell}'s {clock(at)} alarm at {clock(time.time())}"
        self.early_starts += [start] * (time.time() < at)
        self.cancelled_starts += [start] * (not self.histories[cell].may_start(node, at))
        if cell == _FLAKY_CELL and at not in self.failed_once:
            self.failed_once.add(at)
            raise RuntimeError("the handler fails")
        self.handlers_running.append((node, cell))
        if cell == _SLOW_CELL:
            time.sleep(_SLOW_SECONDS)
        self.handlers_running.remove((node, cell))
        self.histories[cell].ran(at)

    @rule(cell=cells, at=st.integers(600, 610))
    def set_alarm(self, cell: str, at: int) -> None:
        """``at`` is a minute of the day: 600 is 10:00."""
        when = self.midnight + at * 60
        call = self.ask(cell, lambda host: host.set_alarm(cell, when))
        self.histories[cell].began(self.routes[cell], call, when)

    @rule(cell=cells)
    def delete_alarm(self, cell: str) -> None:
        call = self.ask(cell, lambda host: host.delete_alarm(cell))
        self.histories[cell].began(self.routes[cell], call, None)

    @rule(cell=cells)
    def get_alarm(self, cell: str) -> None:
        self.get_alarm_from(self.routes[cell], cell)

    def get_alarm_from(self, node: str, cell: str) -> None:
        call = self.nodes[node].call(lambda host: host.get_alarm(cell), raises=Refused)
        self.histories[cell].began(node, call, None, is_read=True)

    @rule(cell=cells)
    def write(self, cell: str) -> None:
        self.ask(cell, lambda host: host.write(cell, "entry"))

    @rule(name=st.sampled_from([".keep", ".format"]))
    def leave_other_file(self, name: str) -> None:
        """An operator's file among the entries, which a scan must pass over."""
        key = f"wake/{name}"
        self.world.prepare(lambda: boto3.client("s3").put_object(Bucket="cells", Key=key))

    def entries(self) -> list[wake.Entry]:
        return [entry for entry in map(wake.parse, self.bucket.keys("wake/")) if entry]

    @invariant()
    def acknowledged_alarm_has_wake_entry(self) -> None:
        for cell, history in self.histories.items():
            if history.operations and (at := history.owed()) is not None:
                assert any(e.cell == cell and e.at <= at for e in self.entries()), (
                    f"cell {cell} was promised an alarm at {clock(at)}, but no entry would wake it"
                )

    @invariant()
    def alarm_is_never_early(self) -> None:
        assert not self.early_starts, self.early_starts[0]

    @invariant()
    def cancelled_alarm_does_not_start(self) -> None:
        assert not self.cancelled_starts, f"{self.cancelled_starts[0]}, after cancelling it"

    @invariant()
    def handlers_do_not_overlap(self) -> None:
        running = self.handlers_running
        assert len(running) < 2 or len(set(running)) == len(running), f"running at once: {running}"

    @eventually(within=1200)
    def acknowledged_alarm_runs(self) -> None:
        for cell, history in self.histories.items():
            at = history.owed()
            assert at is None, f"cell {cell}'s {clock(at)} alarm never ran"

    @eventually(within=1800)
    def stale_entries_are_gone(self) -> None:
        """Then asks each cell, which shows the invariants an alarm that has lost its entry."""
        assert not self.entries(), f"still there: {[entry.key for entry in self.entries()]}"
        unsure = [cell for cell, history in self.histories.items() if not history.surely_unset()]
        for cell in unsure:
            history = self.histories[cell]
            # Asking loads the cell, which must not be what saves an alarm that is owed.
            if history.owed() is None and all(each.call.done for each in history.operations):
                for node in self.nodes:
                    self.get_alarm_from(node, cell)
        assert not unsure, f"no node says that {unsure} are without an alarm"
