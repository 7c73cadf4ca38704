"""Test files that run in parallel against one database. Each rule starts one of them."""

from collections.abc import Callable
from typing import Any, ClassVar

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import invariant, precondition, rule

from holdback import Call, Simulation
from model.leases import fixtures, stages

FILES = (
    *("restore_test", "mutating_test", "failing_test", "ensures_test"),
    *("provision", "down_migration", "invite_inside_lease", "invite_then_lease"),
)


def in_suite(file: str) -> Callable[[Any], Any]:
    return precondition(lambda self: file in self.files)


@settings(stateful_step_count=10, deadline=None)
class Leases(Simulation):
    """Progress needs no check of its own: a call that never finishes fails any machine."""

    faults = ()
    design: ClassVar[type[stages.Stage0]] = stages.Sound
    files: ClassVar[tuple[str, ...]] = FILES
    schema: ClassVar[str] = fixtures.SCHEMA

    def __init__(self) -> None:
        super().__init__()
        self.database = self.world.postgres(self.schema)
        self.node = self.world.node("ci", lambda node: self.design(self.database.dsn))
        self.calls: list[Call[Any]] = []
        self.restore_tests: list[Call[stages.Comparison]] = []
        self.had_failure = False

    def start(self, file: Callable[[Any], Any]) -> Call[Any]:
        self.calls.append(self.node.call(file, raises=stages.DeliberateFailure))
        return self.calls[-1]

    @in_suite("restore_test")
    @rule()
    def restore_test(self) -> None:
        self.restore_tests.append(self.start(lambda suite: suite.restore_test()))

    @in_suite("mutating_test")
    @rule()
    def mutating_test(self) -> None:
        self.start(lambda suite: suite.mutating_test())

    @in_suite("failing_test")
    @rule(in_set_up=st.booleans())
    def failing_test(self, in_set_up: bool) -> None:
        self.had_failure = True
        self.start(lambda suite: suite.failing_test(in_set_up))

    @in_suite("ensures_test")
    @rule()
    def ensures_test(self) -> None:
        self.start(lambda suite: suite.ensures_test())

    @in_suite("provision")
    @rule(text=st.sampled_from(["v2", "v3"]))
    def provision(self, text: str) -> None:
        self.start(lambda suite: suite.provision(text))

    @in_suite("down_migration")
    @rule()
    def down_migration(self) -> None:
        self.start(lambda suite: suite.down_migration())

    @in_suite("invite_inside_lease")
    @rule()
    def invite_inside_lease(self) -> None:
        self.start(lambda suite: suite.invite_inside_lease())

    @in_suite("invite_then_lease")
    @rule()
    def invite_then_lease(self) -> None:
        self.start(lambda suite: suite.invite_then_lease())

    def comparisons(self) -> list[stages.Comparison]:
        return [call.result for call in self.restore_tests if call.result is not None]

    def is_idle(self) -> bool:
        return all(call.done for call in self.calls)

    @invariant()
    def row_keeps_its_identity(self) -> None:
        for expected, found in self.comparisons():
            assert (expected and expected.id) == (found and found.id), (
                f"the restore test expected {expected}, and read {found}"
            )

    @invariant()
    def row_keeps_its_text(self) -> None:
        for expected, found in self.comparisons():
            assert (expected and expected.text) == (found and found.text), (
                f"the restore test expected {expected}, and read {found}"
            )

    @invariant()
    def key_is_unique(self) -> None:
        twice = self.database.query("SELECT key FROM consent GROUP BY key HAVING count(*) > 1")
        assert not twice, f"more than one row has the key {twice[0][0]!r}"

    @precondition(lambda self: self.had_failure and self.is_idle())
    @invariant()
    def failed_fixture_leaves_the_row(self) -> None:
        rows = self.database.query("SELECT id FROM consent WHERE key = 'invite'")
        assert rows == [(1,)], f"after a failed fixture, the row's id is {rows or 'gone'}"

    @precondition(is_idle)
    @invariant()
    def every_lease_is_released(self) -> None:
        held = self.database.query(
            "SELECT objid FROM pg_locks JOIN pg_database d ON d.oid = database "
            "WHERE locktype = 'advisory' AND objsubid = 1 AND datname = current_database()"
        )
        assert not held, f"every file has finished, and lease {held[0][0]} is still held"
