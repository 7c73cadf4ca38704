"""Each round of the leased fixtures' flake: its example fails there, and passes on the next."""

import contextlib

import pytest
from hypothesis import Phase, example, settings

from holdback import Deadlock, call, has_postgres, hold, release, search

if not has_postgres():
    pytest.skip("needs psycopg and PostgreSQL: apt-get install postgresql", allow_module_level=True)

from machines import lease_stages as on
from machines.leases import Leases
from model.leases import stages

RESTORE, ENSURES = call("restore_test"), call("ensures_test")
PROVISION, MIGRATE = call("provision", text="v2"), call("down_migration")
DELETING = "ci: DELETE FROM consent WHERE key = $1"


def while_held(target, *calls):
    return [hold(target), *calls, release(target)]


# A row that lives only during another file's window is taken for the shared one.
ROW_IN_THE_WINDOW = while_held(
    "ci: INSERT INTO consent VALUES ($1, $2, $3)", call("mutating_test"), RESTORE, RESTORE
)
THREE_PARTIES = while_held(
    "ci: SELECT pg_advisory_xact_lock_shared($1)",
    *(call("invite_then_lease"), call("invite_inside_lease"), MIGRATE),
)
# The machine, the steps that break it, and the design with that stage's change made.
EXAMPLES = [
    (on.Stage0, ROW_IN_THE_WINDOW, stages.Stage1),
    (on.OrderBy, ROW_IN_THE_WINDOW, stages.Stage1),
    (on.Stage1, [ENSURES], stages.Stage2),
    (on.Stage1OptedOut, while_held(DELETING, ENSURES, ENSURES, RESTORE), stages.Stage2),
    (on.Stage2, while_held("ci: COMMIT", RESTORE, PROVISION), stages.Stage3),
    (
        on.Stage3,
        while_held("ci: SELECT id, text FROM consent WHERE key = $1 *", RESTORE, MIGRATE),
        stages.Stage4,
    ),
    (on.Stage4, THREE_PARTIES, stages.Final),
    (on.Final, while_held(DELETING, RESTORE, PROVISION), stages.Sound),
    (
        on.EnsuresTogether,
        while_held("ci: INSERT INTO consent (key, text) *", ENSURES),
        stages.Sound,
    ),
    (on.NoRestoreAfterFailure, [call("failing_test", in_set_up=False)], stages.Sound),
    (on.NoRollbackInSetUp, [call("failing_test", in_set_up=True)], stages.Sound),
    (on.KeepsLeaseAfterFailure, [call("failing_test", in_set_up=False)], stages.Sound),
]
for_each_example = pytest.mark.parametrize(
    ("stage", "steps", "repair"), EXAMPLES, ids=[each[0].__name__ for each in EXAMPLES]
)
ONLY_EXAMPLES = settings(phases=[Phase.explicit])


@for_each_example
def test_the_example_fails_until_the_stage_is_repaired(stage, steps, repair):
    broken = type(stage.__name__, (stage,), {})
    ONLY_EXAMPLES(example(steps).xfail(raises=(AssertionError, Deadlock))(broken))
    broken.TestCase().runTest()
    with pytest.raises((AssertionError, Deadlock)) as raised:
        stage.replay(steps)
    assert stage.breaks in raised.value.__notes__[-1].strip().splitlines()[0]
    repaired = type("Repaired", (stage,), {"design": repair})
    ONLY_EXAMPLES(example(steps)(repaired)).TestCase().runTest()


def test_every_stage_has_an_example_and_every_promise_a_stage():
    assert {stage for stage, _, _ in EXAMPLES} == set(on.STAGES)
    assert {stage.breaks for stage in on.STAGES} == {*Leases.promises(), "Deadlock"}


@pytest.mark.long
def test_search_finds_stage_4_and_names_the_three_parties_and_their_locks():
    failure = search(on.Stage4, runs=300, seed=0).failure
    message = str(failure.error)
    assert "3 tasks wait in a cycle" in message
    for party in (
        "ci/down_migration waits for ExclusiveLock on advisory lock 1",
        "ci/invite_then_lease waits for ShareLock on advisory lock 1",
        "ci/invite_inside_lease waits for a row lock",
    ):
        assert party in message
    assert len(failure.steps) <= 10


@settings(derandomize=True, max_examples=40, stateful_step_count=10)
@example(THREE_PARTIES)
@example(while_held(DELETING, RESTORE, PROVISION))
class Sound(Leases):
    pass


TestSound = Sound.TestCase


def through_psycopg2(stage):
    psycopg2 = pytest.importorskip("psycopg2")

    class Connection(psycopg2.extensions.connection):
        """With the two conveniences of psycopg 3 that the fixtures use."""

        def execute(self, *args):
            (cursor := self.cursor()).execute(*args)
            return cursor

        def __exit__(self, *raised):
            with contextlib.closing(self):
                return super().__exit__(*raised)

    class Design(stage.design):
        def connect(self):
            return psycopg2.connect(self.dsn, connection_factory=Connection)

    return type(stage.__name__, (stage,), {"design": Design})


@pytest.mark.long
@pytest.mark.parametrize("stage", [on.Stage0, on.Stage1, on.Stage2, on.Stage3, on.Stage4, Leases])
def test_the_stages_are_found_through_psycopg2_too_and_the_sound_design_passes(stage):
    failure = search(through_psycopg2(stage), runs=40 if stage is Leases else 300, seed=0).failure
    found = failure and (failure.promise or type(failure.error).__name__)
    assert found == getattr(stage, "breaks", None)
