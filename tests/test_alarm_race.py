"""The alarm race's example against edits of the model, other processes and no simulator at all."""

import threading
import time

import boto3
import pytest

from holdback import StaleExample
from machines.alarms import Alarms
from machines.catalogue import Reuse
from model.celld import bucket, cleanup, host, wake
from tests.helpers import ROOT, python
from tests.test_stateful_alarms import RACE, RACE_THEN_RESTART, ReuseAsAClientSeesIt


@pytest.mark.parametrize(
    ("owner", "method"),
    [
        *((bucket.Bucket, name) for name in ("get", "put", "swap", "delete", "pages")),
        *((host.Host, name) for name in ("__init__", "set_alarm", "delete_alarm", "make_durable")),
        (cleanup.CleanupQueue, "submit"),
    ],
)
@pytest.mark.parametrize("operation", ["put_object", "delete_object"])
def test_the_example_outlives_an_unrelated_request(monkeypatch, owner, method, operation):
    original = getattr(owner, method)

    def with_audit(*args, **kwargs):
        getattr(boto3.client("s3"), operation)(Bucket="cells", Key="audit/log")
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, method, with_audit)
    with pytest.raises(AssertionError, match="no entry would wake it"):
        Reuse.replay(RACE)
    Alarms.replay(RACE)


def test_the_example_is_stale_once_its_held_operation_is_gone(monkeypatch):
    monkeypatch.setattr(wake.Reuse, "remove", lambda *_: None)

    class WithoutCleanup(Reuse):
        stale_entries_are_gone = None

    with pytest.raises(StaleExample, match=r'(?s)nearest real steps.*"n1: PUT wake/\*'):
        WithoutCleanup.replay(RACE)


def test_after_a_restart_the_alarm_never_runs():
    with pytest.raises(AssertionError, match="10:05 alarm never ran"):
        ReuseAsAClientSeesIt.replay(RACE_THEN_RESTART)


@pytest.mark.long
def test_a_seed_gives_one_trace_whatever_the_hash_seed():
    program = (
        "import holdback, machines.catalogue as c\n"
        "r = holdback.search(c.Reuse, runs=500, seed=3)\n"
        "print(r.runs, r.coverage, r.failure.steps, *map(repr, r.failure.trace), sep='\\n')"
    )
    first, second = (python(ROOT, "-c", program, PYTHONHASHSEED=seed).stdout for seed in "12")
    assert "DELETE wake/" in first
    assert first == second


@pytest.fixture
def real_s3():
    pytest.importorskip("flask_cors")
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    s3 = boto3.client("s3", endpoint_url="http://{}:{}".format(*server.get_host_and_port()))
    yield s3
    server.stop()


@pytest.mark.parametrize("design", [host.Host, host.ReuseHost, host.GuardedHost])
def test_the_model_runs_on_real_threads_against_a_real_server(real_s3, tmp_path, design):
    name, fired = design.__name__.lower(), threading.Event()
    real_s3.create_bucket(Bucket=name)

    def start(node):
        (tmp_path / node).mkdir()
        config = host.Config(node, name, tmp_path / node, lambda *_: fired.set(), scan_every=0.05)
        return design(real_s3, config)

    first = start("n1")
    first.write("a", "one")
    first.set_alarm("a", time.time() + 3600)
    first.evict("a")
    second = start("n2")
    second.write("a", "two")
    with pytest.raises(bucket.Refused):
        first.write("a", "not mine")
    first.close()
    second.set_alarm("a", time.time())
    assert fired.wait(30)
    assert (second.read("a"), second.get_alarm("a")) == (["one", "two"], None)
    second.close()
