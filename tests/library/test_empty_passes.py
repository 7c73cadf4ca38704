"""A pass says so if it tested less than it seems to."""

import pytest
from hypothesis.stateful import invariant, precondition, rule

from holdback import UsageError, call, exhaust, search
from tests.helpers import machine, simulate


def summaries(M, rule):
    return [str(search(M, runs=5, seed=0).coverage), str(exhaust(M, [call(rule)], departures=0))]


def test_a_check_that_never_applied_is_named():
    class M(machine(ping=lambda _: None)):
        @precondition(lambda self: False)
        @invariant()
        def dormant(self): ...

        @invariant()
        def awake(self): ...

    for summary in summaries(M, "ping"):
        assert "never checked: dormant" in summary
        assert "awake" not in summary


def test_so_are_calls_that_were_never_made_or_never_returned():
    class Idle(machine()):
        @rule()
        def forgets(self): ...

    class Failing(machine(divide=lambda _: 1 / 0, ping=lambda _: None, raises=Exception)):
        forgets = Idle.forgets

    assert all("no call was made" in each for each in summaries(Idle, "forgets"))
    for summary in summaries(Failing, "divide"):
        assert "calls that never returned: divide (" in summary
        assert "ping (" not in summary
    assert "made no call: rule forgets" in summaries(Failing, "divide")[0]


def items(_):
    yield 1


async def stream(_):
    yield 1


async def returns_one(app):
    return items(app)


@pytest.mark.parametrize("run", [items, stream, returns_one, lambda app: items(app)])
def test_a_generator_is_no_call_and_no_boot(run):
    with pytest.raises(UsageError, match="body never ran"):
        simulate(run)
    with pytest.raises(UsageError, match="body never ran"):
        machine(boot=run, ping=print).replay([call("ping")])
