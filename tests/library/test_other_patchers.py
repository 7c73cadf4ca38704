"""Tools that replace the clock too. Each test has a process of its own, which a fault may crash."""

import pytest

from tests.helpers import ROOT, python

START = """
import asyncio, datetime, time
from unittest import mock
import pytest
from holdback import UsageError
from tests.helpers import simulate

def years(_):
    return datetime.datetime.now().year, time.gmtime(time.time()).tm_year
"""
AFTERWARDS = """
assert simulate(years) == (2026, 2026)
assert simulate(lambda _: time.sleep(1e5) or time.time()) - simulate(lambda _: time.time()) > 9e4
assert abs(datetime.datetime.now().timestamp() - time.clock_gettime(time.CLOCK_REALTIME)) < 60
"""


def check(program):
    done = python(ROOT, "-c", START + program + AFTERWARDS)
    assert done.returncode == 0, done.stderr


def test_a_fake_around_the_first_simulation_leaves_later_ones_simulated():
    pytest.importorskip("freezegun")
    check("""
def frozen(_):
    import freezegun
    with freezegun.freeze_time("1999-06-01"):
        return years(_)

with mock.patch("time.time", lambda: 5.0), mock.patch("time.sleep"):
    assert simulate(lambda _: time.time()) == 5.0
assert simulate(frozen) == (1999, 1999)
import freezegun
with freezegun.freeze_time("2001-06-01"):
    assert simulate(years) == (2001, 2001)
""")


def test_holdback_cannot_be_loaded_under_a_fake_clock():
    done = python(ROOT, "-c", "import time; time.time = float; from holdback import Simulation")
    assert "holdback is first used while time.time is replaced" in done.stderr


def test_time_machine_is_refused_during_a_simulation_and_works_around_one():
    pytest.importorskip("time_machine")
    check("""
def travel(_):
    import time_machine
    with time_machine.travel("1999-06-01"):
        return years(_)

for imported_already in (False, True):
    with pytest.raises(UsageError, match="advance"):
        simulate(travel)
import time_machine
with time_machine.travel("2001-06-01") as traveller:
    assert (simulate(years), years(None)) == ((2026, 2026), (2001, 2001))
    with pytest.raises(UsageError, match="advance"):
        simulate(lambda _: traveller.shift(5))
""")
