"""The same small programs, simulated and on real threads, give the same results."""

import asyncio
import concurrent.futures as futures
import contextvars
import queue
import sqlite3
import tempfile
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import simulate

QUICK = settings(max_examples=12, deadline=None, derandomize=True, database=None)
BRIEF = 0.001
LOCK = ("it.acquire(False)", "it.acquire(timeout=BRIEF)", "it.release()")
QUEUE = ("it.put(n, timeout=BRIEF)", "it.put_nowait(n)", "it.get(timeout=BRIEF)")
QUEUE += ("it.get_nowait()", "it.qsize()", "it.empty()")


class Defaults(threading.local):
    def __init__(self, value):
        self.value = value


PRIMITIVES = {
    "Lock": (threading.Lock, *LOCK, "it.locked()", "it.acquire(False, 1)"),
    "RLock": (threading.RLock, *LOCK),
    "Condition": (threading.Condition, *LOCK, "it.wait(BRIEF)", "it.notify()"),
    "Semaphore": (lambda: threading.Semaphore(2), *LOCK),
    "BoundedSemaphore": (lambda: threading.BoundedSemaphore(2), *LOCK),
    "Event": (threading.Event, "it.set()", "it.clear()", "it.is_set()", "it.wait(BRIEF)"),
    "Barrier": (lambda: threading.Barrier(2), "it.wait(BRIEF)", "it.reset()", "it.broken"),
    "Queue": (lambda: queue.Queue(2), *QUEUE, "it.task_done()", "it.full()"),
    "LifoQueue": (queue.LifoQueue, *QUEUE),
    "PriorityQueue": (queue.PriorityQueue, *QUEUE),
    "SimpleQueue": (queue.SimpleQueue, *QUEUE),
    "local": (threading.local, "it.x", "setattr(it, 'x', n)", "delattr(it, 'x')", "{**vars(it)}"),
    "local subclass": (lambda: Defaults(7), "it.value", "setattr(it, 'value', n)"),
    "ContextVar": (lambda: contextvars.ContextVar("v"), "it.get()", "it.set(n) and None"),
    "Future": (futures.Future, "it.set_result(n)", "it.result(BRIEF)", "it.cancel()", "it.done()"),
    "identity": (
        dict,
        "it.setdefault(threading.get_ident(), n)",
        "it.setdefault(threading.current_thread(), n)",
        "threading.current_thread().ident == threading.get_ident()",
        "threading.current_thread() is threading.main_thread()",
    ),
}


def attempt(function, *args):
    try:
        return function(*args)
    except BaseException as error:
        return type(error).__name__


def in_turns(make, script):
    """Runs each expression on the thread that it names, one after the other."""
    it = make()
    with futures.ThreadPoolExecutor(1) as first, futures.ThreadPoolExecutor(1) as second:
        return [
            (first, second)[thread]
            .submit(attempt, eval, code, globals(), {"it": it, "n": n})
            .result()
            for thread, code, n in script
        ]


def agree(program):
    assert simulate(lambda _: program()) == program()


@pytest.mark.long
@pytest.mark.parametrize("name", PRIMITIVES)
@QUICK
@given(data=st.data())
def test_operations_from_two_threads(name, data):
    make, *operations = PRIMITIVES[name]
    step = st.tuples(st.integers(0, 1), st.sampled_from(operations), st.integers(0, 3))
    script = data.draw(st.lists(step, min_size=4, max_size=10))
    agree(lambda: in_turns(make, script))


STATEMENTS = ("BEGIN", "BEGIN IMMEDIATE", "COMMIT", "ROLLBACK", "SELECT count(*) FROM t")
STATEMENTS += ("INSERT INTO t VALUES (1)", "DELETE FROM t")


@pytest.mark.long
@settings(QUICK, max_examples=30)
@given(
    st.sampled_from(["DELETE", "WAL"]),
    st.lists(st.tuples(st.integers(0, 1), st.sampled_from(STATEMENTS)), min_size=5, max_size=12),
)
def test_two_sqlite_connections(journal, script):
    def program(folder):
        both = [sqlite3.connect(f"{folder}/db", timeout=BRIEF, isolation_level=None) for _ in "ab"]
        both[0].executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE t (n)")
        seen = [attempt(lambda db=both[i], s=sql: db.execute(s).fetchall()) for i, sql in script]
        return seen, [(db.in_transaction, db.close()) for db in both]

    with tempfile.TemporaryDirectory() as folder:
        assert simulate(lambda node: program(node.disk)) == program(folder)


