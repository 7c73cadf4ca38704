"""Who owns a cell: one record each, taken by conditional write."""

import itertools
import json
from dataclasses import dataclass

from model.celld.bucket import Bucket, Refused
from model.celld.lease import Lease


@dataclass(frozen=True)
class Claim:
    cell: str
    epoch: int
    token: str
    etag: str


class Ownership:
    def __init__(self, bucket: Bucket, lease: Lease) -> None:
        self.bucket = bucket
        self.lease = lease
        # Every claim that this process has made, or may have made.
        self.tokens: set[str] = set()
        self._numbers = itertools.count(1)

    def claim(self, cell: str) -> Claim:
        content, etag = self.bucket.get(f"owner/{cell}") or (b'{"epoch": 0}', None)
        record = json.loads(content)
        foreign = "token" in record and record["token"] not in self.tokens
        if foreign and self.lease.is_live(record["node"], record["life"]):
            raise Refused(f"{cell} belongs to {record['node']}")
        if foreign:
            self.take_over_from(record["node"], record["life"])
        epoch = self.next_epoch(record["epoch"])
        token = f"{self.lease.life}.{next(self._numbers)}"
        mine = {"epoch": epoch, "node": self.lease.node, "life": self.lease.life, "token": token}
        return Claim(cell, epoch, token, self.write(cell, token, json.dumps(mine).encode(), etag))

    def take_over_from(self, node: str, life: str) -> None:
        """Before the claim, so that no crash can lose track of the former owner."""

    def next_epoch(self, epoch: int) -> int:
        return epoch + 1

    def write(self, cell: str, token: str, record: bytes, etag: str | None) -> str:
        # Noted first: whatever the answer, the write may have been applied.
        self.tokens.add(token)
        return self.bucket.swap(f"owner/{cell}", record, etag)

    def confirm(self, claim: Claim) -> None:
        found = self.bucket.get(f"owner/{claim.cell}")
        if found is None or found[1] != claim.etag:
            raise Refused(f"{claim.cell} has moved on from epoch {claim.epoch}")

    def give_up(self, claim: Claim) -> None:
        record = json.dumps({"epoch": claim.epoch}).encode()
        self.bucket.swap(f"owner/{claim.cell}", record, claim.etag)
