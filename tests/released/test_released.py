"""What users wrote or stored with commit 157b42a still works. No fixture here is ever renewed.

157b42a.tar.xz is ``git archive 157b42a README.md conftest.py model machines tests/test_stateful_*
docs/{adapters,guide,postgres,pytest,steps}.md | xz -9``. That commit's code wrote the files in
stored/: an entry for every_step.py, and the traces of its tests/reports/stories.py.
"""

import json
import re
import shutil
import sys
import tarfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import Phase, settings
from hypothesis.database import InMemoryExampleDatabase

from holdback import cli, has_postgres
from holdback.runner import options
from tests.helpers import pytest_in
from tests.released.every_step import EveryStep

HERE = Path(__file__).parent
KEY = b"holdback tests.released.every_step.EveryStep"
# What the machine saw when that commit ran the entry.
SEEN = [
    'Zoë "q" \'\n',
    *("a: stored", "a: stored", "b: stored", "c: ClientError", "d: ReadTimeoutError", "a: stored"),
    *("e: EndpointConnectionError", "e: EndpointConnectionError", 2025),
    *(float("-inf"), {1: (b"\xff", None)}, frozenset({True})),
    *((-3, "é", b"x", float("inf"), True), [1, 2], (5,)),
]


@pytest.mark.parametrize("key", [KEY, KEY + b" unshrunk"], ids=["shrunk", "unshrunk"])
def test_an_entry_with_every_kind_of_step_replays(key, monkeypatch, tmp_path):
    monkeypatch.setattr(options.current, "folder", tmp_path)
    database, entry = InMemoryExampleDatabase(), (HERE / "stored/entry.json").read_bytes()
    database.save(key, entry)
    config = settings(database=database, derandomize=False, phases=[Phase.reuse])
    monkeypatch.setattr(EveryStep.TestCase, "settings", config)
    with pytest.raises(AssertionError) as raised:
        EveryStep.TestCase().runTest()
    assert str(raised.value) == f"{SEEN} ['a', 'b', 'd']"
    report = raised.value.__notes__[-1]
    assert "Replayed from the example database" in report
    for step in json.loads(entry)["steps"]:
        assert f"    {step},\n" in report
    assert len(list(database.fetch(KEY))) == 1


@pytest.mark.parametrize("name", ["race", "crash", "deadlock"])
def test_a_trace_opens_whole(name, monkeypatch, capsys, tmp_path):
    trace = Path(shutil.copy(HERE / f"stored/{name}.json", tmp_path / "trace.json"))
    saved = json.loads(trace.read_bytes())
    monkeypatch.setattr(sys, "argv", ["holdback", "show", str(trace)])
    assert cli.main() == 0
    shown = capsys.readouterr().out
    texts = [row["text"] for row in saved["steps"] if not row["folded"]]
    assert len(texts) > 5
    for text in (saved["title"], *saved["message"].splitlines(), saved["example"], *texts):
        assert text in shown
    [page] = tmp_path.glob("*.html")
    embedded = re.search(r'\{"format":.*', page.read_text(encoding="utf-8"))[0]
    assert json.JSONDecoder().raw_decode(embedded)[0].items() >= saved.items()


@pytest.mark.long
def test_the_reference_suites_examples_and_the_manuals_programs_pass(tmp_path):
    with tarfile.open(HERE / "157b42a.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (path := tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    shutil.copy(HERE / "manual_programs.py", tmp_path / "test_manual.py")
    done = pytest_in(tmp_path, "--holdback-replay", "-k", "not test_search", "--junitxml=junit.xml")
    assert done.returncode == 0, done.stdout
    cases = ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    passed = Counter(
        re.search(r"test_[a-z_]+", case.get("classname"))[0]
        for case in cases
        if case.find("skipped") is None
    )
    expected = {"test_stateful_alarms": 4, "test_stateful_celld": 23, "test_manual": 6}
    if has_postgres():
        expected |= {"test_stateful_leases": 14, "test_manual": 7}
    assert passed == expected
