"""A node's lease: its claim to be alive, which peers honour until it runs out."""

import json
import time
import uuid

from model.celld.bucket import Bucket, Refused

LIFETIME = 60
RENEW_EVERY = LIFETIME / 3


class Lease:
    def __init__(self, bucket: Bucket, node: str) -> None:
        self._bucket = bucket
        self.node = node
        # Tells this process from earlier ones with the same node name.
        self.life = uuid.uuid4().hex[:8]
        self._good_until: float | None = None

    @property
    def lapsed(self) -> bool:
        return self._good_until is not None and time.monotonic() >= self._good_until

    def renew(self) -> None:
        began = time.monotonic()
        record = {"life": self.life, "expires": time.time() + LIFETIME}
        self._bucket.put(f"lease/{self.node}", json.dumps(record).encode())
        if not self.lapsed:
            self._good_until = began + LIFETIME

    def require(self) -> None:
        if self._good_until is None:
            self.renew()
        if self.lapsed:
            raise Refused(f"the lease of {self.node} has lapsed")

    def is_live(self, node: str, life: str) -> bool:
        found = self._bucket.get(f"lease/{node}")
        if found is None:
            return False
        record = json.loads(found[0])
        return bool(record["life"] == life and record["expires"] > time.time())
