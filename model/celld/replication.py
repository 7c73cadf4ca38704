"""Making a write durable on two other nodes, and recovering it from one of them at a takeover.

Each life of a node has a log. Its record, at ``log/<node>-<life>``, names the followers and their
disks. A write is acknowledged once both have it, so sealing either stops the owner, and either has
every acknowledged write.
"""

import contextlib
import json
import threading
import time
from pathlib import Path
from typing import Any

from model.celld import follower
from model.celld.bucket import Bucket, Refused
from model.celld.cell import Cell
from model.celld.host import SETBACKS, Config, Host
from model.celld.ownership import Claim, Ownership

UPLOAD_AFTER, RETRY_AFTER = 10, 30
_SEALED = b'{"state": "sealed"}'


class Log:
    """This life's."""

    def __init__(self, bucket: Bucket, name: str, peers: tuple[str, ...]) -> None:
        self.bucket, self.name, self._peers = bucket, name, peers
        # By node, its disk. Empty until the record exists, and again once the log is sealed.
        self.followers: dict[str, str] = {}

    def open(self) -> None:
        followers = {peer: follower.disk_of(peer) for peer in self._peers}
        if self.write_record(json.dumps({"state": "open", "followers": followers}).encode()):
            self.followers = followers

    def write_record(self, record: bytes) -> bool:
        """False if somebody has taken this life for dead, and has sealed its log in advance."""
        with contextlib.suppress(Refused):
            self.bucket.swap(f"log/{self.name}", record, None)
        found = self.bucket.get(f"log/{self.name}")
        return found is not None and found[0] == record

    def append(self, key: str, image: bytes) -> bool:
        """Whether the followers have it."""
        followers = self.followers
        try:
            for node, disk in followers.items():
                follower.append(node, disk, self.name, key, image)
        except follower.Sealed:
            self.followers = {}
            return False
        except Refused:
            return False
        return bool(followers)


def recover(bucket: Bucket, log: str) -> None:
    """Afterwards the bucket has all that the log's owner has acknowledged, or ever will."""
    content, etag = bucket.get(f"log/{log}") or (b"{}", None)
    if content == _SEALED:
        return
    followers: dict[str, str] = json.loads(content).get("followers", {})
    answers = []
    for node, disk in followers.items():
        with contextlib.suppress(Refused):
            answers.append(follower.seal(node, disk, log))
    if followers and not answers:
        raise Refused(f"no follower of {log} can be reached")
    for key, image in {key: image for kept in answers for key, image in kept.items()}.items():
        bucket.put(key, image)
    bucket.swap(f"log/{log}", _SEALED, etag)


class FollowedHost(Host):
    class Recovering(Ownership):
        def take_over_from(self, node: str, life: str) -> None:
            recover(self.bucket, f"{node}-{life}")

    ownership_design: type[Ownership] = Recovering
    follower_design, log_design = follower.Follower, Log

    def __init__(self, s3: Any, config: Config) -> None:
        # By cell: the newest write that only the followers have.
        self.pending: dict[str, tuple[str, bytes]] = {}
        self.log = self.log_design(Bucket(s3, config.bucket), "", config.peers)
        self.start_following(config.disk, config.node)
        super().__init__(s3, config)
        self.log.name = f"{config.node}-{self.lease.life}"
        threading.Thread(target=self._open_log, daemon=True).start()

    def start_following(self, disk: Path, node: str) -> None:
        """First of all, or nodes that restart together would wait for each other."""
        self.follower_design(disk).serve()

    def _open_log(self) -> None:
        for attempt in range(6):  # or else this life uses the bucket
            with contextlib.suppress(*SETBACKS):
                return self.log.open()
            time.sleep(RETRY_AFTER * attempt + 1)
        return None

    def make_durable(self, cell: Cell) -> None:
        key, image = self.snapshots.key(cell), cell.image()
        if not self.log.append(key, image):
            super().make_durable(cell)
            return
        if cell.name not in self.pending:
            threading.Thread(target=self._upload_later, args=(cell.name,), daemon=True).start()
        self.pending[cell.name] = (key, image)

    def _upload_later(self, name: str) -> None:
        time.sleep(UPLOAD_AFTER)
        with contextlib.suppress(*SETBACKS), self.lock(name):  # or else before it is let go
            self.upload_pending(name)

    def upload_pending(self, name: str) -> None:
        if name in self.pending:
            self.bucket.put(*self.pending[name])
            del self.pending[name]

    def activate(self, name: str) -> Cell:
        self.upload_pending(name)
        return super().activate(name)

    def give_up(self, claim: Claim) -> None:
        self.upload_pending(claim.cell)
        super().give_up(claim)
