"""The pytest workflow, in fresh projects."""

import os
import pty
import re
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.helpers import COUNTER, ROOT, environment, pytest_in

PASSING = COUNTER.replace(">=", "+ 1000 >=")
RACY = """\
    count = int(s3.get_object(Bucket="stats", Key="count")["Body"].read())
    s3.put_object(Bucket="stats", Key="count", Body=str(count + 1))
"""
FIXED = """\
    while True:
        old = s3.get_object(Bucket="stats", Key="count")
        new = str(int(old["Body"].read()) + 1)
        try:
            return s3.put_object(Bucket="stats", Key="count", Body=new, IfMatch=old["ETag"])
        except s3.exceptions.ClientError:
            continue
"""


README_PROGRAMS = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text())


def test_the_readmes_plain_test_fails_in_its_race(tmp_path):
    (tmp_path / "test_it.py").write_text(README_PROGRAMS[0])
    assert 'hold("test: write hits[] in hit")' in pytest_in(tmp_path, "--holdback-seed=0").stdout


def test_the_readmes_machine_goes_round_the_whole_loop(tmp_path):
    source = README_PROGRAMS[1]
    assert len(source.splitlines()) <= 30
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    (folder := tmp_path / "a project").mkdir()
    (test := folder / "test_counter.py").write_text(source)

    found = pytest_in(folder, "--holdback-seed=0").stdout
    assert "Broken promise: no_visit_is_lost" in found
    assert next(folder.glob(".holdback/*.html")).as_uri() in found
    assert test.read_text() == source
    subprocess.run(shlex.split(re.search("run: (git .*)", found)[1]), cwd=folder, check=True)

    replayed = pytest_in(folder, "--holdback-replay").stdout
    assert "This is @example 1 of Counter." in replayed
    assert "git apply" not in replayed

    test.write_text(test.read_text().replace(RACY, FIXED))
    assert "1 example, no search" in pytest_in(folder, "--holdback-replay").stdout
    passed = pytest_in(folder, "--holdback-runs=30", "--holdback-seed=1", "--junitxml=junit.xml")
    assert (passed.returncode, "1 example, seed 1, 30 runs" in passed.stdout) == (0, True)
    assert "30 runs" in ElementTree.parse(folder / "junit.xml").find(".//testcase//property").get(
        "value"
    )
    assert "orders pass" in pytest_in(folder, "--holdback-exhaust=1").stdout
    shown = pytest_in(folder, "--holdback-show=example-1").stdout
    assert "example-1: This example passes: file://" in shown


def test_reports_reach_xdist_and_junit_and_the_database_can_be_browsed(tmp_path):
    (tmp_path / "test_it.py").write_text(COUNTER + "\ndef test_other(): ...\n")
    done = pytest_in(tmp_path, "-n1", "--junitxml=junit.xml", "--holdback-seed=0")
    failure = ElementTree.parse(tmp_path / "junit.xml").find(".//failure").text
    for report in (done.stdout, failure):
        assert "\nBroken promise: nothing_is_lost" in report
        assert 'call("increment"),' in report
    assert "git apply .holdback/" in done.stdout
    listed = pytest_in(tmp_path, "--holdback-list", "--holdback-show=stored-1").stdout
    assert re.search(r'(?s)stored-1:\n.*hold\("n1: .*Broken promise.*file://', listed)
    assert "1 skipped, 1 deselected" in listed


def test_pdb_stops_in_the_users_frame_while_the_world_is_still_there(tmp_path):
    (tmp_path / "test_it.py").write_text(COUNTER)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--pdb", "--holdback-seed=0"],
        input="p 'seen', self.bucket.read('count'), self.node.up, self.node.disk.exists()\nq\n",
        cwd=tmp_path,
        env=environment(),
        capture_output=True,
        text=True,
        check=False,
    )
    assert re.search(r"> \S*test_it.py\(\d+\)nothing_is_lost\(\)", done.stdout)
    assert "('seen', b'1', True, True)" in done.stdout


def test_a_long_search_shows_progress_on_a_terminal_and_new_seeds_under_ci(tmp_path):
    (tmp_path / "test_it.py").write_text(PASSING)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "pytest", "--holdback-seconds=2"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment(CI="true"), stdout=theirs):
        output = b""
        while not re.search(rb" in \d+\.\d+s", output):
            output += os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert re.search(rb"\x1b7 [\d,]+ runs", output)
    again = pytest_in(tmp_path, "--holdback-runs=1", CI="true").stdout
    assert "\x1b7" not in again
    assert re.search(r"seed \d+", again)[0] != re.search(rb"seed \d+", output)[0].decode()


@pytest.mark.parametrize("option", ["--holdback-runs=0", "--holdback-seconds=nan"])
def test_a_bad_option_is_refused(tmp_path, option):
    assert "or more, not" in pytest_in(tmp_path, option).stderr
