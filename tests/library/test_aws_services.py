"""moto's services other than S3, and what AWS does that moto would not."""

import contextlib
import time

import boto3
import pytest
from hypothesis import settings
from hypothesis.stateful import invariant, precondition, rule
from moto import mock_aws

from holdback import (
    Escape,
    Simulation,
    advance,
    call,
    duplicate,
    fail,
    lose_reply,
    read_stale,
    reseed,
    search,
)
from holdback.engine.session import session
from tests.helpers import machine, results, simulate

RUN, KEY = call("run"), {"id": {"S": "a"}}
TABLE = {
    "TableName": "jobs",
    "BillingMode": "PAY_PER_REQUEST",
    "KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}],
    "AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "S"}],
}


def with_aws(run, queue="work", **attributes):
    class M(machine(run=run)):
        def __init__(self):
            super().__init__()
            self.world.aws("sns")
            self.world.aws("dynamodb").create_table(**TABLE)
            M.url = self.world.aws("sqs").create_queue(QueueName=queue, Attributes=attributes)[
                "QueueUrl"
            ]

    return M


def queue(name="work"):
    return boto3.resource("sqs").get_queue_by_name(QueueName=name)


def test_a_service_must_be_turned_on():
    with pytest.raises(Escape, match=r'world\.aws\("sqs"\)'):
        simulate(lambda _: boto3.client("sqs").list_queues())


def test_each_run_has_its_own_account_apart_from_the_users_mock():
    def run(_):
        table = boto3.resource("dynamodb").Table("jobs")
        table.put_item(Item={"id": "a"}, ConditionExpression="attribute_not_exists(id)")
        return boto3.client("dynamodb").list_tables()["TableNames"]

    with mock_aws():
        mine = boto3.client("dynamodb")
        mine.create_table(**TABLE | {"TableName": "mine"})
        assert [results(with_aws(run), [RUN]) for _ in range(2)] == [[["jobs"]]] * 2
        assert mine.list_tables()["TableNames"] == ["mine"]


def test_a_retried_conditional_write_meets_its_own_first_try():
    def run(_):
        client = boto3.client("dynamodb")
        with contextlib.suppress(client.exceptions.ConditionalCheckFailedException):
            return client.put_item(
                TableName="jobs", Item=KEY, ConditionExpression="attribute_not_exists(id)"
            )
        return "taken"

    assert results(with_aws(run), [lose_reply("n1: PutItem jobs/a"), RUN]) == ["taken"]


def test_only_a_plain_read_soon_after_a_write_can_be_stale():
    def run(_):
        table = boto3.resource("dynamodb").Table("jobs")
        table.put_item(Item={"id": "a"})
        found = ["Item" in table.get_item(Key={"id": "a"}, ConsistentRead=True)]
        found.append("Item" in table.get_item(Key={"id": "a"}))
        time.sleep(5)
        return [*found, "Item" in table.get_item(Key={"id": "a"})]

    assert results(with_aws(run), [read_stale("n1: GetItem jobs/a", times=9), RUN]) == [
        [True, False, True]
    ]


def test_a_batch_can_leave_items_unprocessed():
    def run(_):
        client = boto3.client("dynamodb")
        puts = [{"PutRequest": {"Item": {"id": {"S": name}}}} for name in "ab"]
        left = client.batch_write_item(RequestItems={"jobs": puts})["UnprocessedItems"]
        return left == {"jobs": puts[1:]}, client.scan(TableName="jobs")["Items"]

    assert results(with_aws(run), [fail("n1: BatchWriteItem *", "partial"), RUN]) == [(True, [KEY])]


def test_delays_visibility_and_long_polls_count_simulated_time():
    def run(_):
        work, began, seen = queue(), time.time(), []
        work.send_message(MessageBody="a", DelaySeconds=7)
        for _ in range(3):
            count = len(work.receive_messages(WaitTimeSeconds=20, VisibilityTimeout=30))
            seen.append((count, round(time.time() - began)))
        return seen

    assert results(with_aws(run), [RUN]) == [[(1, 7), (0, 27), (1, 37)]]


