"""moto's other services, on one run's own backends, apart from any ``mock_aws`` of the user's."""

import contextlib
import functools
import math
import random
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from holdback.private.checks import checking, require
from holdback.private.moto import new_request

with checking("moto"):
    from moto import backend_index, backends
    from moto.core.base_backend import BackendDict
    from moto.core.model_instances import model_data
    from moto.core.models import DEFAULT_ACCOUNT_ID
    from moto.core.utils import unix_time_millis
    from moto.moto_api._internal import mock_random
    from werkzeug.exceptions import HTTPException

    # moto's tables of accounts, for each service that has been used.
    _in_use: list[Any] = vars(BackendDict)["_instances"]

_VARYING = ("date", "server", "x-amzn-requestid", "content-length")


@functools.cache
def _handler(url: str) -> tuple[str, Any] | None:
    for name, pattern in backend_index.backend_url_patterns:
        if pattern.match(url):
            backend = backends.get_backend(name).backend  # type: ignore[call-overload]
            with_urls = object.__new__(backend)
            routes = (each for path, each in with_urls.urls.items() if re.match(path, url))
            return name, next(routes, None)
    return None


class Account:
    def __init__(self) -> None:
        # By the id of moto's table of accounts for a service: that table, and this run's entry.
        self._own: dict[int, tuple[Any, Any]] = {}
        self._requests = 0

    def backend(self, name: str, region: str) -> Any:
        table = backends.get_backend(name)  # type: ignore[call-overload]
        if id(table) not in self._own or region not in self._own[id(table)][1].keys():
            with self._in_place():
                return table[DEFAULT_ACCOUNT_ID][region]
        return self._own[id(table)][1][region]

    def backends(self, name: str) -> list[Any]:
        own = self._own.get(id(backends.get_backend(name)))  # type: ignore[call-overload]
        return list(own[1].values()) if own else []

    @contextlib.contextmanager
    def _in_place(self) -> Iterator[None]:
        """One service finds another through moto's globals, so all of this run's are lent to it."""
        listed = list(_in_use)
        others = [(each, dict.pop(each, DEFAULT_ACCOUNT_ID, None)) for each in listed]
        for table, own in self._own.values():
            dict.__setitem__(table, DEFAULT_ACCOUNT_ID, own)
        try:
            yield
        finally:
            for table in [*_in_use, *(each for each, _ in self._own.values())]:
                if (own := dict.pop(table, DEFAULT_ACCOUNT_ID, None)) is not None:
                    self._own[id(table)] = (table, own)
            _in_use[:] = listed
            for table, entry in others:
                if entry is not None:
                    dict.__setitem__(table, DEFAULT_ACCOUNT_ID, entry)

    def serve(
        self, host: str, method: str, url: str, headers: dict[str, str], body: bytes
    ) -> tuple[int, dict[str, str], bytes] | None:
        """None if moto has no such service. ``host`` is AWS's own for it."""
        parts = urlsplit(url)
        found = _handler(f"https://{host}{parts.path or '/'}")
        if found is None or found[1] is None:
            return None
        url = f"https://{host}{parts.path or '/'}{'?' * bool(parts.query)}{parts.query}"
        request = new_request(
            method, url, headers | {"host": host, "x-moto-account-id": DEFAULT_ACCOUNT_ID}, body
        )
        models: Any = model_data[found[0]].values()
        tracked = [(each.instances_tracked, len(each.instances_tracked)) for each in models]
        self._requests += 1
        state = mock_random.getstate()
        mock_random.seed(self._requests)
        try:
            with self._in_place():
                status, answer, content = found[1](request, url, request.headers)
        except HTTPException as error:
            status, answer, content = error.code, dict(error.get_headers()), error.get_body() or ""
        finally:
            mock_random.setstate(state)
            for instances, count in tracked:
                del instances[count:]
        kept = {k: str(v) for k, v in answer.items() if k.lower() not in _VARYING}
        return status, kept, content.encode() if isinstance(content, str) else content or b""


def items_of(table: Any) -> list[Any]:
    return [item.to_json()["Attributes"] for item in table.all_items()]


def hash_key(table: Any, item: dict[str, Any]) -> Any:
    from moto.dynamodb.models.dynamo_type import DynamoType

    return DynamoType(item[table.hash_key_attr]) if table.hash_key_attr in item else None


@contextlib.contextmanager
def as_before(changes: list[tuple[Any, Any, Any]]) -> Iterator[None]:
    """Each is a table, a hash key, and what was under that, or None."""
    tables = {table: table.items for table, _, _ in changes}
    for table, items in tables.items():
        table.items = items.copy()
    for table, key, old in changes:
        if old is None:
            table.items.pop(key, None)
        else:
            table.items[key] = old
    try:
        yield
    finally:
        for table, items in tables.items():
            table.items = items


def rows_of(queue: Any) -> list[list[object]]:
    return [
        [
            m.body,
            "delayed" if m.delayed else "visible" if m.visible else "in flight",
            m.approximate_receive_count,
        ]
        for m in queue._messages
    ]


def message(queue: Any, identity: str) -> Any:
    return next(each for each in queue._messages if each.id == identity)


def offer_again(queue: Any, delivered: Any) -> None:
    """Whether or not it has been deleted."""
    delivered.visible_at = 0
    queue._messages = [delivered, *(each for each in queue._messages if each is not delivered)]


def shuffle(queue: Any, seed: int) -> None:
    random.Random(seed * 1000 + len(queue._messages)).shuffle(queue._messages)


def seconds_until_one_shows(queue: Any) -> float:
    now = unix_time_millis()
    times = (max(each.visible_at, each.delayed_until) for each in queue._messages)
    return (min((at for at in times if at >= now), default=math.inf) - now + 1) / 1000


with checking("moto"):
    require(backend_index, "backend_url_patterns")
