"""S3 as AWS documents it, where moto alone would let a faulty program pass."""

import time
from datetime import UTC, datetime, timedelta

import boto3
import pytest
from botocore.exceptions import ClientError, ParamValidationError
from hypothesis import example, given, settings
from hypothesis import strategies as st

from holdback import call, fail, hold, land_late, lose_reply, release
from holdback.engine.machine import Definition
from holdback.engine.playback import play
from holdback.engine.session import session
from tests.helpers import machine, put, results, simulate

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
SOURCE = {"CopySource": {"Bucket": "test", "Key": "k"}}
ETAG = '"9dd4e461268c8034f5c8564e155c67a6"'  # of b"x"


def outcome(operation, **params):
    try:
        reply = getattr(boto3.client("s3"), operation)(Bucket="test", **params)
    except ClientError as error:
        return error.response["Error"]["Code"]
    return reply["ResponseMetadata"]["HTTPStatusCode"]


@pytest.mark.parametrize(
    ("operation", "params", "expected"),
    [
        ("put_object", {"Key": "k", "IfNoneMatch": "*"}, "PreconditionFailed"),
        ("put_object", {"Key": "k", "IfNoneMatch": ETAG}, "NotImplemented"),
        ("put_object", {"Key": "k", "IfMatch": "*"}, 200),
        ("put_object", {"Key": "absent", "IfMatch": ETAG}, "NoSuchKey"),
        ("put_object", {"Key": "k" * 1025}, "KeyTooLongError"),
        ("put_object", {"Key": "k", "Metadata": {"m": "x" * 3000}}, "MetadataTooLarge"),
        ("put_object", {"Key": "k", "Body": b"y", "ContentMD5": "A" * 22 + "=="}, "BadDigest"),
        ("put_object", {"Key": "k", "Body": b"y", "ChecksumCRC32": "AAAAAA=="}, "BadDigest"),
        ("copy_object", {"Key": "other", "IfNoneMatch": "*", **SOURCE}, "PreconditionFailed"),
        ("copy_object", {"Key": "other", "IfMatch": ETAG, **SOURCE}, "PreconditionFailed"),
        ("copy_object", {"Key": "new", "IfNoneMatch": "*", **SOURCE}, 200),
        ("copy_object", {"Key": "new", "CopySourceIfMatch": '"0"', **SOURCE}, "PreconditionFailed"),
        ("copy_object", {"Key": "new", "CopySourceIfMatch": ETAG, **SOURCE}, 200),
        (
            "copy_object",
            {"Key": "new", "CopySourceIfUnmodifiedSince": LONG_AGO, **SOURCE},
            "PreconditionFailed",
        ),
        ("delete_object", {"Key": "absent", "IfMatch": "*"}, "NoSuchKey"),
        ("delete_object", {"Key": "absent"}, 204),
        ("delete_object", {"Key": "k", "IfMatch": '"0"'}, "PreconditionFailed"),
        ("get_object", {"Key": "k", "IfMatch": "*"}, 200),
        ("get_object", {"Key": "k", "IfNoneMatch": "*"}, "304"),
        ("get_object", {"Key": "k", "IfMatch": ETAG, "IfUnmodifiedSince": LONG_AGO}, 200),
        ("get_object", {"Key": "k", "IfNoneMatch": ETAG, "IfModifiedSince": LONG_AGO}, "304"),
        ("get_object", {"Key": "k", "Range": "bytes=0-0"}, 206),
        ("head_object", {"Key": "k", "IfMatch": ETAG.strip('"')}, 200),
        ("head_object", {"Key": "absent"}, "404"),
        ("list_objects_v2", {"ContinuationToken": "made up"}, "InvalidArgument"),
        ("delete_objects", {"Delete": {"Objects": [{"Key": "k"}] * 1001}}, "MalformedXML"),
        ("abort_multipart_upload", {"Key": "k", "UploadId": "unknown"}, "NoSuchUpload"),
    ],
)
def test_conditions_and_limits(operation, params, expected):
    def run(node):
        put("k", b"x")
        put("other", b"y")
        return outcome(operation, **params)

    assert simulate(run) == expected


def test_completing_an_upload_honours_its_conditions_and_the_order_of_parts():
    def run(node):
        s3 = boto3.client("s3")
        put("k", b"x")
        upload = {
            "Key": "k",
            "UploadId": s3.create_multipart_upload(Bucket="test", Key="k")["UploadId"],
        }
        parts = [
            {"PartNumber": n, "ETag": s3.upload_part(Bucket="test", PartNumber=n, **upload)["ETag"]}
            for n in (1, 2)
        ]
        tries = [(parts[::-1], ETAG), (parts[:1], '"0"'), (parts[:1], ETAG), (parts, "*")]
        return [
            outcome("complete_multipart_upload", MultipartUpload={"Parts": p}, IfMatch=m, **upload)
            for p, m in tries
        ]

    assert simulate(run) == ["InvalidPartOrder", "PreconditionFailed", 200, "NoSuchUpload"]


def test_quiet_deletes_kms_etags_and_the_page_limit():
    def run(node):
        s3 = boto3.client("s3")
        for number in range(1001):
            put(f"k{number}")
        page = s3.list_objects_v2(Bucket="test", MaxKeys=2000)
        quiet = s3.delete_objects(Bucket="test", Delete={"Objects": [{"Key": "k0"}], "Quiet": True})
        encrypted = put("secret", b"x", ServerSideEncryption="aws:kms")
        gone = outcome("head_object", Key="k0")
        return page["KeyCount"], "Deleted" in quiet, gone, encrypted["ETag"] == ETAG

    assert simulate(run) == (1000, False, "404", False)


