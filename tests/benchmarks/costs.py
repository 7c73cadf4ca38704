"""What a step, a request and a run cost, and how that grows."""

import sqlite3
import threading

import boto3
from moto import mock_aws

from holdback import call, search
from holdback.engine.machine import Definition
from holdback.engine.playback import play
from holdback.engine.session import session
from machines.alarms import Alarms
from tests.benchmarks.measuring import around, cpu_seconds, medians, print_table, sized

OPERATIONS, RUNS = 1000, sized(500, 50)


def requests(s3, keys=OPERATIONS // 5):
    for number in range(keys):
        name = {"Bucket": "test", "Key": f"k{number}"}
        s3.put_object(**name, Body=b"value", IfNoneMatch="*")
        s3.get_object(**name)["Body"].read()
        s3.head_object(**name)
        s3.list_objects_v2(Bucket="test", Prefix=name["Key"])
        s3.delete_object(**name)


def statements(_, count=OPERATIONS):
    db = sqlite3.connect(":memory:", isolation_level=None)
    db.execute("CREATE TABLE t (n)")
    for number in range(count):
        db.execute("INSERT INTO t VALUES (?)", [number])


def signals(_, count=OPERATIONS):
    event = threading.Event()
    for _ in range(count):
        event.is_set()


def one_run(program, nodes=1):
    """A function that makes one run. Call it within a session."""
    definition = Definition(around(program, lambda _: boto3.client("s3"), ["test"], nodes))

    def run():
        outcome = play(definition, [call("run")])
        assert outcome.error is None, outcome.error

    return run


def costs():
    with mock_aws(), session(Alarms):
        s3 = boto3.client("s3")
        s3.create_bucket(Bucket="test")
        works = [one_run(each) for each in (lambda _: None, requests, statements, signals)]
        empty, ours, sql, step, moto = medians(*works, lambda: requests(s3))
    results = []
    seconds = cpu_seconds(lambda: results.append(search(Alarms, runs=RUNS, seed=0).coverage))
    each = 1e6 / OPERATIONS
    print_table(
        ["Cost", "CPU time"],
        [
            ("A step", f"{(step - empty) * each:.1f} µs"),
            ("An SQLite statement", f"{(sql - empty) * each:.1f} µs"),
            ("An S3 call, with its run", f"{ours * each:.0f} µs: 1/{moto / ours:.0f} of moto's"),
            ("The same through boto3 and moto", f"{moto * each:,.0f} µs"),
            ("A run of one empty call", f"{empty * 1e3:.2f} ms"),
            (
                "A run of `Alarms`",
                f"{seconds * 1000 / RUNS:.1f} ms for {results[0].steps / RUNS:.0f} steps",
            ),
            (
                "Simulated seconds a second, `Alarms`",
                f"{results[0].simulated_seconds / seconds:,.0f}",
            ),
        ],
    )
