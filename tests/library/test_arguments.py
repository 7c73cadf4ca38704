import enum
from dataclasses import dataclass
from decimal import Decimal

import pytest
from hypothesis import assume, example
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, consumes, initialize, invariant, multiple, rule

import holdback
from holdback import Simulation, StaleExample, call, draws, ref, search
from holdback.search.stored import decode, encode


def shrunk(machine, runs=300):
    """The shrunk steps, once they have failed again from their text and from the database."""
    failure = search(machine, runs=runs, seed=0).failure
    for steps in (eval(repr(failure.steps), vars(holdback).copy()), decode(encode(failure.steps))):
        with pytest.raises(type(failure.error)):
            machine.replay(steps)
    return failure


class Files(Simulation):
    handles = Bundle("handles")

    @initialize(limit=st.integers(2, 9))
    def mount(self, limit):
        self.limit, self.closed = limit, 0

    @rule(target=handles)
    def open_two(self):
        return multiple(object(), object())

    @rule(handle=consumes(handles))
    def close(self, handle):
        self.closed += 1

    @invariant()
    def few_are_closed(self):
        assert self.closed < self.limit


def test_bundles_and_initialize_replay():
    steps = shrunk(Files).steps
    assert steps[:2] == [call("mount", limit=2), call("open_two")]
    assert {step.arguments["handle"] for step in steps[2:]} == {
        ref("handles", 0),
        ref("handles", 1),
    }


def test_a_consumed_value_cannot_be_used_again():
    close = call("close", handle=ref("handles", 0))
    with pytest.raises(StaleExample, match="does not hold"):
        Files.replay([call("mount", limit=9), call("open_two"), close, close])


def test_an_example_must_initialize():
    with pytest.raises(StaleExample, match=r'call\("mount", limit=...\)'):
        Files.replay([call("open_two")])


def test_bundles_inside_other_strategies_replay():
    class Nested(Simulation):
        things = Bundle("things")

        @rule(target=things)
        def make(self):
            return object()

        @rule(first=things, more=st.lists(things, min_size=1, max_size=2))
        def compare(self, first, more):
            assert more[0] is first

    assert len(shrunk(Nested).steps) == 3


def test_draws_that_depend_on_the_state_stay_valid_while_shrinking():
    class Picks(Simulation):
        def __init__(self):
            super().__init__()
            self.items = [0]

        @rule(item=st.integers(0, 100))
        def add(self, item):
            self.items.append(item)

        @rule(data=st.data())
        def pick(self, data):
            item = data.draw(st.sampled_from(self.items), label="item")
            assume(item != 7)
            assert item < 50

    assert shrunk(Picks).steps == [call("add", item=50), call("pick", data=draws(50))]


@pytest.mark.long
@pytest.mark.parametrize(
    ("strategy", "is_bad", "simplest"),
    [
        (st.integers(), lambda n: n > 1000, 1001),
        (st.text(), lambda text: len(text) > 2, "000"),
        (st.binary(), lambda data: len(data) > 1, b"\0\0"),
        (st.lists(st.integers(0, 9)), lambda items: len(items) > 2, [0, 0, 0]),
        (st.sets(st.sampled_from("abc")), lambda items: len(items) == 3, set("abc")),
        (st.floats(), lambda number: number == float("inf"), float("inf")),
    ],
)
def test_values_shrink(strategy, is_bad, simplest):
    class Values(Simulation):
        @rule(value=strategy)
        def use(self, value):
            assert not is_bad(value)

    assert shrunk(Values).steps == [call("use", value=simplest)]


class Colour(enum.Enum):
    RED = 1


@dataclass
class Price:
    amount: Decimal


class Opaque:
    pass


def test_values_are_printed_with_their_imports_or_named_if_they_cannot_be():
    class Odd(Simulation):
        @rule(colour=st.just(Colour.RED), price=st.just(Price(Decimal(2))), thing=st.builds(Opaque))
        def use(self, colour, price, thing):
            raise ValueError

    report = shrunk(Odd).report
    assert "colour=Colour.RED, price=Price(amount=Decimal('2')), thing=drawn()" in report
    assert "from decimal import Decimal" in report
    assert "The argument thing of use is <" in report


def test_a_rule_that_changes_its_argument_does_not_change_the_example():
    steps = [call("drain", items=[1])]

    @example(steps)
    class Drains(Simulation):
        @rule(items=st.lists(st.integers(), min_size=1))
        def drain(self, items):
            items.pop()

    Drains.replay(steps)
    assert steps == [call("drain", items=[1])]
