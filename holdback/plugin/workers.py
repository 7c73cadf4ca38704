"""Splits each machine's search over pytest-xdist's workers, when it has a budget."""

import itertools
from typing import Any

import pytest

_PLACE = "holdback_place"


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def _is_split(config: pytest.Config) -> bool:
    given = config.option
    has_budget = given.holdback_runs or given.holdback_seconds
    other_mode = given.holdback_replay or given.holdback_list or given.holdback_show
    return bool(has_budget and not other_mode and given.holdback_exhaust is None)


def share(config: pytest.Config) -> tuple[int, int]:
    """This worker's place among those that search each machine, and their number."""
    if not (is_worker(config) and _is_split(config)):
        return 0, 1
    given = config.workerinput  # type: ignore[attr-defined]
    return given[_PLACE] % given["workercount"], given["workercount"]


def own_items(config: pytest.Config, items: list[pytest.Item]) -> list[pytest.Item]:
    """Every worker has every machine. Each other test goes to one worker, with its file."""
    place, workers = share(config)
    files = dict(zip(dict.fromkeys(item.path for item in items), itertools.count(), strict=False))
    return [
        item
        for item in items
        if files[item.path] % workers == place or item.get_closest_marker("holdback")
    ]


class Sharing:
    """Hooks of xdist's, for its controller."""

    def __init__(self) -> None:
        self._places = itertools.count()

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_PLACE] = next(self._places)

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        from xdist.scheduler import EachScheduling

        return EachScheduling(config, log) if _is_split(config) else None
