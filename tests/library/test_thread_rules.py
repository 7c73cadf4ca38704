"""What threads may and may not do is the same on a node as in a real process."""

import asyncio
import math
import multiprocessing.dummy
import multiprocessing.util
import os
import queue
import sqlite3
import sys
import threading
import time
import weakref
from concurrent.futures import Future, as_completed
from multiprocessing.pool import ThreadPool

import pytest

from holdback import Deadlock, Escape, advance, call, hold, outage, release, search
from tests.helpers import machine, put, results, simulate
from tests.library.signal_programs import attempt, in_a_thread

BRIEF = 0.005


def impossible_timeouts():
    def join(timeout):
        (thread := threading.Thread(target=done.wait)).start()
        thread.join(timeout)

    done, lock = threading.Event(), threading.Lock()
    waits = [done.wait, join, time.sleep, Future().result]
    waits += [lambda t: lock.acquire(timeout=t), lambda t: threading.RLock().acquire(timeout=t)]
    waits += [lambda t, q=q: q().get(timeout=t) for q in (queue.Queue, queue.SimpleQueue)]
    waits += [lambda t: threading.Semaphore(0).acquire(timeout=t)]
    seen = [attempt(wait, timeout) for wait in waits for timeout in (math.inf, 1e100, -2, "1")]
    done.set()
    return seen


def deadlines_pass():
    return [attempt(list, as_completed([Future()], timeout)) for timeout in (0, BRIEF, 2**-8)]


def sqlite_in_the_wrong_thread():
    db = sqlite3.connect(":memory:")
    cursor = db.execute("SELECT 1")
    uses = (db.cursor, db.commit, db.close, cursor.fetchone, cursor.fetchall, cursor.close)
    seen = [in_a_thread(use) for use in uses], cursor.fetchall(), cursor.close()
    return seen, attempt(cursor.executescript, "SELECT 1"), db.close()


def the_main_thread():
    def look():
        main = threading.main_thread()
        return main is threading.current_thread(), main.name, main.is_alive(), main is mine

    mine = threading.current_thread()
    return look(), in_a_thread(look), in_a_thread(lambda: mine in threading.enumerate())


def states_of_a_thread():
    class Unready(threading.Thread):
        def __init__(self):
            pass

    go = threading.Event()
    thread = threading.Thread(target=go.wait)
    seen = [attempt(thread.join), attempt(Unready().start), "initial" in repr(thread)]
    thread.start()
    seen += [attempt(setattr, thread, "daemon", True), "started" in repr(thread)]
    go.set()
    thread.join()
    seen.append("stopped" in repr(thread))
    reference = weakref.ref(thread)
    del thread
    return seen, reference()


def loops_of_threads():
    def set_and_unset():
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        found = asyncio.get_event_loop() is loop, in_a_thread(asyncio.get_event_loop)
        asyncio.set_event_loop(None)
        loop.close()
        return found, attempt(asyncio.get_event_loop)

    return in_a_thread(asyncio.get_event_loop), in_a_thread(set_and_unset)


def a_loop_in_debug_mode_checks_its_thread():
    async def main():
        return await asyncio.to_thread(attempt, asyncio.get_running_loop().call_soon, int)

    return asyncio.run(main(), debug=True)


def locals_end_with_their_thread():
    class Connection:
        def __del__(self):
            with threading.Lock():
                closed.append(threading.get_ident() == thread.ident)

    local, closed = threading.local(), []
    thread = threading.Thread(target=lambda: setattr(local, "it", Connection()))
    thread.start()
    thread.join()
    first = closed[:]
    local.it = Connection()
    local = None
    return first, closed


