"""The machine that the stored entries belong to. It fails once every step has had its effect."""

import time

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, initialize, rule

from holdback import Simulation


class Token:
    def __init__(self, *parts):
        self.parts = parts


def connect(node):
    return boto3.client("s3", config=Config(retries={"total_max_attempts": 2}))


class EveryStep(Simulation):
    faults = (*Simulation.faults, "disk_loss", "clock_skew")
    keys = Bundle("keys")

    def __init__(self):
        super().__init__()
        self.bucket = self.world.bucket("test")
        self.node = self.world.node("n1", connect)
        self.seen = []

    @initialize(name=st.text())
    def begin(self, name):
        self.seen.append(name)

    @rule(target=keys, key=st.sampled_from("abcde"))
    def name(self, key):
        return key

    @rule(key=keys)
    def put(self, key):
        def put(s3):
            try:
                s3.put_object(Bucket="test", Key=key)
            except (BotoCoreError, ClientError) as error:
                self.seen.append(f"{key}: {type(error).__name__}")
            else:
                self.seen.append(f"{key}: stored")

        self.node.call(put)

    @rule()
    def read_clock(self):
        self.node.call(lambda _: self.seen.append(time.gmtime().tm_year))

    @rule(
        number=st.floats(),
        nested=st.dictionaries(st.integers(), st.tuples(st.binary(), st.none())),
        members=st.frozensets(st.booleans()),
        token=st.builds(Token, st.integers(), st.text(), st.binary(), st.floats(), st.booleans()),
        data=st.data(),
    )
    def values(self, number, nested, members, token, data):
        drawn = [
            data.draw(st.lists(st.integers())),
            data.draw(st.builds(Token, st.integers())).parts,
        ]
        self.seen += [number, nested, members, token.parts, *drawn]

    @rule()
    def finish(self):
        raise AssertionError(f"{self.seen} {self.bucket.keys()}")
