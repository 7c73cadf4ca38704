"""boto3 as programs use it."""

import io
import time

import boto3
import pytest
from boto3.s3.transfer import TransferConfig

from holdback import call, hold, release
from tests.helpers import get, machine, put, results, simulate

EARLY = boto3.client("s3", region_name="eu-west-1")
MEGABYTE = 1 << 20


@pytest.mark.parametrize(
    "client",
    [
        lambda: EARLY,
        lambda: boto3.Session(region_name="ap-south-1").client("s3"),
        lambda: boto3.resource("s3").meta.client,
        lambda: boto3.client("s3", endpoint_url="http://storage.invalid:9000/prefix"),
    ],
)
def test_every_client_reaches_the_one_simulated_store(client):
    def run(_):
        client().put_object(Bucket="test", Key="a b/é", Body=b"v", Tagging="k=v")
        return get("a b/é"), client().get_object(Bucket="test", Key="a b/é")["Body"].read()

    assert simulate(run) == (b"v", b"v")


def test_resources_paginators_and_streaming_bodies():
    def run(_):
        bucket = boto3.resource("s3").Bucket("test")
        for key in "abc":
            bucket.Object(key).put(Body=b"one\ntwo")
        pages = EARLY.get_paginator("list_objects_v2").paginate(Bucket="test", MaxKeys=2)
        sizes = [page["KeyCount"] for page in pages]
        lines = list(bucket.Object("a").get()["Body"].iter_lines())
        part = bucket.Object("a").get(Range="bytes=4-")["Body"].read()
        bucket.objects.filter(Prefix="a").delete()
        return sizes, lines, part, [each.key for each in bucket.objects.all()]

    assert simulate(run) == ([2, 1], [b"one", b"two"], b"two", ["b", "c"])


def test_a_waiter_waits_in_simulated_time():
    def wait(_):
        began = time.time()
        EARLY.get_waiter("object_exists").wait(Bucket="test", Key="k")
        return round(time.time() - began, 4)

    M = machine(wait=wait, write=lambda _: time.sleep(12) or (put("k") and None))
    assert results(M, [call("wait"), call("write")]) == [15, None]


def test_transfers_use_simulated_threads_whose_parts_can_be_held():
    content = bytes(range(256)) * (11 * MEGABYTE // 256)
    config = TransferConfig(multipart_threshold=MEGABYTE, multipart_chunksize=5 * MEGABYTE)

    def copy(node):
        (node.disk / "up").write_bytes(content)
        EARLY.upload_file(node.disk / "up", "test", "big", Config=config)
        EARLY.download_file("test", "big", node.disk / "down", Config=config)
        EARLY.download_fileobj("test", "big", stream := io.BytesIO())
        return (node.disk / "down").read_bytes() == stream.getvalue() == content

    M = machine(copy=copy, keys=lambda _: EARLY.list_objects_v2(Bucket="test")["KeyCount"])
    steps = [hold("n1: UploadPart big"), call("copy"), call("keys"), release("n1: UploadPart big")]
    assert results(M, steps) == [True, 0]
