"""The full path: botocore's own HTTP request, answered by moto where moto agrees with AWS."""

import base64
import hashlib
import io
import re
import zlib
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.sax.saxutils import escape

from botocore.awsrequest import AWSResponse

from holdback.private import moto
from holdback.stores.aws import listing, rules
from holdback.stores.aws.request import Raw, S3Request, body_of, headers_of
from holdback.stores.aws.rules import Refusal

_CONDITIONS = ("if-match", "if-none-match", "if-modified-since", "if-unmodified-since")
REQUEST_ID = "HOLDBACK"
_VARYING = ("date", "server", "x-amzn-requestid", "x-amz-request-id", "x-amz-id-2")
_WRITES = ("PutObject", "CopyObject", "CompleteMultipartUpload", "DeleteObject")
_READS = ("GetObject", "HeadObject")
# Each with its width in bytes, and its reflected polynomial.
_OTHER_CRCS = {"crc32c": (4, 0x82F63B78), "crc64nvme": (8, 0x9A6C9329AC4BC9B5)}
_NO_UPLOAD = Refusal(404, "NoSuchUpload", "The specified upload does not exist.")
_BAD_DIGEST = Refusal(400, "BadDigest", "The checksum you specified did not match the content.")
_MALFORMED = Refusal(400, "MalformedXML", "The XML you provided did not validate.")
_PART_ORDER = Refusal(400, "InvalidPartOrder", "The list of parts was not in ascending order.")
_PART_NUMBER = Refusal(400, "InvalidArgument", "Part number must be between 1 and 10000.")


def crc32(content: bytes) -> str:
    return base64.b64encode(zlib.crc32(content).to_bytes(4)).decode()


def _crc(content: bytes, width: int, polynomial: int) -> str:
    """Slow, but boto3 makes these itself only with a native library that few have."""
    table = list(range(256))
    for _ in range(8):
        table = [each >> 1 ^ polynomial * (each & 1) for each in table]
    value = ones = (1 << 8 * width) - 1
    for byte in content:
        value = table[(value ^ byte) & 255] ^ value >> 8
    return base64.b64encode((value ^ ones).to_bytes(width)).decode()


def _xml(tag: str, content: Any) -> str:
    if isinstance(content, list):
        return "".join(_xml(tag, item) for item in content)
    if isinstance(content, dict):
        inner = "".join(_xml(name, value) for name, value in content.items() if value is not None)
    else:
        inner = str(content).lower() if isinstance(content, bool) else escape(str(content))
    return f"<{tag}>{inner}</{tag}>"


def _unchunk(body: bytes, headers: dict[str, str]) -> bytes:
    """Undoes aws-chunked encoding, and moves its trailer to the headers."""
    stream, chunks = io.BytesIO(body), []
    while size := int(stream.readline().split(b";")[0], 16):
        chunks.append(stream.read(size))
        stream.readline()
    for line in stream.read().decode().split():
        name, _, value = line.partition(":")
        headers[name] = value
    encodings = [e for e in headers.pop("content-encoding", "").split(",") if e != "aws-chunked"]
    if encodings:
        headers["content-encoding"] = ",".join(encodings)
    return b"".join(chunks)


