"""s3-locks: a value is created once, and a lock that is taken has a holder."""

import json

import boto3
from hypothesis import strategies as st
from hypothesis.stateful import invariant, precondition, rule
from loguru import logger
from s3_locks.main import FailedToAcquireLockError, S3Lock, get_or_create

from holdback import Simulation

logger.remove()
nodes = st.integers(0, 1)


class Fleet(Simulation):
    faults = ()

    def __init__(self):
        super().__init__()
        self.bucket = self.world.bucket("locks")
        self.nodes = [self.world.node(name, lambda _: boto3.client("s3")) for name in ("n1", "n2")]
        self.calls, self.created = [], []

    def start(self, node, operation):
        self.calls.append(self.nodes[node].call(operation, raises=FailedToAcquireLockError))


class CreatesOnce(Fleet):
    @rule(node=nodes, key=st.sampled_from("ab"))
    def get_or_create(self, node, key):
        def create():
            self.created.append(key)
            return b"value"

        self.start(node, lambda s3: get_or_create("locks", key, create, s3_client=s3))

    @invariant()
    def each_value_is_created_once(self):
        assert len(self.created) == len(set(self.created))


class OneClient(CreatesOnce):
    get_or_create = precondition(lambda self: all(each.done for each in self.calls))(
        CreatesOnce.get_or_create
    )


class LockHasHolder(Fleet):
    @rule(node=nodes)
    def acquire(self, node):
        self.start(node, lambda s3: S3Lock("locks", "lock", ttl=3600, s3_client=s3).acquire())

    @invariant()
    def someone_holds_a_taken_lock(self):
        if self.bucket.keys() and json.loads(self.bucket.read("lock"))["expires_at"]:
            assert not all(isinstance(each.error, FailedToAcquireLockError) for each in self.calls)


class LostReplies(LockHasHolder):
    faults = ("lost_reply",)
