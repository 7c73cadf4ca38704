import re
import threading
import time

import boto3
import pytest
from hypothesis.stateful import invariant, precondition, rule

import holdback
from holdback import (
    Deadlock,
    LimitExceeded,
    NeverFinishes,
    Simulation,
    Spinning,
    StaleExample,
    advance,
    call,
    eventually,
    hold,
    release,
    search,
)
from tests.helpers import counter, get, machine, put, results, simulate


def test_a_request_can_be_held_before_its_effect_and_before_its_reply():
    def look(node):
        return M.last.bucket.keys(), M.calls[0].done

    M = machine(write=lambda node: put("k") and None, look=look)
    before = [hold("n1: PUT k"), call("write"), call("look")]
    after = [hold("n1: reply to PUT k"), call("write"), call("look")]
    assert results(M, before)[1] == ([], False)
    assert results(M, after)[1] == (["k"], False)
    assert M.calls[0].returned


def test_nth_and_the_task_name_pick_among_matching_points():
    def twice(node):
        put("k", "1")
        put("k", "2")

    M = machine(twice=twice, other=lambda node: put("k", "3") and None, read=lambda node: get("k"))
    assert results(M, [hold("n1: PUT *", nth=2), call("twice"), call("read")])[1] == b"1"
    steps = [hold("*/twice: PUT k"), call("other"), call("twice"), call("read")]
    assert results(M, steps)[2] == b"3"


def test_an_entry_that_vanishes_and_returns_within_one_call_is_caught():
    def replace(node):
        boto3.client("s3").delete_object(Bucket="test", Key="entry")
        put("entry")

    class Flicker(machine(replace=replace)):
        def __init__(self):
            super().__init__()
            self.world.prepare(lambda: put("entry"))

        @invariant()
        def entry_exists(self):
            assert self.bucket.keys() == ["entry"]

    assert search(Flicker, seed=0).failure.steps == [call("replace")]


def test_the_clock_moves_only_when_told_to():
    def nap(node):
        began = time.time()
        time.sleep(90)
        return time.time() - began

    M = machine(nap=nap, done=lambda node: M.calls[0].done)
    steps = [call("nap"), advance(89), call("done"), advance(1), call("done")]
    assert results(M, steps) == [90, False, True]


def test_a_deadlock_says_who_waits_for_what():
    def take(first, second):
        with first, second:
            pass

    M = machine(
        boot=lambda node: (threading.Lock(), threading.Lock()),
        forward=lambda locks: take(*locks),
        backward=lambda locks: take(*reversed(locks)),
    )
    failure = search(M, seed=0).failure
    assert isinstance(failure.error, Deadlock)
    assert re.search("n1/forward( #2)? waits for the Lock in take", str(failure.error))
    assert "behind n1/backward, which holds that Lock" in str(failure.error)
    assert "with first, second:" in str(failure.error)


def test_a_lock_used_as_a_signal_is_no_deadlock():
    M = machine(
        boot=lambda node: threading.Lock(),
        wait=lambda lock: lock.acquire() and lock.acquire(),
        signal=lambda lock: lock.release(),
    )
    assert results(M, [call("wait"), call("signal")]) == [True, None]


def wait_for_ever(node):
    threading.Event().wait()


def sleep_for_ever(node):
    while True:
        time.sleep(30)


def poll_for_ever(node):
    while not boto3.client("s3").list_objects_v2(Bucket="test")["KeyCount"]:
        pass


@pytest.mark.parametrize(
    ("body", "error"),
    [(wait_for_ever, Deadlock), (sleep_for_ever, NeverFinishes), (poll_for_ever, Spinning)],
)
def test_a_call_that_never_ends_is_reported_with_its_stack(body, error):
    with pytest.raises(error, match=f"in {body.__name__}") as raised:
        simulate(body)
    assert raised.type is error


def test_one_long_sleep_and_an_idle_background_thread_are_fine():
    def run(node):
        threading.Thread(target=wait_for_ever, args=(node,)).start()
        time.sleep(86_400)
        return "rested"

    assert simulate(run) == "rested"


