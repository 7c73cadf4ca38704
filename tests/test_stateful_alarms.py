"""The alarm race: the per-alarm design keeps its promises, and the two others do not."""

import pytest
from hypothesis import Phase, example, settings

from holdback import advance, call, hold, land_late, release, restart, search
from machines import catalogue
from machines.alarms import Alarms

# Delete the 10:00 alarm and set one for 10:05, while the first one's cleanup is waiting.
RACE = [
    call("set_alarm", cell="a", at=600),
    hold("n1: DELETE wake/*"),
    call("delete_alarm", cell="a"),
    call("set_alarm", cell="a", at=605),
    release("n1: DELETE wake/*"),
]
RACE_THEN_RESTART = [*RACE, restart("n1")]
# The node has given up on its DELETE and forgotten it by the time that it lands.
LATE_DELETE = [
    call("set_alarm", cell="a", at=605),
    land_late("n1: DELETE wake/*"),
    call("delete_alarm", cell="a"),
    advance(120),
    call("set_alarm", cell="a", at=605),
    release("n1: DELETE wake/*"),
]
EXAMPLES_ONLY = settings(phases=[Phase.explicit])


@settings(derandomize=True, max_examples=40)
@example(RACE)
@example(RACE_THEN_RESTART)
@example(LATE_DELETE)
class PerAlarm(Alarms):
    pass


@EXAMPLES_ONLY
@example(RACE).xfail(raises=AssertionError)
class Reuse(catalogue.Reuse):
    pass


@EXAMPLES_ONLY
@example(RACE_THEN_RESTART).xfail(raises=AssertionError)
class ReuseAsAClientSeesIt(catalogue.Reuse):
    """With nobody watching the bucket, the lost entry is an alarm that never runs."""

    acknowledged_alarm_has_wake_entry = None


@EXAMPLES_ONLY
@example(RACE)
@example(LATE_DELETE).xfail(raises=AssertionError)
class Guarded(catalogue.Guarded):
    pass


TestPerAlarm = PerAlarm.TestCase
TestReuse = Reuse.TestCase
TestReuseAsAClientSeesIt = ReuseAsAClientSeesIt.TestCase
TestGuarded = Guarded.TestCase


@pytest.mark.long
def test_search_finds_the_race_and_the_fix_passes_it():
    failure = search(catalogue.Reuse, runs=200, seed=0).failure
    assert failure.promise == "acknowledged_alarm_has_wake_entry"
    assert sum(isinstance(step, call) for step in failure.steps) <= 3
    Alarms.replay(failure.steps)
