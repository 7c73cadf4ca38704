"""A queued "move later" is sent after the alarm has moved earlier (cloudflare/workerd 7330)."""

import contextlib
import threading
import uuid

import boto3
from botocore.exceptions import ClientError
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule

from holdback import Simulation


class Actor:
    """The stored time is on the disk; the scheduler's copy in the bucket may only be earlier."""

    def __init__(self, node):
        self.s3 = boto3.client("s3")
        self.file = node.disk / "alarm"
        self.lock = threading.Lock()

    def stored(self):
        return int(self.file.read_text()) if self.file.exists() else 999

    def schedule(self, at):
        etag = self.s3.head_object(Bucket="timers", Key="actor")["ETag"]
        self.s3.put_object(Bucket="timers", Key="actor", Body=f"{at} {uuid.uuid4()}", IfMatch=etag)

    def set_alarm(self, at):
        with self.lock:
            earlier = at < self.stored()
            if earlier:
                self.schedule(at)
            draft = self.file.with_suffix(".new")
            draft.write_text(str(at))
            draft.replace(self.file)
        if not earlier:
            threading.Thread(target=self.move_later, args=(at,)).start()

    def move_later(self, at):
        with self.lock, contextlib.suppress(ClientError):
            self.schedule(self.time_to_send(at))

    def time_to_send(self, queued):
        return queued


class CarefulActor(Actor):
    def time_to_send(self, queued):
        return self.stored()


class Broken(Simulation):
    actor = Actor

    def __init__(self):
        super().__init__()
        self.bucket = self.world.bucket("timers")
        self.world.prepare(
            lambda: boto3.client("s3").put_object(Bucket="timers", Key="actor", Body="0")
        )
        self.node = self.world.node("n1", self.actor)
        self.file = self.node.disk / "alarm"

    @rule(at=st.integers(600, 610))
    def set_alarm(self, at):
        self.node.call(lambda actor: actor.set_alarm(at), raises=ClientError)

    @invariant()
    def scheduled_time_is_not_after_the_stored_one(self):
        if self.file.exists():
            assert int(self.bucket.read("actor").split()[0]) <= int(self.file.read_text())


class Repaired(Broken):
    actor = CarefulActor