def test_an_exception_in_any_task_fails_the_test_unless_it_is_expected():
    def divide(node):
        return 1 / 0

    with pytest.raises(ZeroDivisionError):
        simulate(lambda node: threading.Thread(target=divide, args=(node,)).start())
    M = machine(divide=divide, raises=ArithmeticError)
    M.replay([call("divide")])
    assert (M.calls[0].done, M.calls[0].returned) == (True, False)
    assert isinstance(M.calls[0].error, ZeroDivisionError)


def test_a_step_that_matches_nothing_is_stale_and_names_the_nearest():
    M = machine(write=lambda node: put("wake/7"))
    with pytest.raises(StaleExample, match=r'nearest real steps were:\n\s+"n1: PUT wake/\*"'):
        M.replay([hold("n1: DELETE wake/*"), call("write"), release("n1: DELETE wake/*")])
    with pytest.raises(StaleExample, match="no earlier hold"):
        M.replay([call("write"), release("n1: PUT *")])
    with pytest.raises(StaleExample, match="no node 'n2'"):
        M.replay([holdback.crash("n2")])


def test_a_step_that_a_fix_delays_is_not_stale():
    def write(lock):
        with lock:
            put("k")

    class Serial(machine(boot=lambda node: threading.Lock(), write=write)):
        @precondition(lambda self: all(each.done for each in self.calls))
        @rule()
        def afterwards(self):
            self.calls.append(self.nodes[0].call(lambda lock: "ran"))

    second = "n1: reply to PUT k"
    steps = [hold("n1: PUT k"), call("write"), hold(second, nth=2), call("write")]
    steps += [release(second), call("afterwards"), release("n1: PUT k")]
    assert results(Serial, steps)[2] == "ran"


@pytest.mark.parametrize(("within", "passes"), [(100, True), (99, False)])
def test_an_eventual_check_gets_its_time_and_no_more(within, passes):
    class Slow(machine(start=lambda node: threading.Timer(100, put, ["k"]).start())):
        @eventually(within=within)
        def written(self):
            assert self.bucket.keys()

    if passes:
        assert Slow.replay([call("start")]).seconds == 100
    else:
        with pytest.raises(AssertionError):
            Slow.replay([call("start")])


def test_limits_are_quick_clear_errors():
    def many_steps(node):
        for number in range(1000):
            put(f"k{number}")

    def many_tasks(node):
        for _ in range(1000):
            threading.Thread(target=time.sleep, args=(1,)).start()

    M = machine(many_steps=many_steps, many_tasks=many_tasks)
    M.max_steps, M.max_tasks = 100, 20
    with pytest.raises(LimitExceeded, match="max_steps"):
        M.replay([call("many_steps")])
    with pytest.raises(LimitExceeded, match="max_tasks"):
        M.replay([call("many_tasks")])


def test_the_steps_are_python_over_the_exported_names():
    Counter = counter()
    failure = search(Counter, seed=0).failure
    assert eval(repr(failure.steps), vars(holdback).copy()) == failure.steps
    assert [step.rule for step in failure.steps if isinstance(step, call)] == ["increment"] * 2
    with pytest.raises(AssertionError):
        Counter.replay(failure.steps)


def test_the_traceback_has_only_the_users_frames():
    error = search(counter(), seed=0).failure.error
    assert error.__traceback__.tb_frame.f_code.co_name == "nothing_is_lost"
    assert error.__traceback__.tb_next is None


def test_a_pass_says_what_it_covered_and_what_never_ran():
    class Partial(Simulation):
        faults = ("crash", "lost_reply")

        def __init__(self):
            super().__init__()
            self.node = self.world.node("n1", lambda node: None)

        @rule()
        def ping(self):
            self.node.call(lambda app: None)

        @precondition(lambda self: False)
        @rule()
        def unreachable(self):
            raise AssertionError

    result = search(Partial, runs=30, seed=0)
    assert (result.runs, result.failure) == (30, None)
    assert result.coverage.holds > 0 < result.coverage.faults["crash"]
    assert str(result.coverage).endswith("never ran: rule unreachable, fault lost_reply")
