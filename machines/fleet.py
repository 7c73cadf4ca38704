"""What every celld machine has: nodes on one bucket, and a client's way to reach them."""

import time
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import boto3
from botocore.config import Config as ClientConfig
from hypothesis import strategies as st
from hypothesis.stateful import rule

from holdback import Call, Node, Simulation
from model.celld.bucket import Refused
from model.celld.host import Config, Host

T = TypeVar("T")

CELLS = "abc"
cells = st.sampled_from(CELLS)
ALL_FAULTS = (*Simulation.faults, "disk_loss", "clock_skew")
# Runs begin at 09:59, just before the first time that an alarm can be set for.
_START = (9 * 60 + 59) * 60

# The examples count on three attempts, and the default differs between botocore's releases.
_RETRIES = ClientConfig(retries={"mode": "standard"})


class Fleet(Simulation):
    host: ClassVar[type[Host]] = Host
    node_names: ClassVar[tuple[str, ...]] = ("n1",)

    def __init__(self) -> None:
        super().__init__()
        self.midnight = self.world.now
        self.world.prepare(lambda: time.sleep(_START))
        self.bucket = self.world.bucket("cells")
        self.nodes = {name: self.world.node(name, self.boot) for name in self.node_names}
        # The node that each cell's client talks to.
        self.routes = dict.fromkeys(CELLS, self.node_names[0])

    def boot(self, node: Node[Host]) -> Host:
        def on_alarm(cell: str, at: float) -> None:
            self.on_alarm(node.name, cell, at)

        peers = tuple(name for name in self.node_names if name != node.name)
        # Small pages, so that a few entries are enough to need a second one.
        config = Config(node.name, "cells", node.disk, on_alarm, scan_page=2, peers=peers)
        return self.host(boto3.client("s3", config=_RETRIES), config)

    def on_alarm(self, node: str, cell: str, at: float) -> None:
        """The application's handler."""

    def ask(self, cell: str, request: Callable[[Any], T]) -> Call[T]:
        return self.nodes[self.routes[cell]].call(request, raises=Refused)

    @rule(cell=cells)
    def evict(self, cell: str) -> None:
        self.ask(cell, lambda host: host.evict(cell))
