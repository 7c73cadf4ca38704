"""The pytest plugin: command-line options, and what they mean for collection.

Every pytest run loads this. The simulator and Hypothesis are imported only where a test has
already used them.
"""

import argparse
import math
import sys
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

from holdback.plugin import plain, workers
from holdback.plugin.progress import Progress
from holdback.plugin.reporting import Reporting
from holdback.private import pytest as private
from holdback.runner import options

_NOT_SEARCHED = (
    "@pytest.mark.holdback only selects tests, and this one was not searched. "
    "Use @simulated, from holdback, in its place."
)
_OPTIONS = pytest.StashKey[options.Options]()
_PROGRESS = pytest.StashKey[Progress]()


def _at_least(least: float, kind: type) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not least <= kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"give {least} or more, not {text}")
        return kind(text)

    return number


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("holdback").addoption
    add("--holdback-replay", action="store_true", help="run examples and stored entries; no search")
    add("--holdback-runs", type=_at_least(1, int), metavar="N", help="runs for each machine")
    add(
        "--holdback-seconds", type=_at_least(0.01, float), metavar="S", help="time for each machine"
    )
    add("--holdback-seed", type=int, metavar="N", help="repeat the search that printed this seed")
    add(
        "--holdback-exhaust",
        type=_at_least(0, int),
        metavar="K",
        help="run each example's calls under every placement of up to K holds and faults",
    )
    add("--holdback-list", action="store_true", help="list examples and stored entries")
    add("--holdback-show", metavar="NAME", help="open the page for a listed name, or write 'all'")
    add("--holdback-dir", type=Path, default=options.FOLDER, help="for pages, traces and patches")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "holdback: the test of a Simulation, or a @simulated one")
    config.option.holdback_dir = config.invocation_params.dir / config.option.holdback_dir
    config.pluginmanager.register(Reporting(config))
    progress = config.stash[_PROGRESS] = Progress(enabled=not workers.is_worker(config))
    config.add_cleanup(progress.close)
    if config.pluginmanager.hasplugin("xdist"):
        config.pluginmanager.register(workers.Sharing())


def _is_a_function(item: pytest.Item) -> bool:
    """A machine's TestCase reports its failure without raising it."""
    return not hasattr(getattr(item, "cls", None), "machine")


def pytest_itemcollected(item: pytest.Item) -> None:
    machine = getattr(getattr(item, "cls", None), "machine", None)
    loaded = sys.modules.get("holdback.runner.simulation")
    if loaded and isinstance(machine, type) and issubclass(machine, loaded.Simulation):
        item.add_marker("holdback")
    elif plain.is_simulated(item):
        plain.adopt(item)
        item.add_marker("holdback")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if plain.is_simulated(item):
        plain.choose_fixtures(item)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef: Any, request: Any) -> object:
    return plain.defer(fixturedef, request)


@pytest.fixture
def world(request: pytest.FixtureRequest) -> object:
    """The run's world, for a @simulated test and its fixtures."""
    if not plain.is_simulated(request.node):
        pytest.fail("The `world` fixture is for a test with holdback's @simulated.", pytrace=False)
    return options.WORLD


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.option.holdback_list or config.option.holdback_show:
        others = [item for item in items if not item.get_closest_marker("holdback")]
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if item.get_closest_marker("holdback")]
    items[:] = workers.own_items(config, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    given, progress = item.config.option, item.config.stash[_PROGRESS]
    options.current = item.stash[_OPTIONS] = options.Options(
        replay_only=given.holdback_replay,
        runs=given.holdback_runs,
        seconds=given.holdback_seconds,
        seed=given.holdback_seed,
        exhaust=given.holdback_exhaust,
        lists=given.holdback_list,
        shows=given.holdback_show,
        folder=given.holdback_dir,
        share=workers.share(item.config) if item.get_closest_marker("holdback") else (0, 1),
        progress=progress.show,
        fixtures=item.stash.get(plain.DEFERRED, []),
        get_fixture=private.fixture_getter(item),
        is_parametrized=hasattr(item, "callspec"),
        reads_output=plain.is_simulated(item) and plain.reads_output(item),
        shows_output=getattr(given, "capture", "") == "no",
    )
    asked = options.current
    progress.reset()
    try:
        yield
        if item.get_closest_marker("holdback") and not asked.has_begun and _is_a_function(item):
            pytest.fail(_NOT_SEARCHED, pytrace=False)
    finally:
        if asked.statistics:  # Hypothesis's plugin prints this
            vars(item)["hypothesis_statistics"] = "\n".join(
                [f"{item.nodeid}:\n", *asked.statistics, ""]
            )
        progress.reset()
        options.current = options.Options()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    if call.when == "teardown" and _OPTIONS in item.stash:
        del item.stash[_OPTIONS]
    if _OPTIONS not in item.stash:
        return (yield)
    return (yield from Reporting.annotate(item, call, item.stash[_OPTIONS]))


@pytest.hookimpl(wrapper=True)
def pytest_exception_interact(
    node: pytest.Item | pytest.Collector, call: pytest.CallInfo[Any]
) -> Generator[None, None, None]:
    failed = node.stash[_OPTIONS].failed if _OPTIONS in node.stash else None
    if not (node.config.getoption("usepdb", False) and failed and failed.replayable):
        return (yield)
    from holdback.plugin.debugging import paused_at_failure

    with paused_at_failure(*failed.replayable) as error:
        if error is not None:
            call.excinfo = pytest.ExceptionInfo.from_exception(error)
        return (yield)