def test_one_service_reaches_another():
    def run(_):
        topic = boto3.resource("sns").create_topic(Name="news")
        topic.subscribe(Protocol="sqs", Endpoint=queue().attributes["QueueArn"])
        topic.publish(Message="hello")
        return "hello" in queue().receive_messages()[0].body

    assert results(with_aws(run), [fail("n1: Publish news", "500"), RUN, advance(30)]) == [True]


def drain(name, **options):
    def run(_):
        work, bodies = queue(name), ""
        for body in "abcd":
            work.send_message(MessageBody=body, **options)
        while messages := work.receive_messages():
            bodies += messages[0].body
            messages[0].delete()
        return bodies

    return run


def test_only_a_standard_queue_reorders_and_repeats():
    standard = with_aws(drain("work"))
    assert results(standard, [duplicate("n1: ReceiveMessage work"), RUN]) == ["aabcd"]
    assert len({results(standard, [reseed(n), RUN])[0] for n in range(4)}) > 1
    fifo = with_aws(
        drain("w.fifo", MessageGroupId="g"),
        "w.fifo",
        FifoQueue="true",
        ContentBasedDeduplication="true",
    )
    assert {results(fifo, [reseed(n), RUN])[0] for n in range(4)} == {"abcd"}


def worker(is_repaired):
    @settings(stateful_step_count=8)
    class Worker(Simulation):
        def __init__(self):
            super().__init__()
            self.bucket, self.table = self.world.bucket("receipts"), self.world.aws("dynamodb")
            self.table.create_table(**TABLE)
            self.url = self.world.aws("sqs").create_queue(QueueName="work")["QueueUrl"]
            self.node, self.sent = self.world.node("worker", self.boot), 0

        def boot(self, _):
            return [boto3.client(name) for name in ("sqs", "dynamodb", "s3")]

        def handle(self, clients):
            sqs, table, s3 = clients
            for message in sqs.receive_message(QueueUrl=self.url).get("Messages", ()):
                once = (
                    {"ConditionExpression": "attribute_not_exists(handled)"} if is_repaired else {}
                )
                with contextlib.suppress(table.exceptions.ConditionalCheckFailedException):
                    table.update_item(
                        TableName="jobs", Key={"id": {"S": message["Body"]}}, **once,
                        UpdateExpression="ADD handled :one",
                        ExpressionAttributeValues={":one": {"N": "1"}},
                    )  # fmt: skip
                s3.put_object(Bucket="receipts", Key=message["Body"])
                sqs.delete_message(QueueUrl=self.url, ReceiptHandle=message["ReceiptHandle"])

        @precondition(lambda self: self.sent < 2)
        @rule()
        def send(self):
            self.sent += 1
            self.world.aws("sqs").send_message(QueueUrl=self.url, MessageBody=f"job{self.sent}")

        @rule()
        def work(self):
            self.node.call(self.handle)

        @invariant()
        def each_is_handled_once(self):
            assert all(
                item["handled"]["N"] == "1" for item in self.table.scan(TableName="jobs")["Items"]
            )

    return Worker


@pytest.mark.long
def test_a_worker_handles_a_message_twice_and_its_repair_passes():
    assert search(worker(False), seed=0).failure.promise == "each_is_handled_once"
    assert search(worker(True), runs=30, seed=0).failure is None


def test_boto3_between_runs_is_left_alone():
    with mock_aws(), session(with_aws(id)):
        assert boto3.client("s3").list_buckets()["Buckets"] == []


def test_a_check_sees_each_write_and_the_passing_of_time():
    seen = []

    def run(_):
        queue().send_message(MessageBody="job", DelaySeconds=5)
        boto3.client("dynamodb").put_item(TableName="jobs", Item=KEY)

    class M(with_aws(run)):
        @invariant()
        def look(self):
            asked = {"QueueUrl": self.url, "AttributeNames": ["ApproximateNumberOfMessages"]}
            [visible] = self.world.aws("sqs").get_queue_attributes(**asked)["Attributes"].values()
            items = self.world.aws("dynamodb").scan(TableName="jobs")["Items"]
            seen.append((len(items), visible))
            items.clear()

    M.replay([RUN, advance(6)])
    assert list(dict.fromkeys(seen)) == [(0, "0"), (1, "0"), (1, "1")]
