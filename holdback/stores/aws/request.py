"""What the fast and the full path share: a request's name, its faults and its place in a trace."""

from typing import Any, TypeVar
from urllib.parse import unquote

from botocore.exceptions import ConnectionClosedError, EndpointConnectionError, ReadTimeoutError

from holdback.adapter import Regions, Request, regions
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
_CONDITIONAL_ERRORS = (*_ERRORS, "409")


def _copy_source(store: str, source: Any) -> Regions:
    if isinstance(source, dict):
        return (regions.key((store, source["Bucket"]), source["Key"]),)
    bucket, _, key = source.partition("?versionId=")[0].lstrip("/").partition("/")
    # botocore quotes it in place, so after the first attempt it is seen in that form.
    return tuple(regions.key((store, bucket), each) for each in {key: 0, unquote(key): 0})


class S3Request(Request[T]):
    store = "S3"
    errors: tuple[str, ...] = _ERRORS

    def __init__(self, state: Buckets, client: Any, operation: str, params: dict[str, Any]) -> None:
        self.state = state
        self.client = client
        self.operation = operation
        self.params = params
        self.bucket: str = params.get("Bucket", "")
        self.key: str = params.get("Key", "")
        # Whether the last attempt met a fault, which is then what the caller's error is.
        self.faulted = False
        verb = _VERBS.get(operation, operation)
        if verb == "LIST":
            target = params.get("Prefix") or "(all)"
        elif operation == "DeleteObjects":
            keys = [item["Key"] for item in params["Delete"]["Objects"]]
            target = ", ".join(keys[:3]) + f" and {len(keys) - 3} more" * (len(keys) > 3)
        else:
            target = self.key or self.bucket
        writes = not operation.startswith(("Get", "Head", "List"))
        Request.__init__(self, verb, None, writes, target.rstrip())
        if writes and ("IfMatch" in params or "IfNoneMatch" in params):
            self.set_conditional(True)
        self.timeout = client.meta.config.read_timeout or 3600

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
        self.errors = _CONDITIONAL_ERRORS if conditional and self.writes else _ERRORS

    def refuse(self, refusal: rules.Refusal) -> T:
        raise NotImplementedError

    def status(self, reply: T) -> int:
        raise NotImplementedError

    def describe(self, reply: T) -> str:
        return str(self.status(reply))

    def changed(self, reply: T) -> bool:
        return self.writes and self.status(reply) < 300

    def failure(self, error: str) -> T | Exception:
        self.faulted = True
        if error in rules.FAULTS:
            return self.refuse(rules.FAULTS[error])
        url = f"{botocore.endpoint_host(self.client)}/{self.bucket}/{self.key}"
        kinds = {"timeout": ReadTimeoutError, "refused": EndpointConnectionError}
        raised: Exception = kinds.get(error, ConnectionClosedError)(endpoint_url=url)
        return raised
