"""The fast path: plain puts, gets, heads, deletes and listings, straight from moto's backend.

It answers as the full path does, and a property-based test holds the two equal.
"""

import functools
import re
from datetime import UTC, datetime
from email.utils import format_datetime
from http import HTTPStatus
from typing import Any

from botocore.awsrequest import AWSResponse
from botocore.response import StreamingBody
from dateutil.tz import tzutc  # type: ignore[import-untyped, unused-ignore]

from holdback.adapter import Task, injected
from holdback.private import botocore, moto
from holdback.stores.aws import listing, rules
from holdback.stores.aws.full import REQUEST_ID, crc32
from holdback.stores.aws.request import Raw, S3Request
from holdback.stores.aws.store import Buckets

Parsed = dict[str, Any]

_OBJECT = {"Bucket": str, "Key": str, "IfMatch": str}
_READ = _OBJECT | {"IfNoneMatch": str}
_LIST = dict.fromkeys(("Bucket", "Prefix", "Delimiter", "StartAfter", "ContinuationToken"), str)
_PARAMETERS: dict[str, dict[str, Any]] = {
    "PutObject": _READ | {"Body": (bytes, str), "ContentType": str, "Metadata": dict},
    "GetObject": _READ,
    "HeadObject": _READ,
    "DeleteObject": _OBJECT,
    "ListObjectsV2": _LIST | {"MaxKeys": int},
}
_HEADER_TEXT = re.compile(r"[!-~]([ -~]*[!-~])?")
_HEADER_NAME = re.compile(r"[a-z0-9-]+")
_UTC = tzutc()


def serves(store: Buckets, operation: str, params: dict[str, Any]) -> bool:
    """Whether the call is plainly valid and plainly simple. botocore judges all the others."""
    allowed = _PARAMETERS.get(operation)
    if allowed is None:
        return False
    for name, value in params.items():
        if not isinstance(value, allowed.get(name, ())):
            return False
        if name in {"IfMatch", "IfNoneMatch", "ContentType"} and not _HEADER_TEXT.fullmatch(value):
            return False
    for name, value in params["Metadata"].items() if "Metadata" in params else ():
        plain = isinstance(name, str) and isinstance(value, str) and _HEADER_NAME.fullmatch(name)
        if not (plain and _HEADER_TEXT.fullmatch(value)):
            return False
    bucket = store.buckets.get(params.get("Bucket", ""))
    if bucket is None or not store.backend.is_plain(bucket):
        return False
    if operation == "ListObjectsV2":
        return type(size := params.get("MaxKeys", 1)) is int and size >= 0
    key = params.get("Key")
    return bool(key and key.isprintable()) and not store.has_unusual_objects


@functools.lru_cache(maxsize=256)
def _dates(modified: datetime) -> tuple[str, datetime]:
    whole = modified.replace(microsecond=0)
    return format_datetime(whole.replace(tzinfo=UTC), usegmt=True), whole.replace(tzinfo=_UTC)


def _metadata(status: int, headers: dict[str, str]) -> Parsed:
    return {"RequestId": REQUEST_ID, "HostId": "", "HTTPStatusCode": status, "HTTPHeaders": headers}


