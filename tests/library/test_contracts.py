"""What holdback/private assumes of other projects. An upgrade that breaks it fails here first."""

import asyncio
import datetime
import inspect
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from hypothesis import example, seed
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule

from holdback.private import botocore, cpython, hypothesis, moto, stdlib


@pytest.mark.parametrize(
    ("place", "parameters"),
    [
        (botocore.API_CALL, ["self", "operation_name", "api_params"]),
        (botocore.SEND, ["self", "request"]),
        (botocore.SIGN, ["self", "operation_name", "request"]),
        (botocore.CHECK_HANDLER, ["self", "func"]),
        (botocore.SPEND_RETRY_BUDGET, ["self", "capacity_amount"]),
        (stdlib.IMPORT, ["name"]),
        (stdlib.THREAD_NAME, ["name_template"]),
        (stdlib.TEMPORARY_NAMES, []),
    ],
)
def test_each_patched_place_has_its_parameters(place, parameters):
    assert list(inspect.signature(getattr(*place)).parameters)[: len(parameters)] == parameters


def test_psycopg_has_the_parameters_that_its_patches_take():
    psycopg = pytest.importorskip("psycopg")
    from holdback.private.psycopg import CHECK_OPEN, CONNECT

    for cls in (psycopg.Connection, psycopg.AsyncConnection):
        assert next(iter(inspect.signature(getattr(cls, CONNECT)).parameters)) == "conninfo"
        assert list(inspect.signature(getattr(cls, CHECK_OPEN)).parameters) == ["self"]


def test_botocore_shows_a_programs_own_handlers():
    events = boto3.client("s3").meta.events
    version = botocore.handlers_version(events)
    assert botocore.has_only_stock_handlers(events)
    events.register("before-call.s3.PutObject", lambda **_: None)
    assert botocore.handlers_version(events) is not version
    assert not botocore.has_only_stock_handlers(events)


def test_moto_serves_an_object_that_was_put_directly():
    backend = moto.Backend()
    backend.create_bucket("b")
    bucket = backend.buckets["b"]
    key = backend.put(bucket, "k", b"v", {"content-type": "a/b"}, None, datetime.datetime.min)
    assert (backend.is_plain(bucket), backend.is_simple(key)) == (True, True)
    assert (moto.names(bucket), moto.lookup(bucket, "k")) == (["k"], key)
    headers = {"host": "s3.amazonaws.com", "authorization": "unsigned"}
    status, reply, body = backend.serve("GET", "/b/k", "", headers, b"")
    assert (status, reply["ETag"], body) == (200, key.etag, b"v")


def test_hypothesis_shows_rules_examples_seeds_and_draws():
    @seed(5)
    @example([])
    class Machine(RuleBasedStateMachine):
        @rule(item=Bundle("items"), data=st.data())
        def use(self, item, data): ...

        @invariant()
        def holds(self): ...

    (use,), _, (holds,) = hypothesis.rules_of(Machine)
    assert (holds.function.__name__, hypothesis.chosen_seed(Machine)) == ("holds", 5)
    assert hypothesis.plain_bundle(use.arguments_strategies["item"]).name == "items"
    assert hypothesis.is_data(use.arguments_strategies["data"])
    assert getattr(Machine, hypothesis.EXAMPLES)[0].args == ([],)

    class Simplest(hypothesis.Provider):
        def choose(self, kind, constraints, default):
            return hypothesis.simplest(kind, constraints)

    data, context = hypothesis.test_case(Simplest, False)
    with context:
        assert data.draw(st.tuples(st.integers(3), st.text(min_size=1))) == (3, "0")


def test_cpython_redirects_functions_in_place_and_back():
    def python_function(): ...

    for kind, function in [
        (cpython.BuiltinRedirect, time.time),
        (cpython.CodeRedirect, python_function),
    ]:
        redirect = kind(function, lambda: "redirected")
        redirect.apply()
        during = function()
        redirect.revert()
        assert (during, function() == "redirected") == ("redirected", False)


def test_cpython_sets_attributes_of_types_written_in_c():
    real = vars(datetime.datetime)["ctime"]
    cpython.force_setattr(datetime.datetime, "ctime", lambda _: "replaced")
    during = datetime.datetime.min.ctime()
    cpython.force_setattr(datetime.datetime, "ctime", real)
    assert (during, datetime.datetime.min.ctime()[:3]) == ("replaced", "Mon")


def test_the_standard_library_keeps_its_state_where_we_look():
    class Local(threading.local):
        def __init__(self, *args, **kwargs): ...

    assert cpython.local_arguments(Local(1, b=2)) == ((1,), {"b": 2})
    assert stdlib.thread_target(threading.Thread(target=print)) is print
    with ThreadPoolExecutor(3, "named") as pool, stdlib.pool_like(pool) as copy:
        worker = copy.submit(threading.current_thread).result()
        assert worker.name == "named_0"
        assert stdlib.is_pool_worker(stdlib.thread_target(worker))
    loop = asyncio.new_event_loop()
    (future := loop.create_future()).set_exception(error := ValueError())
    assert stdlib.unseen_exception(future) is error
    assert future.exception() and stdlib.unseen_exception(future) is None
    loop.close()
