"""What the scheduler cannot control is an error: never a pass, and never a hung test."""

import asyncio
import contextlib
import gc
import itertools
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
import types
import urllib.request

import boto3
import pytest

from holdback import Escape, LimitExceeded, Nondeterminism, Stuck, call, search
from holdback.stores.refused import NATIVE_DRIVERS
from tests.helpers import COUNTER, machine, put, simulate

URL, ELSEWHERE = "http://%s:%d", ("elsewhere.test", 80)


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server.getsockname()
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("reach", "named"),
    [
        (lambda _: socket.create_connection(ELSEWHERE), "world.http"),
        (lambda _: socket.socket().connect(ELSEWHERE), "world.http"),
        (lambda _: urllib.request.urlopen(URL % ELSEWHERE), "world.http"),
        (lambda _: asyncio.run(asyncio.open_connection(*ELSEWHERE)), "world.http"),
        (
            lambda at: boto3.client("sqs", endpoint_url=URL % at).list_queues(),
            "sqs",
        ),
        (lambda _: subprocess.run([sys.executable, "-V"]), "subprocess"),
        (lambda _: os.system(":"), "process"),
        (lambda _: os.fork() or os._exit(0), "fork"),
        (lambda _: multiprocessing.Process().start(), "Make each process a node"),
    ],
)
def test_an_escape_names_its_call_site_even_if_it_is_swallowed(listener, reach, named):
    def run(_):
        with contextlib.suppress(BaseException):
            reach(listener)

    with pytest.raises(Escape, match=named) as raised:
        simulate(run)
    assert f"test_guards.py:{reach.__code__.co_firstlineno}" in str(raised.value)


def test_localhost_is_the_node_and_not_this_machine(listener):
    with pytest.raises(ConnectionRefusedError):
        simulate(lambda _: socket.create_connection(listener))


@pytest.mark.parametrize(("module", "entry"), [driver[:2] for driver in NATIVE_DRIVERS])
def test_a_native_driver_is_refused_by_name(monkeypatch, module, entry):
    stand_in = types.ModuleType(module)
    entry = entry.replace("*", "execute")
    owner, _, name = entry.rpartition(".")
    source = f"def {name}(*_): pass"
    exec(f"class {owner}:\n {source}" if owner else source, vars(stand_in))
    monkeypatch.setitem(sys.modules, module, stand_in)
    with pytest.raises(Escape, match=f"uses {module}"):
        simulate(lambda _: eval(f"{entry}(None)", vars(stand_in)))


def counts_for_ever(_):
    count = 0
    while True:
        with contextlib.suppress(BaseException):
            count += 1


def reads_an_empty_pipe(_):
    os.read(PIPE[0], 1)


PIPE = os.pipe()


@pytest.mark.parametrize("run", [counts_for_ever, reads_an_empty_pipe])
def test_a_task_that_keeps_the_real_thread_is_reported_with_its_stack(run):
    M = machine(run=run)
    M.stuck_after = 0.2
    with pytest.raises(Stuck, match=f"in {run.__name__}"):
        M.replay([call("run")])


@pytest.mark.parametrize(("limit", "count"), [("max_steps", 40), ("max_tasks", 3)])
def test_passing_a_limit_names_the_setting(limit, count):
    M = machine(run=lambda _: put("k") and time.sleep(1))
    setattr(M, limit, count)
    with pytest.raises(LimitExceeded, match=f"more than {count} .*`{limit} = "):
        M.replay([call("run")] * 20)


def test_state_that_the_machine_keeps_is_named_even_when_runs_pass():
    counter = itertools.count()
    with pytest.raises(Nondeterminism, match=r"(?s)first differ at step.*PUT k.*`counter`"):
        search(machine(run=lambda _: put(f"k{next(counter)}") and None), seed=0)


def test_a_sets_order_is_named_as_the_likely_cause():
    shifts = itertools.count()

    class Key(str):
        def __hash__(self):
            return (ord(self) + self.shift) % 2

    def boot(_):
        Key.shift = next(shifts)
        for key in {Key("a"), Key("b")}:
            put(str(key))

    M = machine(boot=boot, run=lambda _: None)
    M.faults = ()
    with pytest.raises(Nondeterminism, match=r"order of a set|`shifts`"):
        for seed in range(3):
            search(M, runs=1, seed=seed)


def test_ctrl_c_stops_pytest_and_leaves_no_folder(tmp_path):
    source = COUNTER.replace(
        "s3):\n", "s3):\n    print(DISK[-1], flush=True)\n    while s3: s3.x = 1\n"
    )
    source = source.replace("self.calls = []", "self.calls = []; DISK.append(self.node.disk)")
    (tmp_path / "test_it.py").write_text(f"DISK = []\n{source}")
    command = [sys.executable, "-m", "pytest", "-qs", "-p", "no:cacheprovider"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTEST_ADDOPTS": ""},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        disk = process.stdout.readline().strip()
        assert os.path.isdir(disk)
        process.send_signal(signal.SIGINT)
        output = process.communicate(timeout=60)[0]
    assert process.returncode == pytest.ExitCode.INTERRUPTED, output
    assert not os.path.exists(os.path.dirname(disk))


def test_no_finaliser_of_a_failed_run_runs_outside_it():
    reached = []

    class Client:
        def __del__(self, note=reached.append):
            if time.time() > 1_780_000_000:  # later than any run's clock
                note(None)

    def run(_):
        client = Client()
        raise ValueError(id(client) * 0)

    assert search(machine(run=run), seed=0).failure is not None
    gc.collect()
    assert not reached
