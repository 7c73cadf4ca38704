import heapq
import threading
from collections import OrderedDict
from types import SimpleNamespace

from tests.classics import Program, tuning


class Reorder10(tuning.Reorder3):
    writers = 9


class TwoStage20(tuning.TwoStage5):
    writers = 19


class Philosophers6(tuning.Philosophers3):
    seats = 6


class RingBuffer(Program):
    """The slot is announced before it is filled."""

    def set_up(self):
        self.slots, self.head, self.tail, self.taken = [None] * 4, 0, 0, []

    def produce(self):
        for number in range(3):
            with self.guard:
                self.tail += 1
                self.slots[self.tail - 1] = number

    def consume(self):
        for _ in range(3):
            with self.guard:
                if self.head < self.tail:
                    self.taken.append(self.slots[self.head])
                    self.head += 1

    def threads(self):
        return [self.produce, self.consume]

    def check(self):
        assert self.taken == list(range(len(self.taken)))


class TokenRing(Program):
    def set_up(self):
        self.tokens, self.passed = [1, 2, 1], [False] * 3

    def hand_on(self, seat):
        with self.guard:
            self.passed[seat] = True
            self.tokens[seat] = 0

    def look(self):
        with self.guard:
            if all(self.passed):
                assert self.tokens == [0, 0, 0]

    def threads(self):
        return [self.look, *(lambda seat=seat: self.hand_on(seat) for seat in range(3))]


class StringBuffer(Program):
    def set_up(self):
        self.text, self.lock = list("abcdef"), threading.Lock()

    def copy(self):
        with self.guard:
            with self.lock:
                length = len(self.text)
            with self.lock:
                return [self.text[place] for place in range(length)]

    def erase_and_append(self):
        with self.guard:
            with self.lock:
                del self.text[:3]
            with self.lock:
                self.text.extend("xyz")

    def threads(self):
        return [self.copy, self.erase_and_append]


class WorkStealing(Program):
    def set_up(self):
        self.jobs, self.top, self.bottom, self.done = list(range(4)), 0, 4, []

    def own(self):
        for _ in range(3):
            with self.guard:
                if self.top < self.bottom:
                    self.bottom -= 1
                    self.done.append(self.jobs[self.bottom])

    def steal(self):
        for _ in range(2):
            with self.guard:
                if self.top < self.bottom:
                    self.done.append(self.jobs[self.top])
                    self.top += 1

    def threads(self):
        return [self.own, self.steal]

    def check(self):
        assert sorted(self.done) == self.jobs


class FreeList(Program):
    """A compare-and-set succeeds on a cell that was taken and given back meanwhile."""

    def set_up(self):
        self.next, self.head, self.owners = [1, 2, None], 0, [0, 0, 0]
        self.atomic = threading.Lock()

    def swap_head(self, old, new):
        with self.atomic:
            if is_same := self.head == old:
                self.head = new
            return is_same

    def take(self):
        with self.guard:
            while (cell := self.head) is not None and not self.swap_head(cell, self.next[cell]):
                pass
            if cell is not None:
                self.owners[cell] += 1
                assert self.owners[cell] == 1
            return cell

    def give(self, cell):
        with self.guard:
            self.owners[cell] -= 1
            while True:
                self.next[cell] = head = self.head
                if self.swap_head(head, cell):
                    return

    def take_two(self):
        self.take()
        self.take()

    def take_two_and_give_one(self):
        first = self.take()
        self.take()
        if first is not None:
            self.give(first)

    def threads(self):
        return [self.take_two, self.take_two_and_give_one]


class UseAfterClose(Program):
    def set_up(self):
        self.output = []

    def write(self):
        for number in range(4):
            with self.guard:
                if self.output is not None:
                    self.output.append(number)

    def close(self):
        with self.guard:
            self.output = None

    def threads(self):
        return [self.write, self.write, self.close]


class DoubleChecked(Program):
    def set_up(self):
        self.config, self.lock = None, threading.Lock()

    def get(self):
        with self.guard:
            if self.config is None:
                with self.lock:
                    if self.config is None:
                        self.config = SimpleNamespace()
                        self.config.port = 80
            return self.config.port

    def threads(self):
        return [self.get] * 4


class LruCache(Program):
    def set_up(self):
        self.entries = OrderedDict(a=1, b=2)

    def get(self):
        with self.guard:
            if "a" in self.entries:
                self.entries.move_to_end("a")

    def put(self):
        with self.guard:
            self.entries["c"] = 3
            if len(self.entries) > 2:
                self.entries.popitem(last=False)

    def threads(self):
        return [self.get, self.put]


class Listeners(Program):
    def set_up(self):
        self.listeners = {"a": 1, "b": 2}

    def announce(self):
        with self.guard:
            return [name for name, level in self.listeners.items() if level]

    def subscribe(self):
        with self.guard:
            self.listeners["c"] = 3

    def threads(self):
        return [self.announce, self.subscribe]


class Deadlines(Program):
    def set_up(self):
        self.due, self.fired = [1, 9], []

    def fire(self):
        with self.guard:
            if self.due[0] < 5:
                self.fired.append(heapq.heappop(self.due))

    def threads(self):
        return [self.fire, self.fire]

    def check(self):
        assert self.fired == [1]
