"""A request to AWS, with its faults; and one to S3, as its fast and its full path share it."""

import io
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, TypeVar
from urllib.parse import unquote

from botocore.exceptions import ConnectionClosedError, EndpointConnectionError, ReadTimeoutError

from holdback.adapter import Regions, Request, injected, regions
from holdback.private import botocore
from holdback.stores.aws import rules
from holdback.stores.aws.store import Buckets

T = TypeVar("T")

_VERBS = {
    "PutObject": "PUT",
    "GetObject": "GET",
    "HeadObject": "HEAD",
    "DeleteObject": "DELETE",
    "DeleteObjects": "DELETE",
    "CopyObject": "COPY",
    "ListObjects": "LIST",
    "ListObjectsV2": "LIST",
}
_ERRORS = ("500", "503", "refused", "dropped")
_CONDITIONAL_ERRORS, _PARTIAL_ERRORS = (*_ERRORS, "409"), (*_ERRORS, "partial")
_BROKEN_CONNECTIONS = {
    "timeout": ReadTimeoutError,
    "refused": EndpointConnectionError,
    "dropped": ConnectionClosedError,
}


def _copy_source(store: str, source: Any) -> Regions:
    if isinstance(source, dict):
        return (regions.key((store, source["Bucket"]), source["Key"]),)
    bucket, _, key = source.partition("?versionId=")[0].lstrip("/").partition("/")
    # botocore quotes it in place, so after the first attempt it is seen in that form.
    return tuple(regions.key((store, bucket), each) for each in {key: 0, unquote(key): 0})


class Raw(io.BytesIO):
    """A reply's body. A broken one fails once half of it has been read."""

    is_broken = False
    # Where botocore looks for the socket, to set its timeout.
    _fp = SimpleNamespace(
        fp=SimpleNamespace(raw=SimpleNamespace(_sock=SimpleNamespace(settimeout=id)))
    )

    def read(self, size: int | None = -1) -> bytes:
        if self.is_broken and (
            size is None or not 0 <= size <= len(self.getvalue()) // 2 - self.tell()
        ):
            raise injected(botocore.BrokenStream("Connection broken: connection reset by peer"))
        return super().read(size)

    def stream(self, *_: Any, **__: Any) -> Iterator[bytes]:
        yield self.read()


def headers_of(prepared: Any) -> dict[str, str]:
    pairs = prepared.headers.items()
    return {k.lower(): v.decode() if isinstance(v, bytes) else v for k, v in pairs}


def body_of(prepared: Any) -> bytes:
    """It is read now, as its effect may come much later."""
    body = prepared.body or b""
    body = body.read() if hasattr(body, "read") else body
    return body.encode() if isinstance(body, str) else bytes(body)


class AwsRequest(Request[T]):
    errors: tuple[str, ...] = _ERRORS

    def __init__(self, client: Any, operation: str, writes: bool, subject: str) -> None:
        self.client, self.operation = client, operation
        # Whether the last attempt met a fault, which is then what the caller's error is.
        self.faulted = False
        Request.__init__(
            self,
            _VERBS.get(operation, operation) if self.store == "S3" else operation,
            None,
            writes,
            subject,
        )
        self.timeout = client.meta.config.read_timeout or 3600

    def error_reply(self, error: str) -> T:
        raise NotImplementedError

    def status(self, reply: T) -> int:
        raise NotImplementedError

    def describe(self, reply: T) -> str:
        return str(self.status(reply))

    def changed(self, reply: T) -> bool:
        return self.writes and self.status(reply) < 300

    def failure(self, error: str) -> T | Exception:
        self.faulted = True
        if error not in _BROKEN_CONNECTIONS:
            return self.error_reply(error)
        url = f"{botocore.endpoint_host(self.client)}/{self.subject}"
        raised: Exception = _BROKEN_CONNECTIONS[error](endpoint_url=url)
        return raised


class S3Request(AwsRequest[T]):
    store = "S3"

    def __init__(self, state: Buckets, client: Any, operation: str, params: dict[str, Any]) -> None:
        self.state = state
        self.params = params
        self.bucket: str = params.get("Bucket", "")
        self.key: str = params.get("Key", "")
        verb = _VERBS.get(operation, operation)
        if verb == "LIST":
            target = params.get("Prefix") or "(all)"
        elif operation == "DeleteObjects":
            keys = [item["Key"] for item in params["Delete"]["Objects"]]
            target = ", ".join(keys[:3]) + f" and {len(keys) - 3} more" * (len(keys) > 3)
        else:
            target = self.key or self.bucket
        writes = not operation.startswith(("Get", "Head", "List"))
        AwsRequest.__init__(self, client, operation, writes, target.rstrip())
        if operation in ("GetObject", "DeleteObjects"):
            self.errors = _PARTIAL_ERRORS
        if writes and ("IfMatch" in params or "IfNoneMatch" in params):
            self.set_conditional(True)

    def touches(self) -> tuple[Regions, Regions]:
        params, space = self.params, (self.store, self.bucket)
        if self.key and "CopySource" not in params:
            touched: Regions = (regions.key(space, self.key),)
            return ((), touched) if self.writes else (touched, ())
        if self.key:
            return _copy_source(self.store, params["CopySource"]), (regions.key(space, self.key),)
        if self.operation == "DeleteObjects":
            touched = tuple(regions.key(space, each["Key"]) for each in params["Delete"]["Objects"])
        elif self.bucket:
            touched = (regions.prefix(space, params.get("Prefix", "")),)
        else:
            touched = ()
        if not self.bucket or self.operation in ("CreateBucket", "DeleteBucket"):
            touched += (regions.whole(self.store),)  # the list of buckets
        return ((), touched) if self.writes else (touched, ())

    def set_conditional(self, conditional: bool) -> None:
        if conditional and self.writes:
            self.errors = _CONDITIONAL_ERRORS

    def refuse(self, refusal: rules.Refusal) -> T:
        raise NotImplementedError

    def in_part(self) -> T:
        """A body that breaks off, or a batch that fails for one key."""
        raise NotImplementedError

    def error_reply(self, error: str) -> T:
        if error == "partial":
            self.faulted = False
            with self.state.scheduler.as_server():
                return self.in_part()
        if error == "409" and (bucket := self.state.buckets.get(self.bucket)):
            # The upload must then begin again.
            if upload := bucket.multiparts.pop(self.params.get("UploadId"), None):
                upload.dispose()
        return self.refuse(rules.FAULTS[error])
