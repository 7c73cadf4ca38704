"""Three failures whose reports and pages are pinned: a race, a crash and a deadlock."""

import re
from pathlib import Path
from urllib.parse import unquote

import pytest

from holdback import call, has_postgres, hold, release, restart
from machines import catalogue
from tests.test_stateful_alarms import RACE


def alarm_race():
    return catalogue.Reuse, RACE


def crash():
    write, read = call("write", cell="a"), call("read", cell="a")
    return catalogue.AcknowledgesBeforeUpload, [read, hold("n1: PUT data/*"), write, restart("n1")]


def deadlock():
    if not has_postgres():
        pytest.skip("needs PostgreSQL: apt-get install postgresql")
    from machines.lease_stages import Stage4

    lease = "ci: SELECT pg_advisory_xact_lock_shared($1)"
    files = ("invite_then_lease", "invite_inside_lease", "down_migration")
    return Stage4, [hold(lease), *map(call, files), release(lease)]


def report_and_page(machine, steps):
    with pytest.raises(Exception) as raised:
        machine.replay(steps)
    report, page = re.fullmatch(
        r"(?s)\n(.*)\nStep through it: file://(.*)", raised.value.__notes__[-1]
    ).groups()
    return report, Path(unquote(page))
