"""What AWS documents about conditions and limits. Both paths ask here, and moto is not asked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

MAX_KEY_BYTES = 1024
MAX_METADATA_BYTES = 2048
MAX_PAGE = 1000


@dataclass(frozen=True)
class Refusal:
    status: int
    code: str
    message: str
    fields: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)


FAULTS = {
    "500": Refusal(500, "InternalError", "We encountered an internal error. Please try again."),
    "503": Refusal(503, "SlowDown", "Please reduce your request rate."),
    "409": Refusal(
        409,
        "ConditionalRequestConflict",
        "The conditional request cannot succeed due to a conflicting operation against this "
        "resource.",
    ),
}
BAD_TOKEN = Refusal(400, "InvalidArgument", "The continuation token provided is incorrect")


def no_such_key(name: str) -> Refusal:
    return Refusal(404, "NoSuchKey", "The specified key does not exist.", {"Key": name})


def no_such_bucket(name: str) -> Refusal:
    return Refusal(404, "NoSuchBucket", "The specified bucket does not exist", {"BucketName": name})


def _not_modified(key: Any) -> Refusal:
    return Refusal(304, "304", "Not Modified", headers={"etag": key.etag})


def failed(condition: str) -> Refusal:
    message = "At least one of the pre-conditions you specified did not hold"
    return Refusal(412, "PreconditionFailed", message, {"Condition": condition})


def _matches(condition: str, key: Any) -> bool:
    etag = key.etag.strip('"')
    return any(tag.strip().strip('"') in ("*", etag) for tag in condition.split(","))


def check_write(name: str, key: Any, match: str | None, none_match: str | None) -> Refusal | None:
    """For a put, a copy's destination, completing an upload, and a delete."""
    if none_match and none_match != "*":
        message = "A header you provided implies functionality that is not implemented"
        return Refusal(501, "NotImplemented", message, {"Header": "If-None-Match"})
    if match and key is None:
        return no_such_key(name)
    if match and not _matches(match, key):
        return failed("If-Match")
    if none_match and key is not None:
        return failed("If-None-Match")
    return None


def check_read(
    key: Any,
    match: str | None,
    none_match: str | None,
    modified_since: datetime | None = None,
    unmodified_since: datetime | None = None,
) -> Refusal | None:
    """An ETag condition, where there is one, overrides the date beside it."""
    if match:
        if not _matches(match, key):
            return failed("If-Match")
    elif unmodified_since and key.last_modified.replace(microsecond=0) > unmodified_since:
        return failed("If-Unmodified-Since")
    if none_match:
        return _not_modified(key) if _matches(none_match, key) else None
    if modified_since and key.last_modified.replace(microsecond=0) <= modified_since:
        return _not_modified(key)
    return None


def check_copy_source(key: Any, *conditions: Any) -> Refusal | None:
    return check_read(key, *conditions) and failed("x-amz-copy-source-If-Match")


def check_size(name: str, metadata: Mapping[str, str]) -> Refusal | None:
    if len(name.encode()) > MAX_KEY_BYTES:
        return Refusal(400, "KeyTooLongError", "Your key is too long")
    if metadata and sum(len(k) + len(v) for k, v in metadata.items()) > MAX_METADATA_BYTES:
        message = "Your metadata headers exceed the maximum allowed metadata size."
        return Refusal(400, "MetadataTooLarge", message)
    return None
