"""One page of ListObjectsV2. Each page is a read of its own, so a listing can change midway."""

import base64
import binascii
import bisect
from dataclasses import dataclass, field

from holdback.stores.aws.rules import MAX_PAGE
from holdback.stores.aws.store import Buckets

_MARK = "holdback:"


@dataclass
class Page:
    keys: list[str] = field(default_factory=list)
    prefixes: list[str] = field(default_factory=list)
    next_token: str | None = None


def resume_after(token: str) -> str | None:
    """The last entry of the page that gave this token; None if no page did."""
    try:
        text = base64.urlsafe_b64decode(token).decode()
    except (binascii.Error, ValueError):
        return None
    return text.removeprefix(_MARK) if text.startswith(_MARK) else None


def page(store: Buckets, bucket: str, prefix: str, delimiter: str, after: str, size: int) -> Page:
    names, span = store.names(bucket), store.under(bucket, prefix)
    index = max(span.start, bisect.bisect_right(names, after))
    result, room, last = Page(), min(size, MAX_PAGE), ""
    while index < span.stop and size > 0:
        name = names[index]
        cut = name.find(delimiter, len(prefix)) if delimiter else -1
        entry = name if cut < 0 else name[: cut + len(delimiter)]
        index = index + 1 if cut < 0 else store.under(bucket, entry).stop
        if entry <= after:
            continue
        if not room:
            result.next_token = base64.urlsafe_b64encode((_MARK + last).encode()).decode()
            break
        (result.keys if cut < 0 else result.prefixes).append(entry)
        room, last = room - 1, entry
    return result
