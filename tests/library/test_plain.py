"""`@simulated`, and machines with fixtures, under a real pytest."""

import re
import subprocess

import pytest

from tests.helpers import pytest_in, write

RACES = """\
import asyncio
import logging
import random
import threading

import pytest

from holdback import simulated

IS_FIXED = False


class Counter:
    def __init__(self):
        self.n, self.lock = 0, threading.Lock()

    def add(self):
        with self.lock if IS_FIXED else threading.Lock():
            self.n += 1
        logging.getLogger("counter").warning("now %s", self.n)


@pytest.fixture
def counter():
    return Counter()


@simulated
def test_threads(counter):
    print("starting")
    threads = [threading.Thread(target=counter.add) for _ in range(2)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert counter.n == 2


@simulated
async def test_tasks(tmp_path):
    file, lock = tmp_path / "n", asyncio.Lock()
    file.write_text("0")

    async def add():
        await asyncio.sleep(random.random())
        async with lock if IS_FIXED else asyncio.Lock():
            n = int(file.read_text())
            await asyncio.sleep(0.1)
            file.write_text(str(n + 1))

    await asyncio.gather(add(), add())
    assert file.read_text() == "2"
"""


def test_a_race_goes_round_the_patch_and_replay_loop(tmp_path):
    file = write(tmp_path / "test_races.py", RACES)
    out = pytest_in(tmp_path, "--holdback-seed=0").stdout
    assert "2 failed" in out, out
    assert re.search(r"test/body +starting +stdout +test_races.py:30", out), out
    assert out.count("counter: now 1") == 2 and "Captured" not in out
    subprocess.run(re.search("run: (git apply .*)", out)[1].split(), cwd=tmp_path, check=True)
    out = pytest_in(tmp_path, "--holdback-replay").stdout
    assert "2 failed" in out and out.count("This is @example 1") == 2, out
    write(file, RACES.replace("IS_FIXED = False", "IS_FIXED = True"))
    out = pytest_in(tmp_path).stdout
    assert "2 passed" in out and out.count("100 runs") == 2, out


HABITS = """\
import os
import queue
import threading
import time

import boto3
import pytest
from hypothesis import event, example, settings
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from holdback import Simulation, hold, simulated

settings.register_profile("short", max_examples=8)
settings.load_profile("short")
SEEN = []


@pytest.fixture(scope="module")
def shared():
    yield (items := [])
    assert items == [] == SEEN


@pytest.fixture(params=[1, 2])
def jobs(request):
    inbox = queue.Queue()
    worker = threading.Thread(target=lambda: [SEEN.append(each) for each in iter(inbox.get, None)])
    worker.start()
    yield inbox
    inbox.put(None)
    worker.join()
    assert SEEN == ["job"] and request.param


@pytest.fixture
async def later():
    yield 3


@pytest.mark.parametrize("word", ["é"])
@simulated
def test_each_run_starts_afresh(shared, jobs, later, word, tmp_path, monkeypatch, capsys, caplog):
    assert (shared, list(tmp_path.iterdir()), os.environ.get("WORD"), later) == ([], [], None, 3)
    assert threading.current_thread() is threading.main_thread()
    shared.append(1)
    (tmp_path / word).touch()
    monkeypatch.setenv("WORD", word)
    monkeypatch.setattr(time, "sleep", None)
    print(word)
    assert capsys.readouterr().out == "é\\n"
    jobs.put("job")


def increment(s3):
    n = int(s3.get_object(Bucket="test", Key="n")["Body"].read())
    s3.put_object(Bucket="test", Key="n", Body=str(n + 1))


@pytest.fixture
def bucket(world):
    made = world.bucket("test")
    boto3.client("s3").put_object(Bucket="test", Key="n", Body="0")
    return made


@example([hold("a: PUT n")]).xfail(raises=AssertionError)
@settings(phases=["explicit"])
@simulated(faults=("crash",))
def test_nodes(world, bucket):
    nodes = [world.node(name, lambda _: boto3.client("s3")) for name in "ab"]
    world.wait(*[node.call(increment) for node in nodes])
    assert bucket.read("n") == b"2"


@simulated(faults=("crash",))
def test_nodes_inherit_the_bodys_memory(world, monkeypatch):
    monkeypatch.setenv("WORD", "set")
    asked = world.node("a", id).call(lambda _: os.environ["WORD"])
    world.wait(asked)
    assert asked.result == "set" or not asked.returned


class Counting(Simulation):
    def __init__(self, shared):
        super().__init__()
        assert shared == []
        shared.append(1)
        self.node = self.world.node("n1", id)

    @rule()
    def ask(self):
        event("asked")
        self.node.call(id)


TestCounting = Counting.TestCase


def test_factory(shared):
    run_state_machine_as_test(lambda: Counting(shared), settings=settings(max_examples=7))


class Ordinary(RuleBasedStateMachine):
    @rule()
    def divide(self):
        1 / 0


def test_hypothesis_is_as_it_was():
    time.sleep(0)
    with pytest.raises(ZeroDivisionError):
        run_state_machine_as_test(lambda: Ordinary())


@pytest.mark.holdback
def test_only_marked():
    pass
"""


@pytest.fixture(scope="module")
def habits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("habits")
    write(folder / "test_habits.py", HABITS)
    return pytest_in(folder, "-v", "--hypothesis-show-statistics").stdout


def test_fixtures_parameters_nodes_and_factories_work(habits):
    assert "1 failed, 7 passed" in habits and "7 runs" in habits, habits


def test_events_are_reported(habits):
    assert len(re.findall(r"\* [\d.]+%, asked", habits)) == 2, habits


def test_the_marker_alone_is_no_search(habits):
    assert "test_only_marked FAILED" in habits and "Use @simulated" in habits
