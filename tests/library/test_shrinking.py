"""The printed steps replay to their failure, and none of them can be deleted."""

import threading
import time

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ReadTimeoutError
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, initialize, invariant, precondition, rule

from holdback import Simulation, advance, call, hold, land_late, release, search
from holdback.engine.machine import Definition
from holdback.engine.playback import play
from holdback.engine.session import session
from holdback.search import shrinker
from holdback.search.searcher import Searcher
from tests.helpers import counter

NO_RETRIES = Config(retries={"total_max_attempts": 1})


class Expires(Simulation):
    """It fails when a timer fires, for which the end of a run waits anyway."""

    faults, expired = (), False

    def __init__(self):
        super().__init__()
        self.node = self.world.node("n1", lambda node: None)

    @rule()
    def start(self):
        self.node.call(lambda _: time.sleep(30) or setattr(self, "expired", True))

    @invariant()
    def never_expires(self):
        assert not self.expired


class Initialized(Simulation):
    @initialize()
    def begin(self):
        self.count = 0

    @rule()
    def add(self):
        self.count += 1
        assert self.count < 2


class WaitsItsTurn(Expires):
    """A replay waits for a precondition, so the pause before it is not needed."""

    never_expires = None

    @precondition(lambda self: self.expired)
    @rule()
    def use(self):
        raise ValueError


class Handles(Simulation):
    handles = Bundle("handles")

    @rule(target=handles, size=st.integers(0, 3))
    def make(self, size):
        return size

    @rule(first=handles, second=handles)
    def join(self, first, second):
        assert first + second < 4


class Philosophers(Expires):
    start = never_expires = None

    @rule()
    def dine(self):
        def table(_):
            forks = [threading.Lock(), threading.Lock()]

            def eat(seat):
                with forks[seat], forks[1 - seat]:
                    pass

            other = threading.Thread(target=eat, args=(1,))
            other.start()
            eat(0)
            other.join()

        self.node.call(table)


def signature(machine, steps):
    with session(machine):
        return play(Definition(machine), steps).signature()


def deletable(machine, steps):
    """The steps without which, or without which and one later release, it fails the same."""
    wanted, found = signature(machine, steps), []
    assert wanted is not None
    for index, step in enumerate(steps):
        if all(isinstance(each, release) for each in steps[index:]):
            break
        partners = [
            other
            for other in range(index, len(steps))
            if isinstance(step, hold | land_late) and isinstance(steps[other], release)
            if steps[other].target == step.target
        ]
        for partner in [index, *partners]:
            rest = [each for place, each in enumerate(steps) if place not in (index, partner)]
            found += [step] * (signature(machine, rest) == wanted)
    return found


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "machine",
    [Expires, Initialized, WaitsItsTurn, Handles, Philosophers, counter()],
    ids=lambda machine: machine.__name__,
)
def test_no_step_can_be_deleted(machine, seed):
    failure = search(machine, runs=300, seed=seed).failure
    with pytest.raises(type(failure.error)):
        machine.replay(failure.steps)
    assert deletable(machine, failure.steps) == []


def shrunk_from(machine, steps):
    definition = Definition(machine)
    with session(machine):
        return Searcher(definition, 0).shrink(play(definition, steps)).example()


def test_steps_are_deleted_even_when_the_budget_ran_out(monkeypatch):
    def spend_all(self):
        self._work = shrinker._MOST_WORK + 1

    monkeypatch.setattr(shrinker.Shrinker, "shrink", spend_all)
    assert shrunk_from(Expires, [call("start"), call("start"), advance(60)]) == [call("start")]


def test_a_late_request_that_was_released_before_it_fired_is_printed_as_it_ran():
    class Late(Simulation):
        faults = ("late_effect", "stall")

        def __init__(self):
            super().__init__()
            self.bucket = self.world.bucket("test")
            self.node = self.world.node("n1", lambda node: boto3.client("s3", config=NO_RETRIES))

        @rule()
        def write(self):
            def write_and_look(s3):
                try:
                    s3.put_object(Bucket="test", Key="a")
                except ReadTimeoutError:
                    assert not s3.list_objects_v2(Bucket="test")["KeyCount"]

            self.node.call(write_and_look)

    target, look = "n1: PUT a", "n1: LIST*"
    late = [land_late(target), hold(look), call("write"), advance(100), release(target)]
    definition = Definition(Late)
    with session(Late):
        first = play(definition, late)
        early = play(definition, [land_late(target), release(target), call("write"), advance(100)])
        assert (
            early.signature() == first.signature() != play(definition, early.script()).signature()
        )
        shrinking = shrinker.Shrinker(definition, first, lambda _: None)
        shrinking.offer(early)
        printed = shrinking.finish().example()
    assert signature(Late, printed) == first.signature()
