"""moto's S3 backend and HTTP handlers, kept apart from any ``mock_aws`` of the user's."""

import contextlib
import datetime
import hashlib
from collections.abc import Iterator
from typing import Any

from holdback.private.checks import checking, require, require_fields

with checking("moto"):
    from botocore.awsrequest import AWSRequest
    from moto.core.base_backend import AccountSpecificBackend
    from moto.core.model_instances import model_data
    from moto.core.request import Request
    from moto.moto_api._internal import mock_random
    from moto.s3.models import FakeBucket, FakeKey, S3Backend, s3_backends
    from moto.s3.responses import S3Response

_ACCOUNT = "000000004242"
_REGION = "us-east-1"


class _Buffer:
    def close(self) -> None:
        pass


class _Key(FakeKey):
    """A FakeKey without the temporary file and the lock, which are most of what one costs."""

    __module__ = FakeKey.__module__  # moto's metaclass reads the service's name from it
    _template: dict[str, Any] = {}
    content = b""

    @property
    def value(self) -> bytes:
        return self.content

    @value.setter
    def value(self, content: bytes) -> None:
        self.content, self.contentsize = content, len(content)

    def __del__(self) -> None:
        pass


def _untrack(model: Any) -> None:
    """moto lists every model that was ever made, which would keep each run's alive."""
    model.instances_tracked.remove(model)


def _key_template() -> dict[str, Any]:
    if not _Key._template:
        sample = FakeKey("", b"", _ACCOUNT, _REGION, version_id="null")
        sample.dispose()
        _untrack(sample)
        _Key._template = vars(sample) | {"_value_buffer": _Buffer(), "disposed": False}
    return _Key._template


class _Response(S3Response):
    served: S3Backend

    @property
    def backend(self) -> S3Backend:
        return self.served

    def get_current_account(self) -> str:
        return _ACCOUNT

    @staticmethod
    def subdomain_based_buckets(request: Any) -> bool:
        return False


def new_request(method: str, url: str, headers: dict[str, str], body: bytes) -> Any:
    if hasattr(Request, "from_primitives"):
        return Request.from_primitives(method, url, headers, body)
    request = AWSRequest(method, url, headers).prepare()  # what older releases take
    request.body, request.headers["Content-Length"] = body, str(len(body))
    return request


