"""The manual's tests for Django and FastAPI, under pytest, against a race and its repair."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.field.cases import Case
from tests.helpers import ROOT, pytest_in

DJANGO = Case("pytest-django==4.14.0", "", None, needs="django==5.2.20")
FASTAPI = Case("fastapi==0.170.9", "", None, needs="httpx")


class Recipe(NamedTuple):
    packages: Case
    application: str
    # The heading in the manual that has the test; or else the application's own file.
    test: str
    engine: str
    failures: int


RECIPES = [
    Recipe(DJANGO, "django_shop", "Django", "postgresql", 1),
    Recipe(DJANGO, "django_shop", "on_sqlite.py", "sqlite3", 2),
    Recipe(FASTAPI, "fastapi_bank", "FastAPI", "", 1),
]


def fault_in(recipe):
    """pytest's output, if a verdict is wrong."""
    with tempfile.TemporaryDirectory() as parent:
        source = Path(__file__).parent / "applications" / recipe.application
        folder = shutil.copytree(source, Path(parent) / "application")
        manual = (ROOT / "docs/plain-tests.md").read_text()
        shown = re.search(rf"(?s)## {recipe.test}\n.*?```python\n(.*?)```", manual)
        (folder / "test_it.py").write_text(
            shown[1] if shown else (folder / recipe.test).read_text()
        )
        given = {
            "PYTHONPATH": str(recipe.packages.folder),
            "ENGINE": recipe.engine,
            "COLUMNS": "200",
        }
        broken = pytest_in(folder, "--holdback-seed=0", **given).stdout
        if len(re.findall(r"(?m)^FAILED .* - (assert|Assert)", broken)) != recipe.failures:
            return broken
        repaired = pytest_in(folder, "--holdback-seed=0", FIXED="1", **given)
        return repaired.stdout if repaired.returncode else None