class FullRequest(S3Request[AWSResponse]):
    def load(self, prepared: Any) -> None:
        """Takes in one attempt."""
        self._method, self._url = prepared.method, prepared.url
        self._headers, self._body = headers_of(prepared), body_of(prepared)
        self._headers.pop("x-amz-content-sha256", None)
        if "aws-chunked" in self._headers.get("content-encoding", ""):
            self._body = _unchunk(self._body, self._headers)
        self._headers |= {"content-length": str(len(self._body)), "host": "s3.amazonaws.com"}
        self._headers.setdefault("authorization", "unsigned")
        self.set_conditional("if-match" in self._headers or "if-none-match" in self._headers)

    def status(self, reply: AWSResponse) -> int:
        return int(reply.status_code)

    def _reply(self, status: int, headers: dict[str, str], body: bytes) -> AWSResponse:
        # As on the fast path, so that a program which looks at them sees the same on both.
        headers = {name: value for name, value in headers.items() if name.lower() not in _VARYING}
        headers["x-amz-request-id"] = REQUEST_ID
        return AWSResponse(self._url, status, headers, Raw(b"" if self._method == "HEAD" else body))

    def refuse(self, refusal: Refusal) -> AWSResponse:
        fields = {"Code": refusal.code, "Message": refusal.message, **refusal.fields}
        body = "" if refusal.status == 304 else _xml("Error", fields)
        return self._reply(refusal.status, dict(refusal.headers), body.encode())

    def in_part(self) -> AWSResponse:
        if self.operation == "GetObject":
            reply = self.apply()
            reply.raw.is_broken = reply.status_code < 300
            return reply
        *entries, last = re.findall(rb"<Object>(.*?)</Object>", self._body, re.DOTALL) or [b""]
        failed = b"<Error>%b<Code>InternalError</Code><Message>Try again.</Message></Error>" % last
        self._body = b"".join(self._body.rsplit(b"<Object>%b</Object>" % last, 1))
        self._headers["content-length"] = str(len(self._body))
        reply = self.apply() if entries else self._reply(200, {}, b"<DeleteResult></DeleteResult>")
        content = re.sub(rb"(<DeleteResult[^>]*?)\s*/>", rb"\1></DeleteResult>", reply.content)
        return self._reply(
            reply.status_code, {}, content.replace(b"</DeleteResult>", failed + b"</DeleteResult>")
        )

    def apply(self) -> AWSResponse:
        query = urlsplit(self._url).query
        if self.operation in (*_WRITES, *_READS, "ListObjectsV2") and (
            self.bucket not in self.state.buckets
        ):
            return self.refuse(rules.no_such_bucket(self.bucket))
        if self.operation == "ListObjectsV2":
            return self._list(dict(parse_qsl(query, keep_blank_values=True)))
        headers, upload_id = dict(self._headers), self.params.get("UploadId", "")
        is_completion = self.operation == "CompleteMultipartUpload"
        if is_completion and (earlier := self.state.completions.get((upload_id, self._body))):
            return self._reply(*earlier)
        before = self.state.lookup(self.bucket, self.key)
        refusal = self._check_limits() or self._check_conditions(headers)
        if refusal is not None:
            return self.refuse(refusal)
        path = f"/{self.bucket}" + f"/{quote(self.key, safe='/~')}" * bool(self.key)
        status, reply_headers, body = self.state.backend.serve(
            self._method, path, query, headers, self._body
        )
        if self.operation == "CreateMultipartUpload" and (
            found := re.search(rb"<UploadId>(.*?)<", body)
        ):
            self.state.uploads_begun[found[1].decode()] = self.state.now()
        elif is_completion and status == 200:
            self.state.completions[upload_id, self._body] = (status, reply_headers, body)
            moto.backdate(
                self.state.buckets[self.bucket], self.key, self.state.uploads_begun[upload_id]
            )
        elif self.writes and (now := self.state.lookup(self.bucket, self.key)) not in (
            None,
            before,
        ):
            moto.date_after_earlier_versions(self.state.buckets[self.bucket], now)
        if self.writes:
            self.state.changed(self.bucket, self.key or None)
            written = self.state.lookup(self.bucket, self.key)
            self.state.has_unusual_objects |= bool(
                written and not self.state.backend.is_simple(written)
            )
        if self.operation == "DeleteObjects" and self.params["Delete"].get("Quiet"):
            body = _without_deleted(body)
        elif self.operation == "PutObject" and status == 200:
            self._hide_md5_under_kms(reply_headers)
        return self._reply(status, reply_headers, body)

    def _hide_md5_under_kms(self, headers: dict[str, str]) -> None:
        key = self.state.lookup(self.bucket, self.key)
        if key.encryption == "aws:kms":
            self.state.encrypted_objects += 1
            salt = str(self.state.encrypted_objects).encode()
            moto.set_etag(key, hashlib.sha256(salt + self._body).hexdigest()[:32])
            headers["ETag"] = key.etag

    def _check_limits(self) -> Refusal | None:
        headers, params = self._headers, self.params
        md5 = base64.b64encode(hashlib.md5(self._body, usedforsecurity=False).digest()).decode()
        if self.operation in ("PutObject", "UploadPart"):
            expected = {"content-md5": md5, "x-amz-checksum-crc32": crc32(self._body)}
            for name in ("sha1", "sha256", "sha512"):
                if f"x-amz-checksum-{name}" in headers:
                    digest = hashlib.new(name, self._body, usedforsecurity=False).digest()
                    expected[f"x-amz-checksum-{name}"] = base64.b64encode(digest).decode()
            for name, (width, polynomial) in _OTHER_CRCS.items():
                if f"x-amz-checksum-{name}" in headers:
                    expected[f"x-amz-checksum-{name}"] = _crc(self._body, width, polynomial)
            if any(headers.get(name, value) != value for name, value in expected.items()):
                return _BAD_DIGEST
        if self.operation == "DeleteObjects" and len(params["Delete"]["Objects"]) > rules.MAX_PAGE:
            return _MALFORMED
        bucket = self.state.buckets.get(self.bucket)
        if "UploadId" in params and bucket and params["UploadId"] not in bucket.multiparts:
            return _NO_UPLOAD
        if "UploadId" in params and not 1 <= params.get("PartNumber", 1) <= 10_000:
            return _PART_NUMBER
        numbers = [
            p.get("PartNumber", 0) for p in params.get("MultipartUpload", {}).get("Parts", [])
        ]
        if numbers != sorted(set(numbers)):
            return _PART_ORDER
        return rules.check_size(self.key, params.get("Metadata", {}))

    def _check_conditions(self, headers: dict[str, str]) -> Refusal | None:
        """Decides the conditions, and takes them out of what moto will see."""
        if self.operation not in (*_WRITES, *_READS, "UploadPartCopy"):
            return None
        key = self.state.lookup(self.bucket, self.key, self.params.get("VersionId"))
        conditions = _take_conditions(headers, "")
        if self.operation in _READS:
            return key and rules.check_read(key, *conditions)
        if "x-amz-copy-source" in headers:
            source, _, version = headers["x-amz-copy-source"].partition("?versionId=")
            bucket, _, name = unquote(source).lstrip("/").partition("/")
            source_conditions = _take_conditions(headers, "x-amz-copy-source-")
            original = self.state.lookup(bucket, name, version or None)
            if original and (refusal := rules.check_copy_source(original, *source_conditions)):
                return refusal
        has_marker = key is None and moto.has_versions(
            self.state.buckets.get(self.bucket), self.key
        )
        if self.operation == "DeleteObject" and conditions[0] and has_marker:
            return rules.failed("If-Match")
        return rules.check_write(self.key, key, *conditions[:2])

    def _list(self, query: dict[str, str]) -> AWSResponse:
        token = query.get("continuation-token")
        after = query.get("start-after", "") if token is None else listing.resume_after(token)
        if after is None:
            return self.refuse(rules.BAD_TOKEN)
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "")
        size = int(query.get("max-keys", rules.MAX_PAGE))
        page = listing.page(self.state, self.bucket, prefix, delimiter, after, size)

        def encoded(text: str) -> str:
            return quote(text) if query.get("encoding-type") == "url" else text

        keys = [self.state.lookup(self.bucket, name) for name in page.keys]
        owner = {"ID": "holdback"} if query.get("fetch-owner") == "true" else None
        result = {
            "IsTruncated": page.next_token is not None,
            "Contents": [
                {
                    "Key": encoded(key.name),
                    "LastModified": key.last_modified_ISO8601,
                    "ETag": key.etag,
                    "ChecksumAlgorithm": key.checksum_algorithm,
                    "Size": key.size,
                    "StorageClass": key.storage_class,
                    "Owner": owner,
                }
                for key in keys
            ],
            "Name": self.bucket,
            "Prefix": encoded(prefix),
            "Delimiter": encoded(delimiter) or None,
            "MaxKeys": size,
            "CommonPrefixes": [{"Prefix": encoded(each)} for each in page.prefixes],
            "EncodingType": query.get("encoding-type"),
            "KeyCount": len(keys) + len(page.prefixes),
            "ContinuationToken": token,
            "NextContinuationToken": page.next_token,
            "StartAfter": encoded(after) if after and token is None else None,
        }
        return self._reply(200, {}, _xml("ListBucketResult", result).encode())


def _take_conditions(
    headers: dict[str, str], prefix: str
) -> tuple[str | None, str | None, datetime | None, datetime | None]:
    match, none_match, *dates = (headers.pop(prefix + name, None) for name in _CONDITIONS)
    since = [parsedate_to_datetime(d).replace(tzinfo=None) if d else None for d in dates]
    return match, none_match, since[0], since[1]


def _without_deleted(body: bytes) -> bytes:
    head, *entries = body.split(b"<Deleted>")
    return head + b"".join(entry.partition(b"</Deleted>")[2] for entry in entries)
