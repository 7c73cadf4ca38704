"""cloudpathlib: reading an object that nobody changes gives its content."""

import boto3
from cloudpathlib import S3Client
from hypothesis.stateful import invariant, precondition, rule

from holdback import Simulation


class Readers(Simulation):
    faults = ("stall",)
    most_at_once = 2

    def __init__(self):
        super().__init__()
        self.world.bucket("data")
        self.world.prepare(lambda: boto3.client("s3").put_object(Bucket="data", Key="k", Body="v"))
        self.node = self.world.node("n1", lambda node: S3Client(local_cache_dir=node.disk))
        self.reads = []

    @precondition(lambda self: sum(not read.done for read in self.reads) < self.most_at_once)
    @rule()
    def read(self):
        self.reads.append(self.node.call(lambda s3: s3.CloudPath("s3://data/k").read_text()))

    @invariant()
    def reads_give_the_content(self):
        assert all(read.result == "v" for read in self.reads if read.returned)


class OneReader(Readers):
    most_at_once = 1
