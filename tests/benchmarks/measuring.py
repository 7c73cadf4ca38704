"""What every benchmark needs: CPU time, a machine around one function, and a printed table."""

import gc
import os
import resource
import statistics
import time

from hypothesis import settings
from hypothesis.stateful import precondition, rule

from holdback import Simulation


def sized(full, quick):
    """The first, unless this is `make bench QUICK=1`."""
    return quick if os.environ.get("QUICK") else full


def cpu_seconds(work, *args):
    gc.collect()
    began = time.process_time()
    work(*args)
    return time.process_time() - began


def children_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def medians(*works, rounds=5):
    """The works take turns, so that a noisy moment falls on all of them."""

    def warmed(work):
        work()  # a change of machine makes the next run take stock of all memory
        return cpu_seconds(work)

    taken = [[warmed(work) for work in works] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*taken, strict=True)]


def around(program, boot=lambda node: None, buckets=(), nodes=1):
    """A machine whose every run is one call of ``program(app)`` on each node, under holds."""

    @settings(stateful_step_count=4)
    class Around(Simulation):
        faults = ("stall",)

        def __init__(self):
            super().__init__()
            for name in buckets:
                self.world.bucket(name)
            self.nodes = [self.world.node(f"n{n}", boot) for n in range(nodes)]

        @precondition(lambda self: self.nodes)
        @rule()
        def run(self):
            while self.nodes:
                self.nodes.pop().call(program)

    return Around


def print_table(header, rows):
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def resident_megabytes():
    with open("/proc/self/statm") as status:
        return int(status.read().split()[1]) * 4096 / 1e6
