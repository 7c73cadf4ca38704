"""Tests as users write them, under pytest: the manual's recipes, and packages' own promises."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.field.cases import Case
from tests.helpers import ROOT, pytest_in, python

DJANGO = Case("pytest-django==4.14.0", "", None, needs="django==5.2.20")


class Recipe(NamedTuple):
    packages: Case
    application: str
    # The heading in the manual that has the test; or else the application's own file.
    test: str
    # What each test that must fail raises.
    failures: list[str]
    engine: str = ""


def finding(release, needs, *failures):
    """Its folder has a script that forces the same order without holdback."""
    name = release.partition("==")[0]
    return Recipe(Case(release, "", None, needs=needs), f"on_{name}", "promise.py", [*failures])


RECIPES = [
    Recipe(DJANGO, "django_shop", "Django", ["assert"], "postgresql"),
    Recipe(DJANGO, "django_shop", "on_sqlite.py", ["assert"] * 2, "sqlite3"),
    Recipe(
        Case("fastapi==0.170.9", "", None, needs="httpx"), "fastapi_bank", "FastAPI", ["assert"]
    ),
    finding("limits==5.8.0", "packaging", "assert", "assert", "assert"),
    finding("diskcache==5.6.4", "", "No order"),
    finding("apscheduler==3.11.4", "tzlocal", "JobLookupError"),
    finding("pysyncobj==0.3.17", "", "ValueError"),
    finding("celery==5.7.0", "kombu", "TimeoutError"),
]


def fault_in(recipe):
    """The output, if a verdict is wrong."""
    with tempfile.TemporaryDirectory() as parent:
        source = Path(__file__).parent / "applications" / recipe.application
        folder = shutil.copytree(source, Path(parent) / "application")
        manual = (ROOT / "docs/plain-tests.md").read_text()
        shown = re.search(rf"(?s)## {recipe.test}\n.*?```python\n(.*?)```", manual)
        test = shown[1] if shown else (folder / recipe.test).read_text()
        (folder / "test_it.py").write_text(test)
        given = {
            "PYTHONPATH": str(recipe.packages.folder),
            "ENGINE": recipe.engine,
            "COLUMNS": "300",
        }
        broken = pytest_in(folder, "--holdback-seed=0", **given).stdout
        failed = re.findall(r"(?m)^FAILED .*? - (.*)", broken)
        if len(failed) != len(recipe.failures) or not all(map(re.search, recipe.failures, failed)):
            return broken
        if (folder / "confirm.py").exists():
            done = python(folder, "confirm.py", **given)
        else:
            done = pytest_in(folder, "--holdback-seed=0", "--holdback-runs=50", FIXED="1", **given)
        return done.stdout + done.stderr if done.returncode else None
