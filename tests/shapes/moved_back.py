"""An alarm moves later and back while a DELETE of its entry is in flight (denoland/celld 146)."""

import threading
import uuid

import boto3
from hypothesis import strategies as st
from hypothesis.stateful import invariant, precondition, rule

from holdback import Simulation


class Alarm:
    def __init__(self, node):
        self.s3 = boto3.client("s3")
        self.entry = None

    def key(self, minute):
        return f"wake/{minute}/cell"

    def move(self, minute):
        old, new = self.entry, self.key(minute)
        self.s3.put_object(Bucket="cells", Key=new)
        self.entry = new
        if old not in (None, new):
            threading.Thread(target=self.remove, args=(old,)).start()

    def remove(self, key):
        self.s3.delete_object(Bucket="cells", Key=key)


class AlarmWithOwnEntries(Alarm):
    def key(self, minute):
        return f"wake/{minute}/cell/{uuid.uuid4().hex}"


class Broken(Simulation):
    alarm = Alarm

    def __init__(self):
        super().__init__()
        self.bucket = self.world.bucket("cells")
        self.node = self.world.node("n1", self.alarm)
        self.last = self.minute = None

    @precondition(lambda self: self.last is None or self.last.done)
    @rule(minute=st.integers(600, 610))
    def move(self, minute):
        self.minute, self.last = minute, self.node.call(lambda alarm: alarm.move(minute))

    @invariant()
    def the_entry_survives(self):
        if self.last is not None and self.last.returned:
            assert self.bucket.keys(f"wake/{self.minute}/")


class Repaired(Broken):
    alarm = AlarmWithOwnEntries
