"""Notices when something has taken an HTTP client's place, and so gets no faults."""

import sys
from typing import Any

from holdback.adapter import Scheduler

# The ways out of each client that mocking libraries replace.
_EXITS = {
    "requests": ("get", "post", "request", "Session.send", "Session.get_adapter"),
    "requests.adapters": ("HTTPAdapter.send",),
    "urllib3.connectionpool": ("HTTPConnectionPool.urlopen",),
    "urllib.request": ("urlopen",),
    "httpx": ("HTTPTransport.handle_request", "AsyncHTTPTransport.handle_async_request"),
    "httpcore": ("ConnectionPool.handle_request", "AsyncConnectionPool.handle_async_request"),
    "aiohttp": ("ClientSession._request",),
}


def _is_replaced(module: str, path: str) -> bool:
    found: Any = sys.modules[module]
    for name in path.split("."):
        found = getattr(found, name, None)
    home = getattr(found, "__globals__", {}).get("__name__", "")
    return found is not None and home.partition(".")[0] != module.partition(".")[0]


def note_mocks(scheduler: Scheduler) -> None:
    for module, paths in _EXITS.items():
        if module in sys.modules and any(_is_replaced(module, path) for path in paths):
            scheduler.warn(
                f"{module.partition('.')[0]} is mocked or wrapped, and what a mock answers gets no "
                "holds or faults: use world.http(url, app)"
            )
