"""What having holdback installed costs a pytest run that does not use it."""

import statistics
import tempfile
from pathlib import Path

from tests.benchmarks.measuring import children_seconds, print_table, sized
from tests.helpers import pytest_in

_ROUNDS = sized(9, 3)


def _cpu_seconds(folder, *plugins):
    began = children_seconds()
    arguments = [f"-p{name}" for name in plugins]
    settings = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": ""}
    pytest_in(folder, *arguments, **settings).check_returncode()
    return children_seconds() - began


def startup():
    """CPU time of a run of one empty test. Hypothesis comes with holdback, and has a plugin too."""
    sets = {
        "pytest alone": (),
        "with Hypothesis's plugin": ("hypothesispytest",),
        "with that and holdback's": ("hypothesispytest", "holdback"),
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text("def test_it(): ...")
        rounds = [[_cpu_seconds(folder, *each) for each in sets.values()] for _ in range(_ROUNDS)]
    taken = [statistics.median(each) for each in zip(*rounds, strict=True)]
    print_table(
        ["An unrelated test", "CPU time", "Ratio"],
        [
            (name, f"{seconds * 1000:.0f} ms", f"{seconds / taken[0]:.2f}")
            for name, seconds in zip(sets, taken, strict=True)
        ],
    )
