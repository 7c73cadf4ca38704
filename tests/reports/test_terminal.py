"""Terminal reports against golden files. `UPDATE_GOLDEN=1` writes those afresh."""

import os
from pathlib import Path

import pytest

from holdback import search
from machines.catalogue import Reuse
from tests.helpers import ROOT, python
from tests.reports import stories

GOLDEN = Path(__file__).parent / "golden"


def assert_golden(name, text):
    path = GOLDEN / f"{name}.txt"
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text + "\n")
    assert text + "\n" == path.read_text()


@pytest.mark.parametrize("story", [stories.crash, stories.deadlock])
def test_the_report_is_as_it_was(story, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert_golden(story.__name__, stories.report_and_page(*story())[0])


def test_the_alarm_races_report_fits_on_one_screen():
    lines = search(Reuse, runs=200, seed=0).failure.report.splitlines()
    assert_golden("alarm_race", "\n".join(lines[:-2]))
    assert len(lines) <= 35
    assert max(map(len, lines)) <= 100


def test_a_trace_of_format_1_opens(tmp_path):
    """The file is as it was saved then, and is never written afresh."""
    (tmp_path / "trace.json").write_bytes((GOLDEN / "format-1.json").read_bytes())
    shown = python(tmp_path, "-m", "holdback", "show", "trace.json").stdout
    assert "DELETE wake/2026-01-01T10:00/a  HELD" in shown
    assert 'hold("n1: DELETE wake/*"),' in shown
    assert next(tmp_path.glob("*.html")).as_uri() in shown


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"format": 99}', "Upgrade"), ("[", "not a trace"), ("{}", "not a trace"), (None, "Cannot")],
)
def test_what_is_not_a_trace_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / "trace.json").write_text(content)
    done = python(tmp_path, "-m", "holdback", "show", "trace.json")
    assert (done.returncode, message in done.stderr) == (1, True)