class Backend:
    def __init__(self) -> None:
        self._backend = S3Backend("aws", _ACCOUNT)
        self.buckets: dict[str, Any] = self._backend.buckets
        self._owners: dict[str, tuple[str, str]] = {}
        self._requests = 0

    def create_bucket(self, name: str) -> None:
        with self._unlisted():
            self.buckets[name] = FakeBucket(name, _ACCOUNT, _REGION)  # type: ignore[abstract]

    @contextlib.contextmanager
    def _unlisted(self) -> Iterator[None]:
        """Keeps what is made meanwhile out of moto's global lists of models and of owners."""
        tracked = [(cls.instances_tracked, len(cls.instances_tracked)) for cls in _models()]
        owners, s3_backends.bucket_accounts = s3_backends.bucket_accounts, self._owners
        try:
            yield
        finally:
            s3_backends.bucket_accounts = owners
            for instances, count in tracked:
                del instances[count:]

    @contextlib.contextmanager
    def _as_only_account(self) -> Iterator[None]:
        """moto finds buckets and random ids through globals; lend it ours."""
        account: Any = AccountSpecificBackend("s3", _ACCOUNT, S3Backend, False, ["aws"])
        account["aws"] = self._backend
        s3_backends[_ACCOUNT], random_state = account, mock_random.getstate()
        self._requests += 1
        mock_random.seed(self._requests)
        try:
            with self._unlisted():
                yield
        finally:
            del s3_backends[_ACCOUNT]
            mock_random.setstate(random_state)

    def serve(
        self, method: str, path: str, query: str, headers: dict[str, str], body: bytes
    ) -> tuple[int, dict[str, str], bytes]:
        """Answers a path-style request."""
        url = f"https://s3.amazonaws.com{path}{'?' * bool(query)}{query}"
        request = new_request(method, url, headers, body)
        response = _Response()
        response.served = self._backend
        bucket, _, key = path[1:].partition("/")
        with self._as_only_account():
            if not bucket:
                response.setup_class(request, url, request.headers)
                answer = response._send_response(response.all_buckets())
            else:
                handle = response.key_response if key else response.bucket_response
                answer = handle(request, url, request.headers)
        status, reply_headers, content = answer
        data = content.encode() if isinstance(content, str) else content
        return status, {name: str(value) for name, value in reply_headers.items()}, data

    def is_plain(self, bucket: Any) -> bool:
        """Whether the bucket has none of the features that change what a simple request does."""
        return not (
            bucket.versioning_status
            or bucket.encryption
            or bucket.policy
            or bucket.object_lock_enabled
            or bucket.notification_configuration
            or bucket.logging
        )

    def is_simple(self, key: Any) -> bool:
        """Whether the object is as a plain PUT leaves it."""
        return bool(
            key._storage_class == "STANDARD"
            and not (key.encryption or key.multipart or key.website_redirect_location)
            and key.checksum_algorithm in (None, "CRC32")
            and not self._backend.tagger.tags.get(key.arn)
            and "content-type" in key.metadata
            and all(name.startswith(("content-type", "x-amz-meta-")) for name in key.metadata)
        )

    def put(
        self,
        bucket: Any,
        name: str,
        content: bytes,
        metadata: dict[str, str],
        checksum: str | None,
        now: datetime.datetime,
    ) -> Any:
        key: Any = object.__new__(_Key)
        key.__dict__ = _key_template().copy()
        key.name, key.bucket_name, key.acl = name, bucket.name, bucket.acl
        key.content, key.contentsize, key.last_modified = content, len(content), now
        key._etag = hashlib.md5(content, usedforsecurity=False).hexdigest()
        key._metadata = metadata
        key.checksum_value, key.checksum_algorithm = checksum, checksum and "CRC32"
        if self._backend.tagger.tags:
            self._backend.tagger.delete_all_tags_for_resource(key.arn)
        bucket.keys.setlist(name, [key])
        return key

    def close(self) -> None:
        for bucket in self.buckets.values():
            for versions in dict.values(bucket.keys):
                for key in versions:
                    if isinstance(key, FakeKey):
                        key.dispose()
            for upload in bucket.multiparts.values():
                upload.dispose()


def _models() -> list[Any]:
    return list(model_data["s3"].values())


def lookup(bucket: Any, name: str, version: str | None = None) -> Any:
    """The object under that key; None if there is none, or a delete marker."""
    versions = dict.get(bucket.keys, name) or ()
    if version is not None:
        versions = [key for key in versions if key.version_id == version]
    return versions[-1] if versions and isinstance(versions[-1], FakeKey) else None


def names(bucket: Any) -> list[str]:
    return sorted(
        name for name, versions in dict.items(bucket.keys) if isinstance(versions[-1], FakeKey)
    )


def has_versions(bucket: Any, name: str) -> bool:
    return bucket is not None and bool(dict.get(bucket.keys, name))


def backdate(bucket: Any, name: str, began: datetime.datetime) -> None:
    """The newest version takes its place among the others as of that time."""
    versions = dict.__getitem__(bucket.keys, name)
    versions[-1].last_modified = began
    versions.sort(key=lambda each: each.last_modified)


def date_after_earlier_versions(bucket: Any, key: Any) -> None:
    """moto lists versions by their times, as floats that cannot tell microseconds apart."""
    for earlier in dict.__getitem__(bucket.keys, key.name)[-2:-1]:
        least = earlier.last_modified + datetime.timedelta(microseconds=2)
        key.last_modified = max(key.last_modified, least)


def set_etag(key: Any, etag: str) -> None:
    key._etag = etag


with checking("moto"):
    require(FakeKey, "instances_tracked", "dispose")
    require_fields(FakeKey, "_value_buffer", "_etag", "_metadata")
    require_fields(FakeKey, "_storage_class", "checksum_value")
    require(S3Response, "setup_class", "_send_response", "key_response", "bucket_response")
    require(S3Response, "all_buckets", "backend", "get_current_account", "subdomain_based_buckets")
    require(s3_backends, "bucket_accounts")
    require(mock_random, "getstate", "setstate", "seed")
