import threading

from tests.classics import Program


class Account(Program):
    def set_up(self):
        self.balance = 100

    def deposit(self):
        with self.guard:
            self.balance += 30

    def withdraw(self):
        with self.guard:
            self.balance -= 20

    def threads(self):
        return [self.deposit, self.withdraw]

    def check(self):
        assert self.balance == 110


class Reorder3(Program):
    """The one reader must come between the first writer's two writes."""

    writers = 2

    def set_up(self):
        self.a = self.b = 0

    def write(self):
        with self.guard:
            self.a = 1
            self.b = -1

    def read(self):
        with self.guard:
            assert (self.a == 0 and self.b == 0) or (self.a == 1 and self.b == -1)

    def threads(self):
        return [self.write] * self.writers + [self.read]


class TwoStage5(Program):
    writers = 4

    def set_up(self):
        self.first = self.second = 0
        self.first_lock, self.second_lock = threading.Lock(), threading.Lock()

    def write(self):
        with self.guard:
            with self.first_lock:
                self.first = 1
            with self.second_lock:
                self.second = self.first + 1

    def read(self):
        with self.guard:
            with self.first_lock:
                if self.first == 0:
                    return
                first = self.first
            with self.second_lock:
                assert self.second == first + 1

    def threads(self):
        return [self.write] * self.writers + [self.read]


class WrongLock(Program):
    def set_up(self):
        self.value = 0
        self.lock, self.other_lock = threading.Lock(), threading.Lock()

    def step_and_look(self):
        with self.guard, self.lock:
            before = self.value
            self.value += 1
            assert self.value == before + 1

    def step(self):
        with self.guard, self.other_lock:
            self.value += 1

    def threads(self):
        return [self.step_and_look] + [self.step] * 7


class Stack(Program):
    def set_up(self):
        self.items = []

    def push(self):
        for number in range(5):
            with self.guard:
                self.items.append(number)

    def pop(self):
        for _ in range(5):
            with self.guard:
                if self.items:
                    self.items.pop()

    def threads(self):
        return [self.push, self.pop, self.pop]


class Driver(Program):
    """A device is stopped under a request that has just been let in."""

    def set_up(self):
        self.pending, self.is_stopping, self.is_idle, self.is_stopped = 1, False, False, False

    def leave(self):
        with self.guard:
            self.pending -= 1
            if self.pending == 0:
                self.is_idle = True

    def request(self):
        with self.guard:
            if self.is_stopping:
                return
            self.pending += 1
        assert not self.is_stopped
        self.leave()

    def stop(self):
        self.is_stopping = True
        self.leave()
        if self.is_idle:
            self.is_stopped = True

    def threads(self):
        return [self.request, self.stop]


class Philosophers3(Program):
    seats = 3

    def set_up(self):
        self.forks = [threading.Lock() for _ in range(self.seats)]

    def eat(self, seat):
        with self.guard, self.forks[seat], self.forks[(seat + 1) % self.seats]:
            pass

    def threads(self):
        return [lambda seat=seat: self.eat(seat) for seat in range(self.seats)]


class LostWakeUp(Program):
    def set_up(self):
        self.is_ready, self.changed = False, threading.Condition()

    def wait(self):
        if self.is_repaired:
            with self.changed:
                self.changed.wait_for(lambda: self.is_ready)
        elif not self.is_ready:
            with self.changed:
                self.changed.wait()

    def signal(self):
        with self.changed:
            self.is_ready = True
            self.changed.notify()

    def threads(self):
        return [self.wait, self.signal]


class Peterson(Program):
    """Gives the turn away before it raises its flag."""

    def set_up(self):
        self.flags, self.turn, self.inside = [False, False], 0, 0

    def enter(self, me):
        if self.is_repaired:
            self.flags[me] = True
        self.turn = 1 - me
        self.flags[me] = True
        while self.flags[1 - me] and self.turn == 1 - me:
            pass
        self.inside += 1
        assert self.inside == 1
        self.inside -= 1
        self.flags[me] = False

    def threads(self):
        return [lambda: self.enter(0), lambda: self.enter(1)]


class Fibonacci(Program):
    """The largest value takes a strict alternation."""

    def set_up(self):
        self.i = self.j = 1

    def grow_i(self):
        with self.guard:
            for _ in range(3):
                self.i += self.j

    def grow_j(self):
        with self.guard:
            for _ in range(3):
                self.j += self.i

    def threads(self):
        return [self.grow_i, self.grow_j]

    def check(self):
        assert max(self.i, self.j) < 21


class Singleton(Program):
    def set_up(self):
        self.instance, self.seen = None, []

    def get(self):
        with self.guard:
            if self.instance is None:
                self.instance = object()
            self.seen.append(self.instance)

    def threads(self):
        return [self.get] * 3

    def check(self):
        assert len(set(self.seen)) == 1
