"""Short ways to put a few lines of code under the simulator."""

import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import boto3
from hypothesis.stateful import rule

from holdback import Simulation, call

ROOT = Path(__file__).parent.parent


def machine(*, boot=lambda node: node, nodes=("n1",), raises=(), **operations):
    """A machine with a rule for each function. ``machine.calls`` are those of its last run."""

    class Machine(Simulation):
        def __init__(self):
            super().__init__()
            self.bucket = self.world.bucket("test")
            self.nodes = [self.world.node(name, boot) for name in nodes]
            Machine.calls, Machine.last = [], self

    def add(name, operation, index):
        def start(self):
            Machine.calls.append(self.nodes[index].call(operation, raises=raises))

        start.__name__ = start.__qualname__ = name
        setattr(Machine, name, rule()(start))

    for name, operation in operations.items():
        add(name, operation, 0)
        if len(nodes) > 1:
            add(f"{name}_2", operation, 1)
    return Machine


def results(machine, steps):
    machine.replay(steps)
    return [each.error or each.result for each in machine.calls]


def simulate(function, *before):
    """What ``function(node)`` returns, or the fault that ends it, after those steps."""
    return results(machine(run=function), [*before, call("run")])[0]


def in_threads(*bodies):
    threads = [threading.Thread(target=body) for body in bodies]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def put(key, body=b"", **options):
    return boto3.client("s3").put_object(Bucket="test", Key=key, Body=body, **options)


def get(key):
    return boto3.client("s3").get_object(Bucket="test", Key=key)["Body"].read()


def environment(**more):
    """For a process of its own, outside Hypothesis's `ci` profile unless asked."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name != "CI" and not name.startswith(("PYTEST_", "GITHUB_", "GITLAB_"))
    }
    return inherited | {"PYTHONDONTWRITEBYTECODE": "1"} | more


def python(folder, *args, **more):
    return subprocess.run(
        [sys.executable, *map(str, args)],
        cwd=folder,
        env=environment(**more),
        capture_output=True,
        text=True,
        timeout=200,
        check=False,
    )


def pytest_in(folder, *args, **more):
    return python(folder, "-m", "pytest", "-p", "no:cacheprovider", *args, **more)


def write(path, source):
    path.write_text(textwrap.dedent(source))
    return path


COUNTER = """\
import boto3
from hypothesis.stateful import invariant, rule

from holdback import Simulation


def increment(s3):
    count = int(s3.get_object(Bucket="test", Key="count")["Body"].read())
    s3.put_object(Bucket="test", Key="count", Body=str(count + 1))


class Counter(Simulation):
    faults = ()

    def __init__(self):
        super().__init__()
        self.bucket = self.world.bucket("test")
        self.world.prepare(
            lambda: boto3.client("s3").put_object(Bucket="test", Key="count", Body="0")
        )
        self.node = self.world.node("n1", lambda node: boto3.client("s3"))
        self.calls = []

    @rule()
    def increment(self):
        self.calls.append(self.node.call(increment))

    @invariant()
    def nothing_is_lost(self):
        assert int(self.bucket.read("count")) >= sum(each.returned for each in self.calls)


TestCounter = Counter.TestCase
"""


def counter():
    """The machine above, made anew."""
    scope = {"__name__": "counter"}
    exec(compile(COUNTER, "counter.py", "exec"), scope)
    return scope["Counter"]
