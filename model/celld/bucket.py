"""The bucket, which is a fleet's only outside service."""

from collections.abc import Iterator
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

STORAGE_ERRORS: tuple[type[Exception], ...] = (BotoCoreError, ClientError)


class Refused(Exception):
    """The node cannot serve this request. It may or may not have taken effect."""


class Bucket:
    def __init__(self, s3: Any, name: str) -> None:
        self._s3 = s3
        self._name = name

    def get(self, key: str) -> tuple[bytes, str] | None:
        """The content and its ETag."""
        try:
            reply = self._s3.get_object(Bucket=self._name, Key=key)
        except self._s3.exceptions.NoSuchKey:
            return None
        return reply["Body"].read(), reply["ETag"]

    def put(self, key: str, content: bytes) -> None:
        self._s3.put_object(Bucket=self._name, Key=key, Body=content)

    def swap(self, key: str, content: bytes, etag: str | None) -> str:
        """Replaces that version, or creates the key. A refusal may follow a retried success."""
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        try:
            reply = self._s3.put_object(Bucket=self._name, Key=key, Body=content, **condition)
        except ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] in (409, 412):
                raise Refused(f"{key} has changed") from None
            raise
        return str(reply["ETag"])

    def delete(self, key: str) -> None:
        self._s3.delete_object(Bucket=self._name, Key=key)

    def pages(self, prefix: str, size: int = 1000) -> Iterator[list[str]]:
        request = {"Bucket": self._name, "Prefix": prefix, "MaxKeys": size}
        while True:
            page = self._s3.list_objects_v2(**request)
            yield [item["Key"] for item in page.get("Contents", ())]
            if not page["IsTruncated"]:
                return
            request["ContinuationToken"] = page["NextContinuationToken"]
