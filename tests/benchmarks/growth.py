"""Ten times the size, in each way that a program can grow."""

import contextlib
import socket
import sys
import time
import types

import boto3
import redis

from holdback import search
from holdback.engine.session import session
from machines.alarms import Alarms
from tests.benchmarks import stores
from tests.benchmarks.costs import one_run, signals, statements
from tests.benchmarks.measuring import around, medians, print_table, sized
from tests.helpers import in_threads


def with_tasks(count):
    return one_run(lambda _: in_threads(*(lambda n=n: time.sleep(1 + n % 7) for n in range(count))))


def with_keys(count):
    def program(s3):
        for number in range(count):
            s3.put_object(Bucket="test", Key=f"k{number * 7919 % count}")
        pages = s3.get_paginator("list_objects_v2").paginate(Bucket="test", MaxKeys=100)
        assert sum(page["KeyCount"] for page in pages) == count

    return one_run(program)


def with_connections(count):
    def program(_):
        with contextlib.ExitStack() as stack:
            server = stack.enter_context(socket.create_server(("", 80)))
            pairs = []
            for _ in range(count):
                client = stack.enter_context(socket.create_connection(("localhost", 80)))
                pairs.append((client, stack.enter_context(server.accept()[0])))
            for client, accepted in pairs:
                client.sendall(b"?")
                assert accepted.recv(1) == b"?"

    return one_run(program)


def with_shared_variables(count):
    body = "".join(f"    shared.v{number} += 1\n" for number in range(count))
    scope = {"__name__": "counters"}
    exec(compile(f"def add(shared):\n{body}", f"counters{count}.py", "exec"), scope)

    def program(_):
        shared = types.SimpleNamespace(**{f"v{number}": 0 for number in range(count)})
        in_threads(*[lambda: scope["add"](shared)] * 2)

    return lambda: search(around(program), runs=10, seed=0)


def with_module_state(count):
    module = sys.modules[f"state{count}"] = types.ModuleType(f"state{count}")
    module.USERS = {number: {"visits": [number]} for number in range(count)}
    machine = around(lambda _: module.USERS[0]["visits"].append(1), nodes=2)
    return lambda: search(machine, runs=10, seed=0)


def in_a_store(program, connect):
    return lambda count: stores.simulated(lambda client: program(client, count), connect)[1]


RUNS = {
    "nodes": (30, lambda n: one_run(lambda s3: s3.put_object(Bucket="test", Key="k"), n)),
    "tasks": (300, with_tasks),
    "steps": (2000, lambda n: one_run(lambda app: signals(app, n))),
    "connections": (40, with_connections),
    "SQLite rows": (1000, lambda n: one_run(lambda app: statements(app, n))),
    "S3 keys": (1000, with_keys),
    "Redis keys": (200, in_a_store(stores.on_redis, lambda: redis.Redis("cache.test"))),
    "DynamoDB items": (50, in_a_store(stores.on_dynamodb, lambda: boto3.client("dynamodb"))),
}
SEARCHES = {
    "shared variables": (200, with_shared_variables),
    "entries of module state": (10_000, with_module_state),
}


def growth():
    def row(name, size, make):
        small, large = medians(make(size), make(10 * size), rounds=sized(5, 1))
        return f"{size:,} to {10 * size:,} {name}", f"{large / small:.1f}"

    with session(Alarms):
        rows = [row(name, *each) for name, each in RUNS.items()]
    rows += [row(name, *each) for name, each in SEARCHES.items()]
    print_table(["Ten times the size", "Times the CPU time"], rows)
