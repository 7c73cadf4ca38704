"""`holdback demo`, as someone gets it who has no checkout."""

import subprocess
import sys
import zipfile

import pytest

from tests.helpers import ROOT, pytest_in, python


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        archive.extractall(folder / "installed")
    return folder / "installed"


@pytest.mark.long
def test_the_wheel_has_one_package_and_its_demo_works_anywhere(wheel, tmp_path):
    assert [path.name for path in wheel.iterdir() if path.suffix != ".dist-info"] == ["holdback"]
    folder = tmp_path / "my démo"
    done = python(tmp_path, "-m", "holdback", "demo", folder, PYTHONPATH=str(wheel))
    assert done.returncode == 0, done.stderr
    assert 'hold("n1: DELETE wake/*")' in done.stdout
    assert "It passes, with every step matched." in done.stdout
    assert f"Step through it: {next(folder.glob('pages/*.html'))}" in done.stdout
    copied = pytest_in(folder, "-k", "stateful and TestReuse", PYTHONPATH=str(wheel))
    assert "2 passed" in copied.stdout


def test_the_demo_never_writes_over_a_file(tmp_path):
    (tmp_path / "conftest.py").write_text("mine")
    done = python(tmp_path, "-m", "holdback", "demo", ".")
    assert "conftest.py exists, and nothing was copied" in done.stderr
    assert done.returncode == 1
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("conftest.py", "mine")
    ]
