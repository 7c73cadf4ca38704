"""Runs one module of the interpreter's tests, each as a call on a node."""

import gc
import importlib.util
import os
import queue
import tempfile
import unittest
import warnings
from multiprocessing import resource_tracker
from typing import NamedTuple

from hypothesis.stateful import rule

from holdback import Simulation, call
from tests.conformance.selection import refused_need, unmet_need


class Result(NamedTuple):
    test: str
    # "passes", "fails", or why it does not count.
    verdict: str
    details: str = ""


class OneTest(Simulation):
    work = None

    def __init__(self):
        super().__init__()
        self.node = self.world.node("n", lambda node: None)

    @rule()
    def run_test(self):
        self.node.call(lambda _: OneTest.work())


def flatten(suite):
    for each in suite:
        yield from flatten(each) if isinstance(each, unittest.TestSuite) else [each]


def run(test):
    """With its class's and its module's fixtures."""
    result = unittest.TestResult()
    unittest.TestSuite([test]).run(result)
    return result


def problems(result):
    return "\n".join(text for _, text in result.errors + result.failures)


def judge(test, spare):
    if need := unmet_need(test):
        return Result(test.id(), need)
    results = []
    OneTest.work = lambda: results.append(run(test))
    try:
        OneTest.replay([call("run_test")])
        details = problems(results[0])
    except BaseException as error:
        details = f"{type(error).__name__}: {error}"
        if need := refused_need(details):
            return Result(test.id(), need)
    if not details:
        return Result(test.id(), "skipped" if results[0].skipped else "passes")
    if problems(run(spare)):
        return Result(test.id(), "fails without holdback too")
    return Result(test.id(), "fails", details)


def share_the_c_queue():
    """test_queue would load its own copy of the module, and so not test the simulated one."""
    helper = importlib.import_module("test.support.import_helper")
    load = helper.import_fresh_module

    def import_fresh_module(name, fresh=(), *args, **kwargs):
        return queue if "_queue" in fresh else load(name, fresh, *args, **kwargs)

    helper.import_fresh_module = import_fresh_module


def run_module(name, words):
    """For a process of its own. None if this interpreter lacks the module."""
    if importlib.util.find_spec(f"test.{name}") is None:
        return None
    # Some of asyncio's spin on a mock selector, and time passes only after half of these steps.
    OneTest.max_steps = 4000 if name.startswith("test_asyncio") else 4_000_000
    # The tests stop multiprocessing's helper process, which is not this process's to stop.
    resource_tracker._resource_tracker._fd = None
    share_the_c_queue()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, open(os.devnull, "w") as nowhere:
        os.chdir(folder)
        for descriptor in (1, 2):
            os.dup2(nowhere.fileno(), descriptor)
        # Twice, since a test that holdback cut short cannot be run again.
        tests, spares = (
            list(flatten(unittest.defaultTestLoader.loadTestsFromName(f"test.{name}")))
            for _ in range(2)
        )
        # The first run looks at every object, which would undo the freezing.
        OneTest.work = lambda: None
        OneTest.replay([call("run_test")])
        gc.freeze()  # many of them collect, and need not look at all that is imported
        pairs = zip(tests, spares, strict=True)
        return [judge(*pair) for pair in pairs if all(word in pair[0].id() for word in words)]