def locals_with_classes_of_their_own():
    class Local(threading.local):
        __slots__ = ("shared",)
        default, double = "of the class", property(lambda self: self.owner * 2)

        def __init__(self, pause):
            self.claim()
            time.sleep(pause)

        def claim(self):
            made.append(1)
            self.owner = threading.get_ident()

        def __getattr__(self, name):
            return f"no {name}"

    def look():
        own = vars(local)
        time.sleep(BRIEF)
        is_mine = own["owner"] * 2 == local.double == threading.get_ident() * 2
        seen.append((is_mine, local.default, local.shared, local.other))
        seen.append((attempt(setattr, local, "double", 1), attempt(delattr, local, "default")))

    made, seen = [], []
    local = Local(BRIEF)
    local.shared = local.other = local.default = "of main"
    threads = [threading.Thread(target=look) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    return len(made), sorted(seen, key=str), local.default


def pools_of_multiprocessing():
    seen = []
    for make in (ThreadPool, multiprocessing.dummy.Pool):
        with make(2, seen.append, ["started"]) as pool:
            found = [pool.map(abs, range(-5, 5)), pool.starmap(divmod, [(7, 2)])]
            found += [list(pool.imap(str, "ab")), sorted(pool.imap_unordered(str, "ab"))]
            found += [attempt(pool.apply, divmod, (1, 0))]
            go = threading.Event()
            waiting = pool.apply_async(go.wait, callback=found.append)
            found.append(attempt(waiting.get, BRIEF))
            go.set()
            pool.close()
            pool.join()
        seen += [found, attempt(pool.map, abs, [1])]
    return seen, attempt(ThreadPool, 0)


@pytest.mark.parametrize(
    "program",
    [
        *(deadlines_pass, sqlite_in_the_wrong_thread),
        *(impossible_timeouts, states_of_a_thread, loops_of_threads),
        *(a_loop_in_debug_mode_checks_its_thread, locals_end_with_their_thread),
        *(locals_with_classes_of_their_own, pools_of_multiprocessing),
    ],
)
def test_like_real_threads(program):
    assert simulate(lambda _: program()) == program()


def test_the_helper_processes_of_multiprocessing_are_refused():
    command = [os.fsencode(sys.executable), b"-c", b""]
    with pytest.raises(Escape, match="starts a process"):
        simulate(lambda _: multiprocessing.util.spawnv_passfds(command[0], command, []))


def test_a_lock_of_multiprocessing_needs_no_helper_process():
    assert simulate(lambda _: multiprocessing.get_context("spawn").Lock().acquire())


def test_a_call_is_the_main_thread():
    seen = simulate(lambda _: the_main_thread())
    assert seen == ((True, "MainThread", True, True), (False, "MainThread", True, True), True)


def test_the_main_thread_outlasts_the_boot():
    def watch():
        time.sleep(1)
        seen.append((threading.main_thread().is_alive(), threading.active_count()))

    seen = []
    machine(boot=lambda _: threading.Thread(target=watch).start(), run=id).replay([])
    assert seen == [(True, 2)]


@pytest.mark.parametrize("safely", [True, False])
def test_a_loop_that_a_thread_does_not_wake_safely_sleeps_on(safely):
    async def run(_):
        event, loop, began = asyncio.Event(), asyncio.get_running_loop(), time.monotonic()
        schedule = loop.call_soon_threadsafe if safely else loop.call_soon
        threading.Timer(1, schedule, [event.set]).start()
        loop.call_later(30, int)
        await event.wait()
        return round(time.monotonic() - began)

    assert simulate(run) == (1 if safely else 30)


def test_a_call_may_touch_the_nodes_loop_but_not_a_threads():
    M = machine(boot=lambda _: asyncio.Event(), wait=asyncio.Event.wait, set=asyncio.Event.set)
    assert results(M, [call("wait"), call("set")]) == [True, None]

    def run(_):
        event = asyncio.Event()
        thread = threading.Thread(target=asyncio.run, args=[event.wait()])
        thread.start()
        time.sleep(1)
        event.set()
        thread.join()

    with pytest.raises(Deadlock, match="its event loop"):
        simulate(run)


def test_the_programs_hook_hears_of_a_threads_error(monkeypatch):
    monkeypatch.setattr(threading, "excepthook", lambda _: os._exit(1))

    def run(_):
        threading.Thread(target=put, args=["k"]).start()
        time.sleep(1000)

    M = machine(run=run)
    M.replay([outage("n1"), call("run"), advance(100)])
    assert not M.calls[0].returned
    monkeypatch.setattr(threading, "excepthook", lambda _: None)
    with pytest.raises(ZeroDivisionError):
        simulate(lambda _: threading.Thread(target=divmod, args=[1, 0]).start())


def test_search_finds_a_race_in_a_pool_of_multiprocessing():
    def run(_):
        lock, balance = threading.Lock(), [1]

        def withdraw(_):
            with lock:
                enough = balance[0] > 0
            with lock:
                balance[0] -= enough

        with ThreadPool(2) as pool:
            pool.map(withdraw, "ab")
        assert balance == [0]

    failure = search(machine(run=run), seed=0).failure
    assert [type(step) for step in failure.steps] == [hold, call, release]


def test_a_pool_of_multiprocessing_from_before_the_run_works_in_simulated_time():
    def run(_):
        began = time.time()
        pool.apply(time.sleep, [99])
        return round(time.time() - began)

    with ThreadPool(1) as pool:
        assert (simulate(run), pool.map(abs, [-1])) == (99, [1])
