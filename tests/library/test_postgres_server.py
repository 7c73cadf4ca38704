"""Where the server comes from, and that nothing is left of it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from holdback import UsageError, has_postgres
from tests.helpers import python

if not has_postgres():
    pytest.skip("needs psycopg and PostgreSQL: apt-get install postgresql", allow_module_level=True)

from holdback.stores.postgres import server

PROGRAM = """
import sys, time, holdback, hypothesis.stateful

class Machine(holdback.Simulation):
    def __init__(self):
        super().__init__()
        database = self.world.postgres("CREATE TABLE t (n int)")
        asked = "SELECT current_setting('data_directory'), pg_backend_pid(), current_database()"
        print(*database.query(asked)[0], flush=True)

    @hypothesis.stateful.rule()
    def nothing(self):
        pass

Machine.replay([])
time.sleep(float(sys.argv[1]))
"""


def is_running(pid):
    stat = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, check=False).stdout
    return stat.strip()[:1] not in (b"", b"Z")


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_the_cluster_is_gone_however_the_tests_end(ending):
    command = [sys.executable, "-c", PROGRAM, "60" if ending else "0"]
    environment = os.environ | {server.URL_VARIABLE: ""}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=environment
    ) as child:
        data, pid, _ = child.stdout.readline().split()
        if ending:
            child.send_signal(ending)
    deadline = time.monotonic() + 60
    while (Path(data).parent.exists() or is_running(pid)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not Path(data).parent.exists()
    assert not is_running(pid)


def test_on_a_named_server_it_makes_and_drops_only_a_database_of_its_own(tmp_path):
    conninfo = server.server().conninfo()
    admin = server.connect(conninfo)
    before = server.run(admin, "SELECT datname FROM pg_database ORDER BY 1")
    done = python(tmp_path, "-c", PROGRAM, 0, **{server.URL_VARIABLE: conninfo})
    data, _, name = done.stdout.split()
    assert [[data]] == server.run(admin, "SHOW data_directory")
    assert name.startswith("holdback_")
    assert server.run(admin, "SELECT datname FROM pg_database ORDER BY 1") == before
    assert server.run(admin, "SELECT to_regclass('t'), to_regnamespace('holdback')") == [[None] * 2]
    admin.finish()


def test_with_no_server_the_error_names_the_install_command(monkeypatch):
    monkeypatch.setattr(server, "find_binaries", lambda: None)
    with pytest.raises(UsageError, match="apt-get install postgresql"):
        server.Server(None)
