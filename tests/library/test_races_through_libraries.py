"""Races on memory whose gap is in the standard library, or in an installed package."""

import contextlib
import copy
import functools
import io
import os
import queue
import sys
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from configparser import ConfigParser

import pytest
from hypothesis import settings
from sortedcontainers import SortedList

from holdback import call, hold, search
from tests.helpers import in_threads, machine


def twice(guard, work):
    def guarded(number):
        with guard:
            return work(number)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(guarded, range(2)))


def once(program, is_locked=False):
    def run(_):
        program(threading.Lock() if is_locked else contextlib.nullcontext())

    made = settings(stateful_step_count=1)(machine(run=run))
    made.faults = ()
    return made


@functools.cache
def client():
    return object()


def a_cached_function(guard):
    one, other = twice(guard, lambda _: client())
    assert one is other


def a_cached_property(guard):
    class App:
        @functools.cached_property
        def client(self):
            return object()

    app = App()
    one, other = twice(guard, lambda _: app.client)
    assert one is other


def defaults_from(factory):
    def a_default(guard):
        table = defaultdict(factory)
        one, other = twice(guard, lambda _: table["key"])
        assert one is other

    return a_default


def a_default_during_a_loop(guard):
    table = defaultdict(list, a=[], b=[])
    twice(guard, lambda number: table["c"] if number else [key for key in table])  # noqa: C416


def a_generator(guard):
    numbers = (number for number in range(2))
    twice(guard, lambda _: next(numbers))


def a_buffer(guard):
    buffer = io.BytesIO(b"ab")

    def read(at):
        buffer.seek(at)
        return buffer.read(1)

    assert twice(guard, read) == [b"a", b"b"]


def a_parser(guard):
    parser = ConfigParser()
    twice(guard, lambda _: parser.has_section("a") or parser.add_section("a"))


def the_environment(guard):
    def switch(number):
        os.environ["PROFILE"] = str(number)
        return os.getenv("PROFILE")

    assert twice(guard, switch) == ["0", "1"]


def a_counter(guard):
    counts = Counter(a=1)
    twice(guard, lambda _: counts.update({"a": 1}))
    assert counts["a"] == 3


def a_deep_copy(guard):
    table = {"a": [], "b": []}
    twice(guard, lambda number: table.update(c=[]) if number else copy.deepcopy(table))


def an_installed_package(guard):
    ordered = SortedList()
    twice(guard, ordered.add)
    assert list(ordered) == [0, 1] and len(ordered) == 2


RACES = [
    *(a_cached_function, a_default_during_a_loop, a_generator, a_buffer, a_parser),
    *(the_environment, a_counter, a_deep_copy, an_installed_package),
    *[a_cached_property] * (sys.version_info >= (3, 12)),  # it had a lock before
]


@pytest.mark.parametrize("program", RACES)
def test_it_is_found_and_its_example_passes_under_a_lock(program):
    failures = [search(once(program), seed=seed).failure for seed in range(2)]
    assert all(failures)
    with pytest.raises(type(failures[0].error)):
        once(program).replay(failures[0].steps)
    once(program, is_locked=True).replay(failures[0].steps)
    assert search(once(program, is_locked=True), runs=20, seed=0).failure is None


def loses_a_default():
    """Later releases of Python keep the first value."""
    table = defaultdict(lambda: table.update(key=1) or 2)
    return table["key"] == 2


@pytest.mark.parametrize("factory", [queue.Queue, lambda: threading.Lock()])
def test_a_default_that_python_code_makes_may_be_made_twice(factory):
    failure = search(once(defaults_from(factory)), seed=0).failure
    assert (failure is not None) == loses_a_default()
    steps = [hold("n1: write a new default in <lambda>"), call("run")]
    once(defaults_from(factory), is_locked=True).replay(steps)


@pytest.mark.parametrize("factory", [list, threading.Lock, functools.partial(defaultdict, int)])
def test_a_native_one_is_made_once(factory):
    assert search(once(defaults_from(factory)), seed=0).failure is None


def test_a_report_shows_only_the_first_and_the_last_turn_of_a_loop():
    def run(_):
        count = 0

        def add(times):
            nonlocal count
            for _ in range(times):
                count += 1

        in_threads(lambda: add(1), lambda: add(20))
        assert count == 21

    with pytest.raises(AssertionError) as raised:
        machine(run=run).replay([hold("n1: write count in add"), call("run")])
    assert raised.value.__notes__[-1].count("read count in add") == 3
