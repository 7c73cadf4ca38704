"""A commit lands, looks like a lost race, and loses its files (ClickHouse/ClickHouse 112081)."""

import uuid

import boto3
from botocore.exceptions import ClientError
from hypothesis.stateful import invariant, rule

from holdback import Simulation


class Table:
    def __init__(self, node):
        self.s3 = boto3.client("s3")

    def surely_lost(self, error):
        return True

    def insert(self):
        data = f"data/{uuid.uuid4().hex}"
        self.s3.put_object(Bucket="table", Key=data, Body=b"rows")
        version = self.s3.list_objects_v2(Bucket="table", Prefix="commits/")["KeyCount"]
        try:
            self.s3.put_object(Bucket="table", Key=f"commits/{version}", Body=data, IfNoneMatch="*")
        except ClientError as error:
            if error.response["Error"]["Code"] != "PreconditionFailed":
                raise
            if self.surely_lost(error):
                self.s3.delete_object(Bucket="table", Key=data)


class CarefulTable(Table):
    def surely_lost(self, error):
        return error.response["ResponseMetadata"]["RetryAttempts"] == 0


class Broken(Simulation):
    table = Table

    def __init__(self):
        super().__init__()
        self.bucket = self.world.bucket("table")
        self.node = self.world.node("n1", self.table)

    @rule()
    def insert(self):
        self.node.call(lambda table: table.insert())

    @invariant()
    def commits_refer_to_files_that_exist(self):
        files = set(self.bucket.keys("data/"))
        for commit in self.bucket.keys("commits/"):
            assert self.bucket.read(commit).decode() in files


class Repaired(Broken):
    table = CarefulTable
