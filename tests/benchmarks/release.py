"""This tree against the last release, which is taken from git."""

import contextlib
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.measuring import children_seconds, print_table, sized
from tests.helpers import ROOT, environment

COMMIT = "157b42a"


def _in(tree, *args, statuses=(0,)):
    settings = {"PYTHONPATH": str(tree), "PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run(
        [sys.executable, *args], cwd=tree, env=environment(**settings), capture_output=True
    )
    assert done.returncode in statuses, (done.stdout + done.stderr).decode()[-3000:]
    return done.stdout


@contextlib.contextmanager
def released_tree():
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        shutil.copytree(ROOT / "tests/classics", Path(folder, "tests/classics"))
        shutil.copy(ROOT / "tests/benchmarks/hunting.py", Path(folder, "tests/benchmarks"))
        yield Path(folder)


def hunt(tree, work, place, runs, seeds):
    """For each seed, what that function of hunting.py gives."""
    order = json.dumps([work, place, runs, seeds])
    return json.loads(_in(tree, "-m", "tests.benchmarks.hunting", order).splitlines()[-1])


def race():
    seeds, minimal = sized(30, 3), ["call"] * 3 + ["hold", "release"]
    with released_tree() as released:
        place = ("machines.catalogue", "Reuse", "")
        both = [hunt(tree, "whole_search", place, 1000, seeds) for tree in (ROOT, released)]
    measures = {
        "Found within 100 runs": lambda found: sum(each[0] <= 100 for each in found),
        "Median runs": lambda found: statistics.median(each[0] for each in found),
        "Shrunk to three calls, a hold and its release": lambda found: sum(
            sorted(each[2] or ()) == minimal for each in found
        ),
        "Median seconds to find and shrink": lambda found: round(
            statistics.median(each[1] for each in found), 2
        ),
    }
    rows = ([name, *map(measure, both)] for name, measure in measures.items())
    print_table([f"The demo's race, {seeds} seeds", "Now", COMMIT], rows)


def suite():
    """The release's own machines and tests, on each library."""
    chosen = sized("stateful", "stateful_alarms")

    def timed(tree):
        """A search that finds its bug on the release's seed may miss it now, so tests may fail."""
        began, files = children_seconds(), tree.glob("tests/test_stateful_*")
        said = _in(tree, "-m", "pytest", "-k", chosen, *files, statuses=(0, 1)).decode()
        return children_seconds() - began, re.search(r"= (.*) in ", said.splitlines()[-1])[1]

    with released_tree() as released:
        before, tally_before = timed(released)
        shutil.rmtree(released / "holdback")
        shutil.copytree(ROOT / "holdback", released / "holdback")
        now, tally = timed(released)
    print_table(
        [f"`pytest -k {chosen}`: now, s", f"{COMMIT}, s", "Ratio"],
        [(f"{now:.0f} ({tally})", f"{before:.0f} ({tally_before})", f"{now / before:.2f}")],
    )
