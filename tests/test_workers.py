"""One machine's search on several workers."""

import contextlib
import re
import shutil
import socket
import subprocess
import sys
import time

import pytest

from tests.helpers import COUNTER, environment, pytest_in

# Only the first worker can find the race. The second must hear of it.
SHARED = """
import os
from hypothesis import settings
from hypothesis.extra.redis import RedisExampleDatabase
from redis import Redis

TestCounter.settings = settings(
    database=RedisExampleDatabase(Redis("127.0.0.1", %d)),
    stateful_step_count=50 if os.environ["PYTEST_XDIST_WORKER"] == "gw0" else 1,
)
"""


def test_workers_split_the_runs_with_their_own_seeds_and_other_tests_run_once(tmp_path):
    (tmp_path / "test_it.py").write_text(COUNTER.replace(">=", "+ 1000 >="))
    (tmp_path / "test_other.py").write_text("def test_other(): ...")
    output = pytest_in(tmp_path, "-n2", "--holdback-runs=21", "--holdback-seed=7").stdout
    assert re.findall(r"seed (\d+), (\d+) runs", output) == [("7000", "11"), ("7001", "10")]
    assert "3 passed" in output


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(folder, command, ready):
    shutil.copytree(folder.parent / "project", folder)
    with open(folder / "log", "w") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment(), stdout=log, stderr=log)
    try:
        while ready not in (folder / "log").read_text():
            assert process.poll() is None, (folder / "log").read_text()
            time.sleep(0.02)
        yield
    finally:
        process.kill()
        process.wait()


@pytest.mark.long
def test_remote_style_workers_share_a_finding_through_redis(tmp_path):
    if shutil.which("redis-server") is None:
        pytest.skip("needs Redis: apt-get install redis-server")
    redis, *ports = (free_port() for _ in range(3))
    (project := tmp_path / "project").mkdir()
    (project / "test_it.py").write_text(COUNTER + SHARED % redis)
    with contextlib.ExitStack() as servers:
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(redis), "--save", ""]
        servers.enter_context(serving(tmp_path / "redis", command, "Ready to accept"))
        for port in ports:
            command = [sys.executable, "-um", "execnet.script.socketserver", f"127.0.0.1:{port}"]
            servers.enter_context(serving(tmp_path / str(port), command, "Accept loop"))
        hosts = [f"--tx=socket=127.0.0.1:{port}//chdir=." for port in ports]
        output = pytest_in(
            project, "-d", *hosts, "--pyargs", "test_it", "--holdback-seconds=60"
        ).stdout
    assert "Found in run" in output
    assert re.search("Found by another worker|Replayed from the example database", output)
    assert "2 failed" in output
    assert output.count("git apply") == 1