def test_a_listing_can_change_between_pages():
    def scan(node):
        pages = (
            boto3.client("s3").get_paginator("list_objects_v2").paginate(Bucket="test", MaxKeys=1)
        )
        return [item["Key"] for page in pages for item in page["Contents"]]

    M = machine(
        fill=lambda _: [put(k) for k in "bd"], more=lambda _: [put(k) for k in "ac"], scan=scan
    )
    second_page = hold("n1: LIST *", nth=2)
    steps = [call("fill"), second_page, call("scan"), call("more"), release("n1: LIST *")]
    assert results(M, steps)[1] == ["b", "c", "d"]


@pytest.mark.parametrize("options", [{}, {"CacheControl": "takes the full path"}])
def test_last_modified_is_simulated_time(options):
    def run(node):
        time.sleep(500)
        put("k", **options)
        time.sleep(30)
        return (
            datetime.now(UTC)
            - boto3.client("s3").head_object(Bucket="test", Key="k")["LastModified"]
        )

    assert simulate(run) == timedelta(seconds=30, microseconds=1)  # the PUT took that


def test_a_clients_own_handlers_run_and_do_not_reach_the_next_run():
    def run(node):
        def create_only(request, **_):
            request.headers["If-None-Match"] = "*"

        s3 = boto3.client("s3")
        s3.put_object(Bucket="test", Key="k")
        s3.put_object(Bucket="test", Key="k")
        s3.meta.events.register("before-sign.s3.PutObject", create_only)
        with pytest.raises(ClientError, match="PreconditionFailed"):
            s3.put_object(Bucket="test", Key="k")
        return True

    assert simulate(run)
    assert simulate(run)


def test_botocore_still_validates():
    with pytest.raises(ParamValidationError):
        simulate(lambda node: put("k", 7))


keys = st.sampled_from(["a", "a/b", "a/c d", "é/+%2F?#", "/lead", "a//b/", "b/../c", "<&>"])
etags = st.sampled_from(["*", ETAG, ETAG.strip('"'), '"0"'])


def operation(name, required=None, **optional):
    return st.tuples(st.just(name), st.fixed_dictionaries(required or {}, optional=optional))


on_key = {"Key": keys}
operations = st.one_of(
    operation("put_object", on_key | {"Body": st.sampled_from([b"x", "é", b""])}),
    operation(
        "put_object",
        on_key,
        IfMatch=etags,
        IfNoneMatch=etags,
        ContentType=st.just("text/plain"),
        Metadata=st.sampled_from([{}, {"a": "b c"}, {"Upper": "x"}]),
        CacheControl=st.just("no-cache"),
    ),
    operation("get_object", on_key, IfMatch=etags, IfNoneMatch=etags),
    operation("head_object", on_key, IfMatch=etags, IfNoneMatch=etags),
    operation("delete_object", on_key, IfMatch=etags),
    operation(
        "list_objects_v2",
        Prefix=st.sampled_from(["", "a", "a/", "é"]),
        Delimiter=st.just("/"),
        StartAfter=keys,
        MaxKeys=st.integers(0, 2),
    ),
)
targets, nth, times = st.just("n1: *"), st.integers(1, 4), st.integers(1, 3)
faults = st.one_of(
    st.builds(
        fail,
        targets,
        st.sampled_from(["500", "503", "409", "refused", "dropped"]),
        nth=nth,
        times=times,
    ),
    st.builds(lose_reply, targets, nth=nth, times=times),
    st.builds(land_late, targets, nth=nth),
)


def observed(s3, name, params):
    try:
        reply = getattr(s3, name)(Bucket="test", **params)
    except ClientError as error:
        reply = error.response | {"raised": type(error).__name__, "text": str(error)}
    except Exception as error:
        return type(error), time.time()
    metadata = reply.pop("ResponseMetadata")
    body = reply.pop("Body").read() if "Body" in reply else None
    etag = metadata["HTTPHeaders"].get("etag")
    return reply, body, metadata["HTTPStatusCode"], metadata["RetryAttempts"], etag, time.time()


Scripted = machine(run=lambda node: Scripted.script(node))


@settings(max_examples=150, derandomize=True, deadline=None)
@example([("put_object", {"Key": "a"}), ("get_object", {"Key": "a"})], [])
@given(st.lists(operations, min_size=3, max_size=10), st.lists(faults, max_size=2))
def test_the_fast_path_and_the_full_path_agree(script, traps):
    def run(node):
        s3, seen = boto3.client("s3"), []
        for name, params in script:
            seen.append(observed(s3, name, params))
            if token := isinstance(seen[-1][0], dict) and seen[-1][0].get("NextContinuationToken"):
                seen.append(observed(s3, name, params | {"ContinuationToken": token}))
        return seen

    M = Scripted
    M.script = staticmethod(run)
    sides = []
    with session(M):
        for detailed in (False, True):
            done = play(Definition(M), [*traps, call("run")], detailed=detailed)
            assert done.error is None
            sides.append((M.calls[0].result, [event.key() for event in done.trace]))
    assert sides[0] == sides[1]


@pytest.mark.parametrize(
    "part", [lambda r: r, lambda r: r["Body"], lambda r: r["ResponseMetadata"]]
)
def test_a_call_may_return_a_response_as_it_is(part):
    def read(_):
        return put("k"), part(boto3.client("s3").get_object(Bucket="test", Key="k"))

    with pytest.raises(ZeroDivisionError):
        machine(read=read, divide=lambda _: 1 / 0).replay([call("read"), call("divide")])