class FastRequest(S3Request[Parsed]):
    _is_broken = False

    def status(self, reply: Parsed) -> int:
        status: int = reply["ResponseMetadata"]["HTTPStatusCode"]
        return status

    def refuse(self, refusal: rules.Refusal) -> Parsed:
        status = refusal.status
        error = {"Code": refusal.code, "Message": refusal.message, **refusal.fields}
        if self.operation == "HeadObject":  # no body, so nothing but the status
            error = {"Code": str(status), "Message": HTTPStatus(status).phrase}
        return {"Error": error, "ResponseMetadata": _metadata(status, dict(refusal.headers))}

    def in_part(self) -> Parsed:
        self._is_broken = True
        try:
            return self.apply()
        finally:
            self._is_broken = False

    def apply(self) -> Parsed:
        params, operation = self.params, self.operation
        bucket = self.state.buckets.get(self.bucket)
        if bucket is None:
            return self.refuse(rules.no_such_bucket(self.bucket))
        if operation == "ListObjectsV2":
            return self._list(bucket)
        key = moto.lookup(bucket, self.key)
        match, none_match = params.get("IfMatch"), params.get("IfNoneMatch")
        refusal = rules.check_size(self.key, params.get("Metadata", {}))
        if self.writes:
            refusal = refusal or rules.check_write(self.key, key, match, none_match)
        elif refusal is None:
            refusal = (
                rules.check_read(key, match, none_match) if key else rules.no_such_key(self.key)
            )
        if refusal is not None:
            return self.refuse(refusal)
        if not self.writes:
            return self._read(key)
        reply = self._put(bucket) if operation == "PutObject" else self._delete(bucket, key)
        self.state.changed(self.bucket, self.key)
        return reply

    def _put(self, bucket: Any) -> Parsed:
        params = self.params
        body = params.get("Body", b"")
        content = body.encode() if isinstance(body, str) else body
        stored = {"content-type": params.get("ContentType", "binary/octet-stream")}
        for name, value in params.get("Metadata", {}).items():
            stored[f"x-amz-meta-{name}"] = value
        always = self.client.meta.config.request_checksum_calculation == "when_supported"
        checksum = crc32(content) if always else None
        now = self.state.now()
        key = self.state.backend.put(bucket, self.key, content, stored, checksum, now)
        etag = key.etag
        headers = {"etag": etag, "last-modified": _dates(now)[0]}
        reply = {"ResponseMetadata": _metadata(200, headers), "ETag": etag}
        if checksum:
            reply["ChecksumCRC32"] = headers["x-amz-checksum-crc32"] = checksum
        return reply

    def _delete(self, bucket: Any, key: Any) -> Parsed:
        if key is not None:
            bucket.keys.pop(self.key)
        return {"ResponseMetadata": _metadata(204, {})}

    def _read(self, key: Any) -> Parsed:
        modified_text, modified = _dates(key.last_modified)
        etag, stored = key.etag, key.metadata
        headers = {"etag": etag, "last-modified": modified_text, "content-length": str(key.size)}
        headers.update(stored.items())
        reply = {
            "ResponseMetadata": _metadata(200, headers),
            "AcceptRanges": "bytes",
            "LastModified": modified,
            "ContentLength": key.size,
            "ETag": etag,
            "ContentType": headers["content-type"],
            "Metadata": {n[11:]: v for n, v in stored.items() if n.startswith("x-amz-meta-")},
        }
        if self.operation == "GetObject":
            raw = Raw(key.value)
            raw.is_broken, reply["Body"] = self._is_broken, StreamingBody(raw, key.size)
            validates = self.client.meta.config.response_checksum_validation == "when_supported"
            if key.checksum_value and validates:
                reply["ChecksumCRC32"] = headers["x-amz-checksum-crc32"] = key.checksum_value
                reply["ResponseMetadata"]["ChecksumAlgorithm"] = "crc32"
        return reply

    def _list(self, bucket: Any) -> Parsed:
        params = self.params
        token = params.get("ContinuationToken")
        after = params.get("StartAfter", "") if token is None else listing.resume_after(token)
        if after is None:
            return self.refuse(rules.BAD_TOKEN)
        prefix, delimiter = params.get("Prefix", ""), params.get("Delimiter", "")
        size = params.get("MaxKeys", rules.MAX_PAGE)
        page = listing.page(self.state, self.bucket, prefix, delimiter, after, size)
        optional = {
            "Contents": [_listed(moto.lookup(bucket, name)) for name in page.keys],
            "Delimiter": delimiter,
            "CommonPrefixes": [{"Prefix": each} for each in page.prefixes],
            "ContinuationToken": token,
            "NextContinuationToken": page.next_token,
            "StartAfter": token is None and after,
        }
        return {
            "ResponseMetadata": _metadata(200, {}),
            "IsTruncated": page.next_token is not None,
            "Name": self.bucket,
            "Prefix": prefix,
            "MaxKeys": size,
            "EncodingType": "url",
            "KeyCount": len(page.keys) + len(page.prefixes),
            **{name: value for name, value in optional.items() if value},
        }

    def call(self, task: Task, budget_spent: bool) -> Parsed:
        """botocore's retry loop, with its own handlers deciding whether and when."""
        client, attempt = self.client, 0
        context: dict[str, Any] = {"client_config": client.meta.config, "s3_redirect": {}}
        while True:
            attempt += 1
            error: Exception | None = None
            self.faulted = False
            try:
                parsed = self.send(task)
                status = self.status(parsed)
            except Exception as raised:
                error, parsed, status = raised, {}, 0
            # No mode retries these, though the handler does mark a refusal on the last attempt.
            if (
                error is None
                and status < 500
                and (status < 300 or attempt < _most_attempts(client))
            ):
                break
            operation = client.meta.service_model.operation_model(self.operation)
            response = None if error else (_http(status), parsed)
            if not botocore.needs_retry(client, attempt, operation, context, response, error):
                break
        if error is not None:
            raise error
        parsed["ResponseMetadata"]["RetryAttempts"] = attempt - 1
        if status >= 300:
            refused = client.exceptions.from_code(parsed["Error"]["Code"])(parsed, self.operation)
            raise injected(refused) if self.faulted else refused
        if budget_spent or attempt > 1:
            operation = client.meta.service_model.operation_model(self.operation)
            botocore.after_call(client, operation, context, _http(status), parsed)
        return parsed


def _most_attempts(client: Any) -> int:
    return int((client.meta.config.retries or {}).get("total_max_attempts", 2))


def _http(status: int) -> AWSResponse:
    return AWSResponse("", status, {}, Raw())


def _listed(key: Any) -> Parsed:
    entry = {
        "Key": key.name,
        "LastModified": _dates(key.last_modified)[1],
        "ETag": key.etag,
        "Size": key.size,
        "StorageClass": key.storage_class,
    }
    if key.checksum_algorithm:
        entry["ChecksumAlgorithm"] = [key.checksum_algorithm]
    return entry
