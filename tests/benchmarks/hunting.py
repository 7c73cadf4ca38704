"""Searches one machine and prints what that took. It runs on the last release's tree too."""

import importlib
import json
import sys
import time

import conftest  # noqa: F401  (dummy credentials)
from holdback import search
from holdback.engine.machine import Definition
from holdback.engine.session import session

searcher = sys.modules[sys.modules[search.__module__].Searcher.__module__]


def load(module, name, packages):
    sys.path[:0] = [packages] if packages else []
    found = getattr(importlib.import_module(module), name)
    if module.startswith("tests.classics"):
        return sys.modules["tests.classics"].machine_of(found)
    return found


def runs_to_find(machine, runs, seed):
    hunt = searcher.Searcher(Definition(machine), seed)
    actions = machine.TestCase.settings.stateful_step_count
    with session(machine):
        return hunt.find(searcher.Limits(runs, None, actions)) and hunt.coverage.runs


def whole_search(machine, runs, seed):
    began = time.process_time()
    result = search(machine, runs=runs, seed=seed)
    steps = result.failure and [type(each).__name__ for each in result.failure.steps]
    return result.runs, time.process_time() - began, steps


if __name__ == "__main__":
    work, place, runs, seeds = json.loads(sys.argv[1])
    machine = load(*place)
    search(machine, runs=1, seed=0) if work == "whole_search" else None
    print(json.dumps([globals()[work](machine, runs, seed) for seed in range(seeds)]))
