"""What a point reads or writes, and which points conflict."""

from collections.abc import Hashable, Iterable

# A space, such as a table or a lock, then the first and the last of the keys meant within it.
Region = tuple[Hashable, str, str]
Regions = tuple[Region, ...]
_AFTER_EVERY_KEY = "\U0010ffff" * 4


def key(space: Hashable, name: str) -> Region:
    return (space, name, name)


def prefix(space: Hashable, start: str) -> Region:
    return (space, start, start + _AFTER_EVERY_KEY)


def whole(space: Hashable) -> Region:
    """For a thing with no parts, and for an operation that might touch any key."""
    return (space, "", _AFTER_EVERY_KEY)


def overlap(some: Regions, others: Regions) -> bool:
    return any(a[0] == b[0] and a[1] <= b[2] and b[1] <= a[2] for a in some for b in others)


def overlapping_pairs(regions: Iterable[Region]) -> Iterable[tuple[Region, Region]]:
    """Each pair of these distinct regions that share a key, and each region with itself."""
    spaces: dict[Hashable, list[Region]] = {}
    for region in regions:
        spaces.setdefault(region[0], []).append(region)
    for members in spaces.values():
        reaching: list[Region] = []
        for region in sorted(members, key=lambda each: each[1]):
            reaching = [*(each for each in reaching if each[2] >= region[1]), region]
            yield from ((earlier, region) for earlier in reaching)
