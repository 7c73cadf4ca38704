"""Each stage of the leased fixtures, among the test files that show its fault.

An early stage has the later stages' faults too, so the whole suite would show any one of them.
"""

from typing import ClassVar

from machines.leases import FILES, Leases
from model.leases import broken, fixtures, stages

_IDENTITY = "row_keeps_its_identity"


class Stage(Leases):
    breaks: ClassVar[str]


class Stage0(Stage):
    design: ClassVar[type[stages.Stage0]] = stages.Stage0
    breaks = _IDENTITY
    files = ("restore_test", "mutating_test")


class OrderBy(Stage0):
    design = stages.OrderBy


class Stage1(Stage):
    design, breaks = stages.Stage1, "Deadlock"
    files = (*Stage0.files, "ensures_test")


class Stage1OptedOut(Stage):
    design, breaks = stages.Stage1OptedOut, _IDENTITY
    files = Stage1.files


class Stage2(Stage):
    design, breaks = stages.Stage2, "row_keeps_its_text"
    files = (*Stage1.files, "provision")


class Stage3(Stage):
    design, breaks = stages.Stage3, _IDENTITY
    files = (*Stage1.files, "down_migration")


class Stage4(Stage):
    design, breaks = stages.Stage4, "Deadlock"
    files = ("down_migration", "invite_inside_lease", "invite_then_lease")


class Final(Stage):
    design, breaks = stages.Final, "row_keeps_its_text"
    files = FILES


class EnsuresTogether(Stage):
    design, breaks = broken.EnsuresTogether, "key_is_unique"
    schema = fixtures.SCHEMA.replace(" UNIQUE", "")
    files = Stage1.files


class NoRestoreAfterFailure(Stage):
    design, breaks = broken.NoRestoreAfterFailure, "failed_fixture_leaves_the_row"


class NoRollbackInSetUp(Stage):
    design, breaks = broken.NoRollbackInSetUp, "failed_fixture_leaves_the_row"


class KeepsLeaseAfterFailure(Stage):
    design, breaks = broken.KeepsLeaseAfterFailure, "every_lease_is_released"
    files = ("failing_test", "mutating_test")


STAGES: list[type[Stage]] = [*Stage.__subclasses__(), OrderBy]
