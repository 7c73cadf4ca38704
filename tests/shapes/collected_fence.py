"""The collector deletes the object that fenced an old writer (slatedb/slatedb 352)."""

import json
import threading

import boto3
from botocore.exceptions import ClientError
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule

from holdback import Simulation


class Fenced(Exception):
    pass


class Writer:
    """Appends to wal/N. The manifest holds the epoch, and everything before ``start``."""

    def __init__(self, node):
        self.s3 = boto3.client("s3")
        self.lock = threading.Lock()
        self.epoch = self.next = None

    def get(self, key):
        try:
            reply = self.s3.get_object(Bucket="db", Key=key)
        except self.s3.exceptions.NoSuchKey:
            raise Fenced from None
        return json.load(reply["Body"]), reply["ETag"]

    def put(self, key, value, **condition):
        try:
            return self.s3.put_object(Bucket="db", Key=key, Body=json.dumps(value), **condition)
        except ClientError as error:
            raise Fenced from error

    def wal(self):
        listing = self.s3.list_objects_v2(Bucket="db", Prefix="wal/")
        return [int(item["Key"][4:]) for item in listing.get("Contents", ())]

    def take_over(self):
        with self.lock:
            self.next = None
            manifest, etag = self.get("manifest")
            self.epoch = manifest["epoch"] = manifest["epoch"] + 1
            etag = self.put("manifest", manifest, IfMatch=etag)["ETag"]
            fence = max([manifest["start"], *(n + 1 for n in self.wal())])
            self.put(f"wal/{fence:04}", [], IfNoneMatch="*")
            for number in range(manifest["start"], fence):
                manifest["values"] += self.get(f"wal/{number:04}")[0]
            self.put("manifest", manifest | {"start": fence + 1}, IfMatch=etag)
            self.next = fence + 1

    def append(self, value):
        with self.lock:
            number, self.next = self.next, None
            if number is None:
                raise Fenced
            self.put(f"wal/{number:04}", [value], IfNoneMatch="*")
            self.confirm()
            self.next = number + 1

    def confirm(self):
        pass

    def collect(self):
        start = self.get("manifest")[0]["start"]
        for number in self.wal():
            if number < start:
                self.s3.delete_object(Bucket="db", Key=f"wal/{number:04}")


class CarefulWriter(Writer):
    def confirm(self):
        if self.get("manifest")[0]["epoch"] != self.epoch:
            raise Fenced


nodes = st.integers(0, 1)


class Broken(Simulation):
    writer = Writer

    def __init__(self):
        super().__init__()
        self.bucket = self.world.bucket("db")
        empty = {"epoch": 0, "start": 0, "values": []}
        self.world.prepare(lambda: Writer(None).put("manifest", empty))
        self.nodes = [self.world.node(name, self.writer) for name in ("n1", "n2")]
        self.appends = []

    @rule(node=nodes)
    def take_over(self, node):
        self.nodes[node].call(lambda writer: writer.take_over(), raises=Fenced)

    @rule(node=nodes)
    def append(self, node):
        value = len(self.appends)
        self.appends.append(self.nodes[node].call(lambda w: w.append(value), raises=Fenced))

    @rule(node=nodes)
    def collect(self, node):
        self.nodes[node].call(lambda writer: writer.collect())

    @invariant()
    def acknowledged_values_can_be_read(self):
        manifest = json.loads(self.bucket.read("manifest"))
        live = [key for key in self.bucket.keys("wal/") if int(key[4:]) >= manifest["start"]]
        stored = manifest["values"] + [v for key in live for v in json.loads(self.bucket.read(key))]
        assert all(value in stored for value, call in enumerate(self.appends) if call.returned)


class Repaired(Broken):
    writer = CarefulWriter
