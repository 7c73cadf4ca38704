"""MemoryStorage admits 3 hits under a limit of 2."""

import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from limits import parse, storage, strategies


def confirm(name):
    held, go = threading.Event(), threading.Event()

    class Counts(Counter):
        def pop(self, *args):
            if threading.current_thread() is not threading.main_thread() and args[0] == key:
                held.set()
                go.wait()
            return super().pop(*args)

    store, limit = storage.MemoryStorage(), parse("2/hour")
    store.storage, key = Counts(), limit.key_for("k")
    if name != "fixed-window":
        key = store.sliding_window_keys(key, 3600, time.time())[1]
    limiter = strategies.STRATEGIES[name](store)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(limiter.hit, limit, "k")
        held.wait()
        admitted = [limiter.hit(limit, "k"), limiter.hit(limit, "k")]
        go.set()
        assert [*admitted, first.result()] == [True] * 3


def confirm_moving_window():
    """Each thread makes its own lock for the new key, and then counts before any has added."""
    limiter = strategies.MovingWindowRateLimiter(storage.MemoryStorage())
    meeting_places = (threading.RLock.__code__, storage.memory.Entry.__init__.__code__)
    barrier = threading.Barrier(3, timeout=30)

    def meet(frame, event, _):
        if event == "call" and frame.f_code in meeting_places:
            barrier.wait()

    with ThreadPoolExecutor(3, initializer=sys.setprofile, initargs=[meet]) as pool:
        assert all(pool.map(limiter.hit, [parse("2/hour")] * 3, "kkk"))


confirm_moving_window()
confirm("fixed-window")
confirm("sliding-window-counter")
