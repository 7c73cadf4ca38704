import re

import pytest
from hypothesis import Phase, example, seed, settings
from hypothesis.database import InMemoryExampleDatabase

from holdback import (
    StaleExample,
    advance,
    call,
    crash,
    drawn,
    draws,
    fail,
    heal,
    hold,
    land_late,
    lose_reply,
    outage,
    ref,
    release,
    reseed,
    restart,
    skew,
)
from holdback.search.stored import decode, encode, key_of
from tests.helpers import COUNTER, counter, pytest_in

RACE = [hold("n1: PUT count"), call("increment"), call("increment"), release("n1: PUT count")]
EXAMPLES_ONLY = settings(phases=[Phase.explicit])


def run(machine):
    machine.TestCase().runTest()


def test_an_example_runs_before_the_search():
    with pytest.raises(AssertionError) as raised:
        run(example(RACE)(counter()))
    assert "This is @example 1 of Counter" in raised.value.__notes__[-1]


def test_xfail_is_honoured():
    def with_xfail(steps, raises):
        return EXAMPLES_ONLY(example(steps).xfail(raises=raises)(counter()))

    run(with_xfail(RACE, AssertionError))
    with pytest.raises(AssertionError, match="but it passed"):
        run(with_xfail([call("increment")], AssertionError))
    with pytest.raises(AssertionError):
        run(with_xfail(RACE, KeyError))
    with pytest.raises(StaleExample):
        run(with_xfail([hold("n1: gone")], BaseException))


def test_a_subclass_inherits_examples_and_never_alters_its_parents():
    Parent = EXAMPLES_ONLY(example([call("increment")])(counter()))

    @example(RACE)
    class Child(Parent):
        pass

    class Grandchild(Child):
        pass

    run(Parent)
    for machine in (Child, Grandchild):
        with pytest.raises(AssertionError):
            run(machine)


def test_only_the_shrunk_steps_stay_stored_and_only_while_they_fail():
    database = InMemoryExampleDatabase()
    config = settings(database=database, derandomize=False, max_examples=500)
    Counter = config(counter())
    with pytest.raises(AssertionError):
        run(Counter)
    (entry,) = database.fetch(key_of(Counter))
    assert len(decode(entry)) == 4

    database.delete(key_of(Counter), entry)
    database.save(key_of(Counter), encode([call("increment")]))
    run(settings(config, phases=[Phase.reuse])(counter()))
    assert list(database.fetch(key_of(Counter))) == []


UNREADABLE = [
    b"",
    b"\xff\x00",
    b"[]",
    b'{"format": 99, "steps": []}',
    b'{"format": 1, "steps": [7]}',
    b'{"format": 1, "steps": ["hold(1)"]}',
    b'{"format": 1, "steps": ["__import__(\'os\').abort()"]}',
]


def test_unreadable_entries_break_nothing_and_are_left_alone():
    database = InMemoryExampleDatabase()
    Counter = settings(database=database, derandomize=False, phases=[Phase.reuse])(counter())
    for entry in UNREADABLE:
        database.save(key_of(Counter), entry)
    run(Counter)
    assert set(database.fetch(key_of(Counter))) == set(UNREADABLE)


def test_format_1_opens_whole():
    entry = rb"""{"format": 1, "steps": ["reseed(7)", "hold(\"n1/t: PUT *\", nth=2)",
      "call(\"r\", a={1: (b'x', None)}, b=ref(\"keys\", 0), c=draws(drawn(float(\"inf\"), True)))",
      "release(\"n1/t: PUT *\")", "fail(\"n1: GET k\", \"503\", times=3)", "lose_reply(\"n1: a\")",
      "land_late(\"n1: b\")", "advance(0.5)", "crash(\"n1\")", "restart(\"n1\", disk_loss=True)",
      "outage()", "outage(\"n1\")", "heal()", "skew(\"n1\", -9)"]}"""
    assert decode(entry) == [
        reseed(7),
        hold("n1/t: PUT *", nth=2),
        call("r", a={1: (b"x", None)}, b=ref("keys", 0), c=draws(drawn(float("inf"), True))),
        release("n1/t: PUT *"),
        fail("n1: GET k", "503", times=3),
        lose_reply("n1: a"),
        land_late("n1: b"),
        advance(0.5),
        crash("n1"),
        restart("n1", disk_loss=True),
        outage(),
        outage("n1"),
        heal(),
        skew("n1", -9),
    ]
    assert decode(encode(decode(entry))) == decode(entry)


def test_the_seed_decorator_repeats_a_search():
    def report():
        with pytest.raises(AssertionError) as raised:
            run(seed(5)(counter()))
        return raised.value.__notes__[-1]

    assert report() == report()
    assert "of seed 5" in report()


def test_the_printed_example_pastes_and_the_database_survives_an_edit(tmp_path):
    source = tmp_path / "test_counter.py"
    source.write_text(COUNTER)
    first = pytest_in(tmp_path).stdout
    assert "Found in run" in first
    assert "holdback/engine" not in first

    source.write_text(COUNTER.replace("    faults = ()\n", "    faults = ()\n    edited = True\n"))
    assert "Replayed from the example database" in pytest_in(tmp_path).stdout

    pasted = re.search(r"^from hypothesis import example$.*?^\]\)\n", first, re.M | re.S)[0]
    source.write_text(COUNTER.replace("class Counter", pasted + "class Counter"))
    assert "This is @example 1 of Counter" in pytest_in(tmp_path, CI="true").stdout


def test_a_stored_failure_is_kept_even_if_its_exception_is_falsy():
    class NoProblems(Exception):
        def __len__(self):
            return 0

    class Raises(counter()):
        def teardown(self):
            raise NoProblems

    database, entry = InMemoryExampleDatabase(), encode([call("increment")])
    settings(database=database, derandomize=False, phases=[Phase.reuse])(Raises)
    database.save(key_of(Raises), entry)
    with pytest.raises(NoProblems):
        Raises.TestCase().runTest()
    assert list(database.fetch(key_of(Raises))) == [entry]
