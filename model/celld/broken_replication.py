"""Hosts with followers, and with one mistake each."""

import contextlib
import threading
import time
from pathlib import Path

from model.celld.cell import Cell
from model.celld.follower import Follower
from model.celld.host import SETBACKS
from model.celld.ownership import Claim
from model.celld.replication import RETRY_AFTER, FollowedHost, Log, recover


class AnswersBeforeFollowers(FollowedHost):
    class Hasty(Log):
        def append(self, key: str, image: bytes) -> bool:
            threading.Thread(target=super().append, args=(key, image), daemon=True).start()
            return bool(self.followers)

    log_design = Hasty


class RestoresBeforeSeal(FollowedHost):
    def activate(self, name: str) -> Cell:
        self.upload_pending(name)
        self._image = super().restore(name, self.config.disk)
        return super().activate(name)

    def restore(self, name: str, path: Path) -> bytes | None:
        return self._image


class SealedFollowerAccepts(FollowedHost):
    class Forgetful(Follower):
        def is_sealed(self, log: str) -> bool:
            return False

    follower_design = Forgetful


class NoLogRecord(FollowedHost):
    class Unrecorded(Log):
        def write_record(self, record: bytes) -> bool:
            return True

    log_design = Unrecorded


class RecoversBeforeServing(FollowedHost):
    def start_following(self, disk: Path, node: str) -> None:
        bucket = self.log.bucket
        while True:
            with contextlib.suppress(*SETBACKS):
                for key in [key for page in bucket.pages(f"log/{node}-") for key in page]:
                    recover(bucket, key.removeprefix("log/"))
                break
            time.sleep(RETRY_AFTER)
        super().start_following(disk, node)


class GivesUpBeforeUpload(FollowedHost):
    def give_up(self, claim: Claim) -> None:
        self.ownership.give_up(claim)
