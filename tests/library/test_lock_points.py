"""A lock is a point however it is taken, unless it is a trusted module's own."""

import contextlib
import functools
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from holdback import Deadlock, Simulation, UsageError, call, exhaust, search
from tests.helpers import machine


@contextlib.contextmanager
def by_exit_stack(lock):
    with contextlib.ExitStack() as stack:
        stack.enter_context(lock)
        yield


@contextlib.contextmanager
def by_callback(lock):
    with contextlib.ExitStack() as stack:
        functools.partial(lock.acquire)()
        stack.callback(lock.release)
        yield


def lost_update(guard, make=threading.Lock):
    def increment(app):
        with guard(app.lock):
            seen = app.count
        with guard(app.lock):
            app.count = seen + 1
        app.done += 1
        assert app.count >= app.done

    M = machine(boot=lambda _: types.SimpleNamespace(lock=make(), count=0, done=0), add=increment)
    M.faults = ()
    return M


@pytest.mark.parametrize("guard", [by_exit_stack, by_callback])
@pytest.mark.parametrize(
    "make", [threading.Lock, threading.RLock, threading.Condition, threading.Semaphore]
)
def test_a_lost_update_is_found_by_search_and_by_exhaustion(guard, make):
    M = lost_update(guard, make)
    assert isinstance(search(M, seed=0).failure.error, AssertionError)
    assert isinstance(exhaust(M, [call("add")] * 2).failure.error, AssertionError)


def steps_of(run, **settings):
    M = type("M", (machine(run=run),), settings)
    return [event.what for event in M.replay([call("run")]).trace]


EARLY = threading.Condition(threading.Lock())


def test_so_is_a_method_that_was_bound_early_or_handed_to_a_thread():
    def run(_):
        EARLY.acquire()
        with ThreadPoolExecutor() as pool:
            pool.submit(EARLY.release)
        threading.Timer(1, threading.Event().set).start()

    steps = steps_of(run)
    assert {"Lock.acquire in run", "Lock.release in release", "Event.set in set"} <= set(steps)


@pytest.mark.parametrize("folder", ["site-packages/botocore", "dist-packages", "src"])
def test_trust_goes_by_the_name_of_a_module_and_not_by_its_folder(monkeypatch, folder):
    library = types.ModuleType("mylib.inner")
    source = "def use(lock):\n with lock: pass"
    exec(compile(source, f"/{folder}/inner.py", "exec"), vars(library))
    monkeypatch.setitem(sys.modules, "mylib.inner", library)

    def run(_):
        library.use(threading.Lock())

    assert "Lock.acquire in use" in steps_of(run)
    assert "Lock.acquire in use" in steps_of(run, trusted=("my",))
    assert "Lock.acquire in use" not in steps_of(run, trusted=(*Simulation.trusted, "mylib"))
    with pytest.raises(UsageError, match="tuple of module names"):
        steps_of(run, trusted="mylib")


def dine(_):
    forks = [threading.Lock() for _ in range(3)]

    def philosopher(seat):
        with forks[seat], forks[(seat + 1) % 3]:
            pass

    threads = [threading.Thread(target=philosopher, args=[seat]) for seat in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


@pytest.mark.parametrize("seed", range(4))
def test_a_reported_cycle_is_one_and_its_parties_are_told_apart(seed):
    M = machine(dine=dine)
    M.faults = ()
    failure = search(M, runs=1000, seed=seed).failure
    assert isinstance(failure.error, Deadlock)
    waiters, holders = ([edge[i] for edge in failure.document["cycle"]] for i in (0, 2))
    assert len(set(waiters)) == 3
    assert holders == waiters[1:] + waiters[:1]
    assert set(waiters) <= {lane["label"] for lane in failure.document["lanes"]}
    assert all(f"  {waiter} waits for" in str(failure.error) for waiter in waiters)
