"""A run's buckets, and the view of them that checks use."""

import bisect
import re
from datetime import datetime, timedelta
from typing import Any

from holdback.adapter import SECOND, Scheduler, Store, Table, UsageError
from holdback.private import moto


class Buckets(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.backend = moto.Backend()
        self.buckets = self.backend.buckets
        # Set once an object has tags, parts or headers that only the full path reports.
        self.has_unusual_objects = False
        self.encrypted_objects = 0
        # By upload: when it began; and with its list of parts, the answer that completed it.
        self.uploads_begun: dict[str, datetime] = {}
        self.completions: dict[tuple[str, bytes], tuple[int, dict[str, str], bytes]] = {}
        self._names: dict[str, list[str]] = {}

    def now(self) -> datetime:
        return datetime(1970, 1, 1) + timedelta(0, *divmod(self.scheduler.clock.wall(), SECOND))

    def names(self, bucket: str) -> list[str]:
        """The bucket's keys in order. Kept, because checks list them after every step."""
        if bucket not in self._names:
            self._names[bucket] = moto.names(self.buckets[bucket]) if bucket in self.buckets else []
        return self._names[bucket]

    def under(self, bucket: str, prefix: str) -> range:
        names = self.names(bucket)
        start = bisect.bisect_left(names, prefix)
        return range(start, bisect.bisect_left(names, prefix + "\U0010ffff", start))

    def changed(self, bucket: str, key: str | None = None) -> None:
        """Brings the order up to date after a write to one key, or to any."""
        names = self._names.get(bucket)
        if key is None or names is None or bucket not in self.buckets:
            self._names.pop(bucket, None)
            return
        index = bisect.bisect_left(names, key)
        listed = names[index : index + 1] == [key]
        if moto.lookup(self.buckets[bucket], key) is None:
            del names[index : index + listed]
        elif not listed:
            names.insert(index, key)

    def lookup(self, bucket: str, key: str, version: str | None = None) -> Any:
        return moto.lookup(self.buckets[bucket], key, version) if bucket in self.buckets else None

    def snapshot(self) -> dict[str, Table]:
        return {
            f"bucket {name}": (
                ["key", "content"],
                [[key, self.lookup(name, key).value] for key in self.names(name)[:1000]],
            )
            for name in self.buckets
        }

    def close(self) -> None:
        self.backend.close()


class Bucket(Store):
    """What a bucket holds right now. Looking is not a request, and is never held or failed."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[\w.-]{1,255}", name, re.ASCII):
            raise UsageError(f'{name!r} is not a bucket name; use letters, digits, "." and "-".')
        self.name = name

    def attach(self, scheduler: Scheduler) -> None:
        self._store = scheduler.state(Buckets)
        if self.name not in self._store.buckets:
            with scheduler.as_server():
                self._store.backend.create_bucket(self.name)

    def __repr__(self) -> str:
        return f"<Bucket {self.name}>"

    def keys(self, prefix: str = "") -> list[str]:
        """The keys that start with ``prefix``, in order."""
        span = self._store.under(self.name, prefix)
        return self._store.names(self.name)[span.start : span.stop]

    def read(self, key: str) -> bytes:
        """The object's content. Raises KeyError if there is none."""
        found = self._store.lookup(self.name, key)
        if found is None:
            raise KeyError(key)
        return bytes(found.value)
