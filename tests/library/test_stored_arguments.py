"""A stored entry runs while its strategies can give its arguments, and no longer."""

import enum
import itertools
import json

import pytest
from hypothesis import Phase, example, settings
from hypothesis import strategies as st
from hypothesis.database import InMemoryExampleDatabase
from hypothesis.stateful import rule

from holdback import Simulation, call
from holdback.runner import options
from holdback.search.stored import key_of


def machine(strategy, is_bad, in_data=False):
    class Uses(Simulation):
        @rule(value=st.data() if in_data else strategy)
        def use(self, value):
            assert not is_bad(value.draw(strategy) if in_data else value)

    return Uses


def fails(machine, database, *phases):
    settings(database=database, derandomize=False, phases=phases, max_examples=1000)(machine)
    try:
        machine.TestCase().runTest()
    except AssertionError:
        return True
    return False


@pytest.fixture(autouse=True)
def seeded(monkeypatch, tmp_path):
    monkeypatch.setattr(options.current, "seed", 0)
    monkeypatch.setattr(options.current, "folder", tmp_path)


def fate(before, after, is_bad, in_data=False, shrunk=True, with_choices=True):
    database, old = InMemoryExampleDatabase(), machine(before, is_bad, in_data)
    assert fails(old, database, Phase.generate, Phase.shrink)
    keys = (key_of(old), key_of(old) + b" unshrunk")
    [entry] = database.fetch(keys[0])
    database.delete(keys[0], entry)
    document = json.loads(entry)
    if not with_choices:
        del document["drawn"]
    database.save(keys[not shrunk], json.dumps(document).encode())
    failed = fails(machine(after, is_bad, in_data), database, Phase.reuse, Phase.shrink)
    left = [len(list(database.fetch(key))) for key in keys]
    assert left[1] == 0 or not failed
    return {(True, 1): "replayed", (False, 0): "dropped", (False, 1): "kept"}[failed, sum(left)]


@st.composite
def record(draw, **fields):
    return dict(sorted((name, draw(strategy)) for name, strategy in fields.items()))


def is_zero(value):
    return value in (0, "0", [0], {"a": 0})


def doubled(strategy):
    return strategy.map(lambda n: n * 2)


SMALL, POSITIVE = st.integers(0, 3), st.integers(min_value=1)
NARROWED = {
    "range": (SMALL, st.integers(1, 3)),
    "filter": (SMALL, SMALL.filter(lambda n: n % 3)),
    "sampled_from": (st.sampled_from("01"), st.sampled_from("12")),
    "map": (doubled(SMALL), doubled(st.integers(1, 3))),
    "other map": (doubled(SMALL), SMALL.map(lambda n: n * 2 + 1)),
    "composite": (record(a=SMALL), record(a=st.integers(1, 3))),
}
WIDENED = {
    "same": (doubled(st.integers(min_value=0)),) * 2,
    "range": (SMALL, st.integers()),
    "sampled_from": (st.sampled_from("01"), st.sampled_from("2310")),
    "one_of": (SMALL | st.none(), st.text() | st.none() | doubled(st.integers())),
    "map": (doubled(SMALL), SMALL.map(lambda n: 3 - n)),
    "list": (st.lists(SMALL, min_size=1, max_size=1), st.lists(st.integers())),
}
for_each_form = pytest.mark.parametrize(
    "form", [{}, {"in_data": True}, {"shrunk": False}, {"with_choices": False}], ids=str
)


@for_each_form
@pytest.mark.parametrize("change", NARROWED)
def test_a_value_that_is_now_excluded_drops_its_entry(change, form):
    assert fate(*NARROWED[change], is_zero, **form) == "dropped"


@for_each_form
@pytest.mark.parametrize("change", WIDENED)
def test_a_value_that_is_still_allowed_is_replayed(change, form):
    assert fate(*WIDENED[change], is_zero, **form) == "replayed"


@pytest.mark.skipif(not hasattr(SMALL, "_invert"), reason="this Hypothesis has no proofs")
@pytest.mark.parametrize("with_choices", [True, False])
def test_an_endless_range_is_judged_too(with_choices):
    assert fate(SMALL, POSITIVE, is_zero, with_choices=with_choices) == "dropped"


def test_an_entry_is_never_deleted_on_a_guess():
    change = (doubled(SMALL), doubled(POSITIVE), is_zero)
    assert fate(*change) == "kept"
    assert "1 stored failure(s) not replayed" in options.current.summary[-1]
    assert fate(*change, with_choices=False) == "replayed"


def test_a_composite_may_draw_in_another_order():
    fields = {name: st.integers(n * 5000, n * 5000 + 4000) for n, name in enumerate("abcdefgh")}
    backwards = dict.fromkeys(reversed(fields), st.integers())
    assert fate(record(**fields), record(**backwards), bool) == "replayed"


def test_a_value_with_no_literal_is_found_again_after_reordering():
    Colour = enum.Enum("Colour", "RED GREEN BLUE")
    before, after = st.sampled_from(list(Colour)), st.sampled_from(list(Colour)[::-1])
    assert fate(before, after, lambda colour: colour is Colour.RED) == "replayed"


def test_a_strategy_that_never_repeats_itself_keeps_its_entry():
    database, numbers = InMemoryExampleDatabase(), itertools.count(1)
    Uses = machine(st.builds(lambda: next(numbers)), is_zero)
    database.save(key_of(Uses), b'{"format": 1, "steps": ["call(\\"use\\", value=0)"]}')
    assert fails(Uses, database, Phase.reuse)


def test_an_explicit_example_is_not_checked():
    assert fails(example([call("use", value=0)])(machine(POSITIVE, is_zero)), None, Phase.explicit)
