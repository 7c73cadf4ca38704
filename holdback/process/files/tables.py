"""What a kernel keeps for each process: its folder, its descriptors and its record locks."""

import math
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from holdback.core.scheduler import Process, Task
from holdback.process.files.kernel import Key


@dataclass(eq=False, slots=True)
class Life:
    """One process's side of things. The machine's own code has one too, with no process."""

    process: Process | None
    # None while they are still those of the real process.
    folder: str | None = None
    umask: int | None = None
    # Its own counterparts of the descriptors and the file objects that it inherited.
    descriptors: dict[tuple[int, Key], "Descriptor"] = field(default_factory=dict)
    files: dict[int, tuple[Any, Any]] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Descriptor:
    number: int
    life: Life
    path: str
    key: Key
    # It reads a real file, which the run has not changed so far.
    is_real: bool
    # Shared with its duplicates.
    description: object = field(default_factory=object)
    # The object that will close it.
    file: "weakref.ref[Any] | None" = None
    was_read: bool = False
    # The task that is inside its buffer, and those that wait to be.
    user: Task | None = None
    waiters: list[Task] = field(default_factory=list)


class Record(NamedTuple):
    """A POSIX lock on the bytes from ``start`` up to, and not including, ``end``."""

    start: int
    end: float
    is_exclusive: bool
    # A Life, or a Descriptor's description.
    owner: object

    def blocks(self, other: "Record") -> bool:
        overlaps = self.start < other.end and other.start < self.end
        return (
            overlaps and self.owner is not other.owner and (self.is_exclusive or other.is_exclusive)
        )


class Records:
    def __init__(self) -> None:
        self.held: dict[Key, list[Record]] = {}
        self.wanted: dict[Task, tuple[Key, Record]] = {}

    def blocking(self, key: Key, wanted: Record) -> Iterator[Record]:
        return (each for each in self.held.get(key, ()) if each.blocks(wanted))

    def clear(self, key: Key, owner: object, start: int = 0, end: float = math.inf) -> None:
        kept = []
        for each in self.held.pop(key, ()):
            if each.owner is not owner:
                kept.append(each)
                continue
            if each.start < start:
                kept.append(each._replace(end=min(each.end, start)))
            if each.end > end:
                kept.append(each._replace(start=max(each.start, int(end))))
        if kept:
            self.held[key] = kept

    def take(self, key: Key, record: Record) -> None:
        start, end = record.start, record.end
        for each in self.held.get(key, ()):
            if each[2:] == record[2:] and each.start <= record.end and record.start <= each.end:
                start, end = min(start, each.start), max(end, each.end)
        self.clear(key, record.owner, start, end)
        self.held.setdefault(key, []).append(record._replace(start=start, end=end))

    def would_deadlock(self, key: Key, wanted: Record) -> bool:
        seen, left = set(), [each.owner for each in self.blocking(key, wanted)]
        while left:
            if (owner := left.pop()) is wanted.owner:
                return True
            if owner not in seen:
                seen.add(owner)
                for waiting in self.wanted.values():
                    if waiting[1].owner is owner:
                        left += [each.owner for each in self.blocking(*waiting)]
        return False
