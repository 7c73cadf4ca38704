"""The whole protocol: the correct design is searched, and each broken one has its example."""

import pytest
from hypothesis import Phase, example, settings

from holdback import (
    advance,
    call,
    fail,
    heal,
    hold,
    lose_reply,
    outage,
    release,
    restart,
    skew,
)
from machines import catalogue
from machines.celld import Celld
from machines.durability import Durability
from machines.ownership import Ownership
from model.celld.host import GuardedHost, Host

WRITE, READ, EVICT = (call(rule, cell="a") for rule in ("write", "read", "evict"))
SWITCH, DELETE = call("switch_node", cell="a"), call("delete_alarm", cell="a")
AT_TEN, A_MINUTE_LATER = (call("set_alarm", cell="a", at=at) for at in (600, 601))
REQUEST_DURING_OUTAGE = [WRITE, outage(), restart("n1"), READ, advance(5), heal()]
CRASH_AND_DISK_LOSS = [WRITE, restart("n1", disk_loss=True), READ]
# The former owner's DELETE is on its way while the new owner sets an alarm for the same minute.
FORMER_OWNERS_DELETE = [
    *(AT_TEN, hold("n1: DELETE wake/*"), DELETE, EVICT),
    *(SWITCH, AT_TEN, release("n1: DELETE wake/*")),
]
# The scan reads a cell's alarm without the cell's lock, so it must not read it twice.
DELETE_UNDER_SCAN = [AT_TEN, hold("n1: read cell.alarm in scan"), advance(60), DELETE]


def test_a_scan_survives_a_delete():
    Celld.replay(DELETE_UNDER_SCAN)


def broken(variant, steps):
    """The variant's machine with its example, which must fail."""
    machine = type(variant.__name__, (variant,), {"steps": steps})
    return settings(phases=[Phase.explicit])(example(steps).xfail(raises=AssertionError)(machine))


BROKEN = [
    broken(catalogue.DeletesBeforePut, [AT_TEN, A_MINUTE_LATER]),
    broken(
        catalogue.CleansUpBeforeConsumeIsDurable,
        [AT_TEN, fail("n1: PUT data/*", times=3), advance(61), call("get_alarm", cell="a")],
    ),
    broken(
        catalogue.ReusesAlarmIdentity,
        [AT_TEN, hold("n1: DELETE wake/*"), DELETE, AT_TEN, release("n1: DELETE wake/*")],
    ),
    broken(catalogue.EvictsWithoutEntry, [AT_TEN, EVICT]),
    broken(
        catalogue.UnpagedScan,
        [*(call("leave_other_file", name=name) for name in (".keep", ".format")), AT_TEN, EVICT],
    ),
    broken(catalogue.NeverCollects, [AT_TEN, fail("n1: DELETE wake/*", times=3), DELETE]),
    broken(catalogue.NeverRetries, [call("set_alarm", cell="c", at=600)]),
    broken(
        catalogue.AnyWakeRunsTheAlarm,
        [AT_TEN, hold("n1: DELETE wake/*"), A_MINUTE_LATER, advance(60)],
    ),
    broken(catalogue.HandlerOutsideLock, [call("set_alarm", cell="b", at=600)]),
    broken(
        catalogue.ReadsAlarmBeforeLock,
        [AT_TEN, hold("n1/_wake: Lock.acquire in serving"), advance(60), DELETE],
    ),
    broken(
        catalogue.AcknowledgesBeforeUpload, [READ, hold("n1: PUT data/*"), WRITE, restart("n1")]
    ),
    broken(catalogue.FailedRestoreIsEmpty, [WRITE, EVICT, fail("n1: GET data/*", times=3), READ]),
    broken(catalogue.UnreachableCellReadsEmpty, REQUEST_DURING_OUTAGE),
    broken(catalogue.RestoresFromDiskOnly, CRASH_AND_DISK_LOSS),
    broken(catalogue.AmbiguousWriteIsRejection, [lose_reply("n1: PUT owner/*"), WRITE]),
    broken(catalogue.TrustsLocalDisk, [READ, EVICT, SWITCH, WRITE, EVICT, SWITCH]),
    broken(catalogue.NoOwnerCheck, [READ, skew("n2", 60), SWITCH, WRITE, SWITCH]),
    broken(catalogue.EpochNotRaised, [WRITE, EVICT, WRITE]),
]


@pytest.mark.parametrize("machine", BROKEN, ids=lambda machine: machine.__name__)
def test_the_example_breaks_the_variant_and_passes_on_the_correct_design(machine):
    machine.TestCase().runTest()
    with pytest.raises(AssertionError) as raised:
        machine.replay(machine.steps)
    assert f"Broken promise: {machine.breaks}" in raised.value.__notes__[-1]
    type("Correct", (machine,), {"host": Host}).replay(machine.steps)


def test_every_variant_has_an_example_and_every_promise_a_variant():
    with_example = {machine.__base__ for machine in BROKEN} | {catalogue.Reuse, catalogue.Guarded}
    assert with_example == set(catalogue.VARIANTS) - set(catalogue.FOLLOWER_VARIANTS)
    assert {variant.breaks for variant in with_example} == set(Celld.promises())


@settings(derandomize=True, max_examples=40)
@example(REQUEST_DURING_OUTAGE)
@example(CRASH_AND_DISK_LOSS)
class CorrectDurability(Durability):
    pass


@settings(derandomize=True, max_examples=40)
class CorrectOwnership(Ownership):
    pass


@settings(derandomize=True, max_examples=40)
@example(FORMER_OWNERS_DELETE)
class Everything(Celld):
    pass


@settings(phases=[Phase.explicit])
@example(FORMER_OWNERS_DELETE).xfail(raises=AssertionError)
class GuardedAfterTakeover(Celld):
    host = GuardedHost


TestDurability = CorrectDurability.TestCase
TestOwnership = CorrectOwnership.TestCase
TestEverything = Everything.TestCase
TestGuardedAfterTakeover = GuardedAfterTakeover.TestCase
