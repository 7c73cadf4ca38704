"""Other interpreters, other releases, and an installation without the development packages."""

import asyncio
import importlib.metadata
import platform
import runpy
import sysconfig
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis.stateful import RuleBasedStateMachine

from holdback import HoldbackError
from holdback.private import checks, cpython
from tests.floors import pins
from tests.helpers import ROOT, python, simulate


def test_loops_that_block_inside_a_task_each_keep_their_own_running_task():
    async def block():
        before = asyncio.current_task()
        time.sleep(1)
        return asyncio.current_task() is before

    def run(_):
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(asyncio.run, [block(), block()]))

    assert simulate(run) == [True, True]


def test_a_pool_from_before_the_run_keeps_its_initializer():
    local = threading.local()
    with ThreadPoolExecutor(1, initializer=setattr, initargs=(local, "is_ready", True)) as pool:
        assert simulate(lambda _: pool.submit(lambda: local.is_ready).result()) is True


def test_loading_the_simulator_gives_no_warning():
    assert python(ROOT, "-Werror", "-c", "from holdback import *").stderr == ""


def refusal(name):
    """The error from importing that file of holdback/private afresh."""
    with pytest.raises(HoldbackError) as raised:
        runpy.run_path(str(ROOT / f"holdback/private/{name}.py"))
    return str(raised.value)


@pytest.mark.parametrize(
    ("package", "gone", "remedy"),
    [
        ("botocore", "botocore.endpoint.Endpoint._needs_retry", "pip install 'boto3=="),
        ("botocore", "botocore.retries.quota.RetryQuota", "pip install 'boto3=="),
        ("hypothesis", "hypothesis.core.global_force_seed", "pip install 'hypothesis=="),
        ("moto", "moto.s3.responses.S3Response.key_response", "pip install 'moto["),
        ("psycopg", "psycopg.errors._WaitTimeout", "pip install 'psycopg[binary]=="),
    ],
)
def test_a_missing_hook_names_the_package_its_version_and_the_remedy(
    monkeypatch, package, gone, remedy
):
    pytest.importorskip(package)
    monkeypatch.delattr(gone)
    said = refusal(package)
    assert f"{package} {importlib.metadata.version(package)}: " in said
    assert gone.rpartition(".")[2] in said
    assert remedy in said


def test_an_attribute_of_instances_is_checked_without_making_one():
    checks.require_fields(RuleBasedStateMachine, "names_to_values")
    with pytest.raises(LookupError, match=r"RuleBasedStateMachine\.renamed is gone"):
        checks.require_fields(RuleBasedStateMachine, "renamed")


def test_a_missing_corner_of_the_standard_library_names_the_python(monkeypatch):
    monkeypatch.delattr("threading._newname")
    assert f"Python {platform.python_version()}: threading._newname is gone" in refusal("stdlib")


def test_a_free_threaded_build_is_refused(monkeypatch):
    monkeypatch.setitem(sysconfig.get_config_vars(), "Py_GIL_DISABLED", 1)
    assert "free-threaded build. Use a standard build" in refusal("cpython")


def test_built_in_functions_of_another_size_are_refused(monkeypatch):
    monkeypatch.setattr(types, "BuiltinFunctionType", types.MethodType)
    assert "another layout in memory" in refusal("cpython")


@pytest.mark.parametrize(
    ("constant", "check"),
    [
        ("_HEAD", cpython._check_builtin_layout),
        ("_TP_FLAGS_OFFSET", cpython._check_type_layout),
        ("IMMUTABLE_TYPE", cpython._check_type_layout),
        ("_SLOT_SETATTRO", cpython._check_type_layout),
    ],
)
def test_a_field_that_moved_is_noticed(monkeypatch, constant, check):
    value = getattr(cpython, constant)
    monkeypatch.setattr(cpython, constant, value * 2 if "TYPE" in constant else value - 8)
    with pytest.raises(LookupError, match="another layout in memory"):
        check()


def test_every_dependency_is_pinned_to_its_floor():
    extras = {"postgres": ["d>=4"], "redis": []}
    project = {"dependencies": ["a-b[c]>=1.2,<3"], "optional-dependencies": extras}
    assert list(pins(project)) == ["a-b==1.2", "d==4"]
    with pytest.raises(ValueError, match="'e' has no floor"):
        list(pins(project | {"dependencies": ["e"]}))


def test_the_suite_is_collected_without_the_development_packages():
    absent = "flask flask_cors freezegun playwright psycopg psycopg_pool pytest_asyncio redis"
    program = f"""
import sys, pytest
sys.modules.update(dict.fromkeys("{absent} sqlalchemy time_machine xdist hatchling".split()))
only = ["-pholdback", "-pno:cacheprovider", "--assert=plain"]
sys.exit(pytest.main([*only, "--collect-only", "-k", "stateful"]))
"""
    done = python(ROOT, "-c", program, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert done.returncode == 0, done.stdout
