"""Follower durability: the correct design is searched, and each broken one has its example."""

import pytest
from hypothesis import example, settings

from holdback import (
    NeverFinishes,
    advance,
    call,
    crash,
    heal,
    hold,
    partition,
    release,
    restart,
    skew,
)
from machines import catalogue
from machines.followers import Followers
from model.celld.replication import FollowedHost

WRITE, EVICT = call("write", cell="a"), call("evict", cell="a")
TO_N2 = call("turn_to", cell="a", node="n2")
EXAMPLES = {
    catalogue.AnswersBeforeFollowers: [hold("n1: PUT n2/*"), WRITE, restart("n1")],
    catalogue.RestoresBeforeSeal: [WRITE, restart("n1")],
    catalogue.SealedFollowerAccepts: [
        *(call("read", cell="a"), hold("n1: PUT n2/*"), WRITE, skew("n2", 60), TO_N2),
        *(release("n1: PUT n2/*"), call("read", cell="a")),
    ],
    catalogue.NoLogRecord: [WRITE, restart("n1")],
    catalogue.RecoversBeforeServing: [crash("n1"), crash("n2"), restart("n3")],
    catalogue.GivesUpBeforeUpload: [WRITE, EVICT, TO_N2],
}


@pytest.mark.long
@pytest.mark.parametrize("variant", catalogue.FOLLOWER_VARIANTS, ids=lambda each: each.__name__)
def test_the_example_breaks_the_variant_and_passes_on_the_correct_design(variant):
    with pytest.raises((AssertionError, NeverFinishes)) as raised:
        variant.replay(EXAMPLES[variant])
    assert variant.breaks in raised.value.__notes__[-1].strip().splitlines()[0]
    type("Correct", (variant,), {"host": FollowedHost}).replay(EXAMPLES[variant])


@settings(derandomize=True, max_examples=30, stateful_step_count=20)
@example([WRITE, restart("n2", disk_loss=True), crash("n1"), advance(61), TO_N2])
@example([partition("n1", "n2"), WRITE, advance(5), crash("n1"), advance(61), TO_N2, heal()])
class Correct(Followers):
    pass


TestFollowers = Correct.TestCase
