"""An application with every kind of process state. Each function changes one, and tells of it."""

import array
import collections
import functools
import io
import itertools
import logging
import os
import queue
import random
import sys
import threading
import warnings
import weakref

NUMBER, LIST, SET, DICT = 0, [0], {0}, {0: 0}
NESTED = {"a": ({"b": []},)}
FREE, BUSY = ["x"], []
DEQUE, RECENT = collections.deque(maxlen=3), collections.OrderedDict.fromkeys(range(3))
TALLY, GROUPS = collections.Counter(), collections.defaultdict(list)
BYTES, ARRAY = bytearray(b"0"), array.array("i")
IDS, RANDOM = itertools.count(7), random.Random(1)
LOCK, RLOCK, SLOTS = threading.Lock(), threading.RLock(), threading.Semaphore(2)
EVENT, QUEUE, SIMPLE = threading.Event(), queue.Queue(), queue.SimpleQueue()
WEAK = weakref.WeakSet()


class Plain:
    made = 0
    instance = None

    def __init__(self):
        self.total = 0


class Other(Plain):
    pass


class Slotted:
    __slots__ = ("last", "total")


PLAIN, SLOTTED, SHIFTING = Plain(), Slotted(), Plain()


def a_global(n):
    global NUMBER
    NUMBER += n
    return NUMBER


def a_new_global(n):
    return globals().pop("NEW", None) if n else globals().setdefault("NEW", 1)


def containers(n):
    LIST.append(n)
    SET.symmetric_difference_update({n})
    DICT[n] = DICT.pop(next(iter(DICT)))
    NESTED["a"][0]["b"].append(n)
    return LIST, sorted(SET), DICT, NESTED


def a_move(_):
    BUSY.append(FREE.pop()) if FREE else FREE.append(BUSY.pop())
    return FREE, BUSY


def special_containers(n):
    DEQUE.append(n)
    RECENT.move_to_end(n)
    TALLY[n] += 1
    GROUPS[n].append(n)
    BYTES.append(n)
    ARRAY.append(n)
    return DEQUE, RECENT, TALLY, GROUPS, BYTES, ARRAY


def attributes(n):
    PLAIN.total += n
    SLOTTED.total = getattr(SLOTTED, "total", 0) + n
    SHIFTING.__class__, was = (Plain, Other)[n % 2], type(SHIFTING)
    return PLAIN.total, SLOTTED.total, was


def class_attributes(n):
    Plain.made += 1
    if is_first := Plain.instance is None:
        Plain.instance = Plain()
        WEAK.add(Plain.instance)
    if n == 2:
        Plain.__bool__ = lambda _: False
    return Other.made, is_first, bool(PLAIN), len(WEAK)


def _make_closure():
    total = 0

    def a_closure(n):
        nonlocal total
        total += n
        return total

    return a_closure


a_closure = _make_closure()


def on_a_function(n, seen=[]):  # noqa: B006
    seen.append(n)
    on_a_function.calls = getattr(on_a_function, "calls", 0) + 1
    return seen, on_a_function.calls


@functools.lru_cache(maxsize=2)
def _bounded(n, *, scale):
    return [n * scale]


@functools.cache
def _unbounded(n):
    return []


_bounded(0, scale=2).append("from the import")


def caches(n):
    _bounded(n, scale=2).append(1)
    _unbounded(n).append(1)
    return _bounded(n, scale=2), _unbounded(n), _bounded.cache_info(), _unbounded.cache_info()


def counters(_):
    return next(IDS), RANDOM.random()


def locks(n):
    if n == 0 and LOCK.locked():
        LOCK.release()
    with RLOCK:
        return LOCK.acquire(blocking=False), SLOTS.acquire(blocking=False)


def queues(n):
    was_set = EVENT.is_set()
    EVENT.set() if n else EVENT.clear()
    QUEUE.put(n)
    SIMPLE.put(n)
    return was_set, QUEUE.qsize(), SIMPLE.qsize(), n == 2 and SIMPLE.get()


def environment(n):
    was = os.environ.pop("SHARD", None)
    if n:
        os.environ["SHARD"] = str(n)
    return was


def log_settings(n):
    log = logging.getLogger("shop.orders")
    was = log.isEnabledFor(logging.INFO), len(log.handlers)
    logging.getLogger("shop").setLevel(10 + 10 * n)
    log.addHandler(logging.NullHandler())
    return was


def warning_filters(n):
    if n:
        warnings.simplefilter(("error", "ignore")[n - 1], BytesWarning)
    try:
        warnings.warn("careful", BytesWarning, stacklevel=1)
    except BytesWarning:
        return "raised"
    return "quiet"


class Output(io.StringIO):
    pass


def streams(n):
    was = sys.stdout.getvalue() if isinstance(sys.stdout, Output) else None
    sys.stdout = Output(f"{was} {n}")
    return was


OPERATIONS = [
    *(a_global, a_new_global, containers, a_move, special_containers, attributes),
    *(class_attributes, a_closure, on_a_function, caches, counters, locks, queues),
    *(environment, log_settings, warning_filters, streams),
]
