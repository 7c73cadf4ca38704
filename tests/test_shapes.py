"""Small programs in the shape of public bug reports: each is found, and its repair passes."""

import importlib

import pytest

from holdback import has_postgres, search

SHAPES = {
    "orphaned_lock": "a_lock_has_an_owner",
    "lost_commit": "commits_refer_to_files_that_exist",
    "collected_fence": "acknowledged_values_can_be_read",
    "moved_back": "the_entry_survives",
    "late_reschedule": "scheduled_time_is_not_after_the_stored_one",
    "busy_snapshot": "database is locked",
    "opposite_orders": "deadlock detected",
    "concurrent_index": "deadlock detected",
}


@pytest.mark.long
@pytest.mark.parametrize("name", SHAPES)
def test_the_fault_is_found_and_the_repair_passes(name):
    if "deadlock" in SHAPES[name] and not has_postgres():
        pytest.skip("needs PostgreSQL: apt-get install postgresql")
    shape = importlib.import_module(f"tests.shapes.{name}")
    failure = search(shape.Broken, runs=300, seed=0).failure
    assert SHAPES[name] in (failure.promise or str(failure.error))
    assert len(failure.steps) <= 10
    assert search(shape.Repaired, runs=40, seed=0).failure is None
