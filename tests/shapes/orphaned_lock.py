"""A create-only PUT lands, its reply is lost, and the retry is refused (opentofu/opentofu 4405)."""

import uuid

import boto3
from botocore.exceptions import ClientError
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule

from holdback import Simulation


class Locker:
    def __init__(self, node):
        self.s3 = boto3.client("s3")

    def is_mine(self, token):
        return False

    def acquire(self, token):
        try:
            self.s3.put_object(Bucket="state", Key="lock", Body=token, IfNoneMatch="*")
        except ClientError as error:
            if error.response["Error"]["Code"] != "PreconditionFailed":
                raise
            return self.is_mine(token)
        return True


class CarefulLocker(Locker):
    def is_mine(self, token):
        return self.s3.get_object(Bucket="state", Key="lock")["Body"].read() == token


class Broken(Simulation):
    locker = Locker

    def __init__(self):
        super().__init__()
        self.bucket = self.world.bucket("state")
        self.nodes = [self.world.node(name, self.locker) for name in ("n1", "n2")]
        self.attempts = {}

    @rule(node=st.integers(0, 1))
    def acquire(self, node):
        token = uuid.UUID(int=len(self.attempts)).bytes
        self.attempts[token] = self.nodes[node].call(lambda locker: locker.acquire(token))

    @invariant()
    def a_lock_has_an_owner(self):
        if self.bucket.keys():
            assert self.attempts[self.bucket.read("lock")].result is not False


class Repaired(Broken):
    locker = CarefulLocker
