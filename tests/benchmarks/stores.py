"""What a request to a simulated store costs, beside the usual way to test with that store."""

import contextlib
import socket
import subprocess
import time

import boto3
import redis
from moto import mock_aws

from holdback import call
from holdback.engine.machine import Definition
from holdback.engine.playback import play
from holdback.engine.session import session
from tests.benchmarks.measuring import around, medians, print_table

TIMES = 200
TABLE = {
    "TableName": "jobs",
    "BillingMode": "PAY_PER_REQUEST",
    "KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}],
    "AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "S"}],
}


def on_redis(client, times=TIMES):
    for number in range(times):
        client.set(f"k{number}", "value")
        client.get(f"k{number}")


def on_dynamodb(client, times=TIMES):
    for number in range(times):
        key = {"id": {"S": str(number)}}
        client.put_item(TableName="jobs", Item=key)
        client.get_item(TableName="jobs", Key=key)


def on_sqs(client):
    url = client.create_queue(QueueName="work")["QueueUrl"]
    for _ in range(2 * TIMES // 3):
        client.send_message(QueueUrl=url, MessageBody="job")
        [message] = client.receive_message(QueueUrl=url)["Messages"]
        client.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])


def simulated(program, connect):
    class Stores(around(program, lambda _: connect())):
        def __init__(self):
            super().__init__()
            self.world.redis("redis://cache.test")
            self.world.aws("sqs")
            self.world.aws("dynamodb").create_table(**TABLE)

    definition = Definition(Stores)

    def run():
        assert play(definition, [call("run")]).error is None

    return Stores, run


@contextlib.contextmanager
def redis_server():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            time.sleep(0.5)
            yield redis.Redis("127.0.0.1", port)
        finally:
            server.kill()


def stores():
    def row(name, program, connect, client, servers_seconds=lambda: 0):
        machine, run = simulated(program, connect)
        before = servers_seconds()
        with session(machine):
            [ours] = medians(run, rounds=3)
        [theirs] = medians(lambda: program(client), rounds=3)
        theirs += (servers_seconds() - before) / 6
        each = 1e6 / (2 * TIMES)
        return name, f"{ours * each:,.0f}", f"{theirs * each:,.0f}", f"{ours / theirs:.2f}"

    with redis_server() as real:

        def used():
            cpu = real.info("cpu")
            return cpu["used_cpu_sys"] + cpu["used_cpu_user"]

        connect = lambda: redis.Redis("cache.test")  # noqa: E731
        rows = [row("Redis, beside a server on loopback", on_redis, connect, real, used)]
    with mock_aws():
        boto3.client("dynamodb").create_table(**TABLE)
        for name, program in (("DynamoDB", on_dynamodb), ("SQS", on_sqs)):
            connect = lambda name=name: boto3.client(name.lower())  # noqa: E731
            rows.append(row(f"{name}, beside moto", program, connect, connect()))
    print_table(["A request", "Simulated, µs", "The other, µs", "Ratio"], rows)