def barrier_and_daemons(numbers):
    barrier, places = threading.Barrier(len(numbers)), queue.Queue()
    threads = [
        threading.Thread(target=lambda: places.put(barrier.wait()), daemon=n > 4) for n in numbers
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    states = [(thread.daemon, thread.is_alive(), attempt(thread.start)) for thread in threads]
    return sorted(places.queue), states


def timers(numbers):
    fired = queue.Queue()
    started = [threading.Timer(1000 if n % 2 else BRIEF, fired.put, [n]) for n in numbers]
    for timer in started:
        timer.start()
    for n, timer in zip(numbers, started, strict=True):
        if n % 2:
            timer.cancel()
        timer.join()
    return sorted(fired.queue)


def producer_and_consumer(numbers):
    changed, waiting, taken = threading.Condition(), [], []

    def consume():
        for _ in numbers:
            with changed:
                changed.wait_for(lambda: waiting)
                taken.append(waiting.pop(0))

    consumer = threading.Thread(target=consume)
    consumer.start()
    for n in numbers:
        with changed:
            waiting.append(n)
            changed.notify()
        time.sleep(BRIEF * (n % 2))
    consumer.join()
    return taken


def pool(numbers):
    with futures.ThreadPoolExecutor(2) as workers:
        jobs = [workers.submit(divmod, 10, n) for n in numbers]
        finished = len(list(futures.as_completed(jobs))), len(futures.wait(jobs).done)
        mapped = list(workers.map(str, numbers))
    return [attempt(job.result) for job in jobs], finished, mapped, attempt(workers.submit, print)


async def interleaving(numbers):
    order, lock, fifo = [], asyncio.Lock(), asyncio.Queue(1)

    async def worker(name, turns):
        for _ in range(turns):
            await asyncio.sleep(0)
        async with lock:
            await fifo.put(name)
        order.append(name)

    workers = asyncio.gather(*(worker(*each) for each in enumerate(numbers)))
    taken = [await fifo.get() for _ in numbers]
    await workers
    return order, taken


async def cancellation(numbers):
    log = []

    async def child(n):
        try:
            await asyncio.sleep(1000 if n % 3 else 0)
            log.append(10 // n)
        except asyncio.CancelledError:
            log.append("cancelled")
            raise

    try:
        async with asyncio.timeout(None) as limit, asyncio.TaskGroup() as group:
            for n in numbers:
                group.create_task(child(n))
            for _ in range(5):
                await asyncio.sleep(0)
            limit.reschedule(asyncio.get_running_loop().time() + BRIEF)
    except Exception as error:
        log.append(type(error).__name__)
    return sorted(map(str, log))


async def threads_from_a_loop(numbers):
    variable, loop = contextvars.ContextVar("v", default=None), asyncio.get_running_loop()
    seen = []
    for n in numbers:
        variable.set(n)
        seen += [
            await asyncio.to_thread(variable.get),
            await loop.run_in_executor(None, variable.get),
        ]

    seen += await asyncio.gather(*(asyncio.to_thread(attempt, divmod, 1, n) for n in numbers * 4))
    (failed,) = await asyncio.gather(asyncio.to_thread(divmod, 1, 0), return_exceptions=True)
    seen.append(type(failed))

    def back_on_the_loop():
        return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, numbers), loop).result()

    return seen, await asyncio.to_thread(back_on_the_loop)


@pytest.mark.long
@pytest.mark.parametrize(
    "program",
    [
        *(barrier_and_daemons, timers, producer_and_consumer, pool),
        *(interleaving, cancellation, threads_from_a_loop),
    ],
)
@settings(QUICK, max_examples=12)
@given(numbers=st.lists(st.integers(0, 9), min_size=1, max_size=5))
def test_programs(program, numbers):
    if asyncio.iscoroutinefunction(program):
        agree(lambda: asyncio.run(program(numbers)))
        assert simulate(lambda _: program(numbers)) == asyncio.run(program(numbers))
    else:
        agree(lambda: program(numbers))
