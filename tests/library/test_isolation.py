"""A run leaves nothing behind, and other tests and plugins never notice holdback."""

import ast
import asyncio
import contextlib
import datetime
import gc
import importlib
import os
import random
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import boto3
import greenlet
import pytest
from botocore.client import BaseClient
from moto import mock_aws
from moto.core.model_instances import model_data

import holdback
from holdback import call, hold, search
from tests.helpers import COUNTER, ROOT, counter, machine, put, pytest_in, python, simulate


def what_is_there():
    gc.collect()
    patched = (type(threading.Lock()), threading.Thread, datetime.datetime, sqlite3.Cursor)
    return (
        sorted(os.listdir("/dev/fd")),
        threading.enumerate(),
        [len(model.instances_tracked) for model in model_data["s3"].values()],
        sum(bool(each) for each in gc.get_objects() if type(each) is greenlet.greenlet),
        [dict(vars(cls)) for cls in (*patched, BaseClient)],
        (time.sleep.__self__, os.stat.__self__, threading.current_thread.__code__),
        (random.getstate(), gc.isenabled(), asyncio._get_running_loop()),
    )


@pytest.mark.parametrize("fails", [False, True])
def test_no_task_thread_descriptor_or_patch_is_left(fails):
    async def untidy(node):
        kept = [open(node.disk / "f", "w"), os.open(node.disk / "f", os.O_RDONLY)]
        kept.append(sqlite3.connect(node.disk / "db").execute("CREATE TABLE IF NOT EXISTS t (n)"))
        kept.append(ThreadPoolExecutor().submit(put, "k"))
        kept.append(asyncio.create_task(asyncio.sleep(1e6, kept)))
        threading.Thread(target=time.sleep, args=[1e6], daemon=True).start()
        await asyncio.sleep(1)
        assert not fails

    def run():
        with pytest.raises(AssertionError) if fails else contextlib.nullcontext():
            machine(run=untidy).replay([hold("n1: PUT k"), call("run"), call("run")])

    run()
    before = what_is_there()
    run()
    assert what_is_there() == before


def test_a_real_thread_keeps_real_time_during_a_simulation():
    asked, told = os.pipe(), os.pipe()

    def answer():
        os.read(asked[0], 1)
        os.write(told[1], str(time.time()).encode())

    def run(_):
        os.write(asked[1], b"?")
        return time.time(), float(os.read(told[0], 100))

    (thread := threading.Thread(target=answer)).start()
    began = time.time()
    simulated, real = simulate(run)
    thread.join()
    for descriptor in (*asked, *told):
        os.close(descriptor)
    assert simulated < began <= real


@mock_aws
def test_a_users_own_mock_and_the_simulation_keep_apart():
    s3 = boto3.client("s3")
    s3.create_bucket(Bucket="test")
    s3.put_object(Bucket="test", Key="mine")
    assert search(counter(), seed=0).failure.promise == "nothing_is_lost"
    assert simulate(lambda _: s3.list_objects(Bucket="test").get("Contents")) is None
    assert [item["Key"] for item in s3.list_objects(Bucket="test")["Contents"]] == ["mine"]


@pytest.mark.skipif(not find_spec("pytest_asyncio"), reason="needs pytest-asyncio")
@pytest.mark.asyncio
async def test_a_simulation_runs_inside_a_test_of_pytest_asyncio():
    loop = asyncio.get_running_loop()
    assert simulate(lambda _: asyncio.sleep(1000, "done")) == "done"
    await asyncio.sleep(0)
    assert asyncio.get_running_loop() is loop


def test_pytest_cov_sees_the_lines_that_tasks_run(tmp_path):
    (tmp_path / "test_it.py").write_text(COUNTER.replace(">=", "+ 1000 >="))
    done = pytest_in(tmp_path, "--cov=.", "--cov-fail-under=100")
    assert done.returncode == 0, done.stdout


def test_an_unrelated_pytest_run_loads_nothing_but_the_plugin(tmp_path):
    (tmp_path / "test_it.py").write_text("def test_it(): ...")
    program = "import pytest, sys; assert not pytest.main(sys.argv[1:]); print(*sys.modules)"

    def loaded(*plugins):
        done = python(tmp_path, "-c", program, *plugins, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
        return set(done.stdout.splitlines()[-1].split())

    added = loaded("-p", "holdback.plugin") - loaded()
    assert {name for name in added if not name.startswith(("holdback.plugin", "_ast"))} == {
        "holdback",
        "holdback.private",
        "holdback.private.pytest",
        "holdback.runner",
        "holdback.runner.options",
    }


def test_each_public_name_is_what_type_checkers_are_told():
    tree = ast.parse((ROOT / "holdback/__init__.py").read_text())
    (block,) = (each for each in tree.body if isinstance(each, ast.If))
    told = {
        alias.name: getattr(importlib.import_module(line.module), alias.name)
        for line in block.body
        for alias in line.names
    }
    assert {name: getattr(holdback, name) for name in holdback.__all__} == told


@pytest.mark.parametrize("first", ["import holdback.search.stored", "from holdback import *"])
def test_search_is_the_function_whatever_was_imported_first(tmp_path, first):
    program = f"""{first}
import holdback, holdback.search.stored
from holdback import search
assert search is holdback.search is holdback.runner.api.search
assert set(holdback.__all__) <= set(dir(holdback)) and not hasattr(holdback, "missing")
"""
    assert python(tmp_path, "-c", program).stderr == ""
