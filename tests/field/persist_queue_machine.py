"""persist-queue: each item is handed out once, and soon."""

import itertools

from hypothesis.stateful import invariant, precondition, rule
from persistqueue import SQLiteQueue

from holdback import Simulation, eventually


class Queue(Simulation):
    faults = ()

    def __init__(self):
        super().__init__()
        self.node = self.world.node("n1", lambda n: SQLiteQueue(str(n.disk), multithreading=True))
        self.items = itertools.count(1)
        self.puts, self.gets = [], []

    @rule()
    def put(self):
        item = next(self.items)
        self.puts.append(self.node.call(lambda queue: queue.put(item)))


class HandsOutOnce(Queue):
    @rule()
    def get(self):
        self.gets.append(self.node.call(lambda queue: queue.get(block=False)))

    @invariant()
    def no_item_is_handed_out_twice(self):
        items = [get.result for get in self.gets if get.result is not None]
        assert len(items) == len(set(items))


class WakesItsGetter(Queue):
    @precondition(lambda self: all(get.done for get in self.gets))
    @rule()
    def get(self):
        self.gets.append(self.node.call(lambda queue: queue.get(timeout=60), raises=self.empty()))

    def empty(self):
        from persistqueue import Empty  # not in the oldest release

        return Empty

    @eventually(within=1)
    def no_getter_waits_beside_an_item(self):
        left = len(self.puts) - sum(get.returned for get in self.gets)
        assert not left or all(get.done for get in self.gets)
