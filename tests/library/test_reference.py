"""`reference`: linearizability against a model, and against the program run serially."""

import itertools
import math
from random import Random

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import rule

from holdback import LimitExceeded, Simulation, UsageError, call, crash, hold, search
from holdback.engine import ending, linearizability
from holdback.engine.history import Operation, frozen
from tests.helpers import get, put

KEYS = st.sampled_from("ab")


def read(key):
    try:
        return int(get(key))
    except Exception as error:
        if "NoSuchKey" not in str(error):
            raise


class Cached:
    """A read that is slow to fill the cache puts back what a write has replaced."""

    def __init__(self, _):
        self.cache = {}

    def put(self, key, value):
        try:
            put(key, str(value))
        finally:
            self.cache.pop(key, None)

    def get(self, key):
        if (found := self.cache.get(key)) is None:
            found = self.cache[key] = read(key)
        return found


class Uncached(Cached):
    def get(self, key):
        return read(key)


def service(app, model):
    class Service(Simulation):
        reference, faults = model, ("crash",)

        def __init__(self):
            super().__init__()
            self.world.bucket("test")
            self.node = self.world.node("n1", app)

        @rule(key=KEYS, value=st.integers(1, 3))
        def put(self, key, value):
            like = None if model == "serial" else lambda m: m.update({key: value})
            self.node.call(lambda app: app.put(key, value), like=like)

        @rule(key=KEYS)
        def get(self, key):
            like = None if model == "serial" else lambda m: m.get(key)
            self.node.call(lambda app: app.get(key), like=like)

    return Service


MODELS = pytest.mark.parametrize("model", [dict, "serial"])


@MODELS
def test_a_stale_cache_is_found_with_no_invariant(model):
    failure = search(service(Cached, model), runs=200, seed=0).failure
    assert (type(failure.error), failure.promise) == (AssertionError, "reference")
    works, _, stuck = failure.report.partition("What cannot come next:\n")
    assert "The longest order that works" in works and stuck.strip().startswith("get(key=")


@MODELS
def test_the_repair_passes_with_crashes(model):
    result = search(service(Uncached, model), runs=25, seed=0)
    assert result.failure is None and result.coverage.faults["crash"]
    assert result.coverage.checks["reference"] > 15


@MODELS
@pytest.mark.parametrize("step", ["n1: PUT a", "n1: reply to PUT a"])
def test_a_call_that_was_cut_off_may_have_happened_or_not(model, step):
    steps = [hold(step), call("put", key="a", value=1), crash("n1"), call("get", key="a")]
    assert service(Uncached, model).replay(steps).checked == {"reference"}


def test_a_check_that_runs_out_of_budget_is_no_pass(monkeypatch):
    monkeypatch.setattr(ending, "_MODEL_CALLS", 3)
    with pytest.raises(LimitExceeded, match="neither passed nor failed"):
        service(Uncached, dict).replay([call("get", key="a")] * 3)
    assert isinstance(search(service(Uncached, dict), runs=5, seed=0).failure.error, LimitExceeded)


@pytest.mark.parametrize(
    "model, words", [(None, "Set one"), ({}, "reference = dict"), ("x", "serial")]
)
def test_misuse_names_the_remedy(model, words):
    with pytest.raises(UsageError, match=words):
        service(Uncached, model).replay([call("get", key="a")])


def move(model, source, target):
    if source in model:
        model[target] = model.pop(source)
        return True
    return False


class Fields:
    def __init__(self):
        self.table = {}


def random_history(random, table):
    kinds = [
        lambda key, value: (lambda m: table(m).get(key), random.choice([None, 1, 2])),
        lambda key, value: (lambda m: table(m).update({key: value}), None),
        lambda key, value: (lambda m: table(m).update({key: value}), None),
        lambda key, value: (lambda m: move(table(m), key, "c"), random.random() < 0.5),
        lambda key, value: (lambda m: len(table(m)), value),
    ][: random.randint(2, 5)]
    count = random.randint(1, 5)
    ticks = random.sample(range(2 * count), 2 * count)
    for began, over in sorted(sorted(ticks[i : i + 2]) for i in range(0, 2 * count, 2)):
        like, value = random.choice(kinds)(random.choice("abc"), random.randint(1, 2))
        returned = over if random.random() < 0.75 else math.inf
        yield Operation("call", like, 0, began, returned, over, frozen(value))


def brute_force(make, history):
    def works(order):
        model = make()
        is_in_time = all(b.returned > a.began for a, b in itertools.combinations(order, 2))
        return is_in_time and all(
            each.like(model) == each.value or not each.is_known for each in order
        )

    known = {each for each in history if each.is_known}
    orders = (o for n in range(len(history) + 1) for o in itertools.permutations(history, n))
    return any(works(order) for order in orders if known <= set(order))


@pytest.mark.parametrize("make, table", [(dict, lambda m: m), (Fields, lambda m: m.table)])
def test_the_checker_agrees_with_brute_force(make, table):
    verdicts = []
    for seed in range(1000):
        history = list(random_history(Random(seed), table))
        try:
            linearizability.check(make, history, 10**6)
            verdicts.append(True)
        except AssertionError:
            verdicts.append(False)
        assert verdicts[-1] == brute_force(make, history), seed
    assert 200 < sum(verdicts) < 800


def test_keys_are_checked_apart():
    writes = [Operation("put", lambda m, k=k: m.update({k: 1}), 0, k) for k in range(40)]
    wrong = Operation("get", lambda m: m.get(39), 0, 50, 51, 51, 2)
    with pytest.raises(AssertionError):
        linearizability.check(dict, [*writes, wrong], 200)


def test_an_error_that_the_model_raises_too_is_a_result():
    write = Operation("put", lambda m: m.update(a=1), 0, 0, 1, 1)
    lost = Operation("get", lambda m: m["a"], 0, 2, over=3, raised=KeyError)
    busy = Operation("get", lambda m: m["a"], 0, 2, over=3, raised=TimeoutError)
    linearizability.check(dict, [write, busy], 100)
    with pytest.raises(AssertionError, match="where the model gives 1"):
        linearizability.check(dict, [write, lost], 100)
