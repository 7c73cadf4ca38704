"""Points on plain memory: which accesses are points, and which are not."""

import asyncio
import copy
import dis
import gc
import heapq
import json
import pickle
import queue
import threading
import time
from collections import Counter, deque, namedtuple
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import settings, target
from hypothesis import strategies as st
from hypothesis.stateful import invariant, precondition, rule

from holdback import Deadlock, Simulation, StaleExample, call, exhaust, hold, release, search
from holdback.private import bytecode
from holdback.process.accesses.instrumenting import Body
from tests.classics import held_out, machine_of, programs_in, tuning
from tests.helpers import get, in_threads, machine, put, pytest_in, results, write

TOTAL = 0


class Tally:
    __slots__ = ("n",)


def on_a_global(_):
    def add():
        global TOTAL
        TOTAL += 1

    before = TOTAL
    in_threads(add, add)
    assert before + 2 <= TOTAL


def on_a_cell(_):
    n = 0

    def add():
        nonlocal n
        n += 1

    in_threads(add, add)
    assert n == 2


def on_a_slot(_):
    tally = Tally()
    tally.n = 0

    def add():
        tally.n += 1

    in_threads(add, add)
    assert tally.n == 2


def on_a_class(_):
    class Own(Tally):
        made = 0

    def add():
        Own.made = Own().made + 1

    in_threads(add, add)
    assert Own.made == 2


def on_an_item(_):
    counts = Counter()

    def add():
        counts["a"] += 1

    in_threads(add, add)
    assert counts["a"] == 2


def in_an_argument(_):
    ids = []

    def add():
        ids.append(len(ids))

    in_threads(add, add)
    assert ids == [0, 1]


def by_name(_):
    state = SimpleNamespace()

    def add():
        setattr(state, "n", getattr(state, "n", 0) + 1)  # noqa: B010

    in_threads(add, add)
    assert state.n == 2


def through_a_function(_):
    heap, taken = [1, 9], deque()

    def take():
        if min(heap) < 5:
            taken.append(heapq.heappop(heap))

    in_threads(take, take)
    assert len(taken) == 1


def under_locks_of_their_own(_):
    state = SimpleNamespace(n=0)

    def add():
        with threading.Lock():
            state.n += 1

    in_threads(add, add)
    assert state.n == 2


async def between_a_coroutine_and_a_thread(_):
    state = SimpleNamespace(n=0)

    def add():
        state.n += 1

    async def add_on_the_loop():
        add()

    await asyncio.gather(asyncio.to_thread(add), add_on_the_loop())
    assert state.n == 2


RACES = {
    on_a_global: "TOTAL in add",
    on_a_cell: "n in add",
    on_a_slot: "tally.n in add",
    on_a_class: "Own.made in add",
    on_an_item: "counts[] in add",
    in_an_argument: "ids.append() in add",
    by_name: "setattr(state) in add",
    through_a_function: "heap[] in take",
    under_locks_of_their_own: "state.n in add",
    between_a_coroutine_and_a_thread: "state.n in add",
}


@pytest.mark.parametrize("program", RACES)
def test_a_race_is_found_named_by_its_variable_and_replayed_with_nothing_learned(program):
    codes = program.__code__, in_threads.__code__
    failure = search(machine(run=program), seed=0).failure
    assert hold(f"n1: write {RACES[program]}") in failure.steps
    assert (program.__code__, in_threads.__code__) == codes
    with pytest.raises(AssertionError):
        machine(run=program).replay(failure.steps)


@pytest.mark.long
@pytest.mark.parametrize("program", programs_in(tuning) + programs_in(held_out))
def test_a_classic_is_found_and_its_repair_passes(program):
    assert search(machine_of(program), runs=1000, seed=0).failure is not None
    assert search(machine_of(program, is_repaired=True), runs=40, seed=0).failure is None


LOST = [hold("app: write self.balance in deposit"), call("run")]


def test_the_report_has_the_values_and_the_lines():
    with pytest.raises(AssertionError) as raised:
        machine_of(tuning.Account).replay(LOST)
    rows = [line.split()[1:] for line in raised.value.__notes__[-1].splitlines() if " in " in line]
    assert [(row[0], row[3], row[4]) for row in rows if row[0] in ("read", "write")] == [
        *(("read", "deposit", "100"), ("write", "deposit", "HELD")),
        *(("read", "withdraw", "100"), ("write", "withdraw", "80"), ("write", "deposit", "130")),
    ]
    assert all(row[5].startswith("tuning.py:") for row in rows if row[0] in ("read", "write"))


def test_an_example_outlives_the_fix_and_is_stale_once_the_variable_is_gone():
    machine_of(tuning.Account, is_repaired=True).replay(LOST)
    with pytest.raises(StaleExample, match=r"write self\.balance in deposit"):
        machine_of(tuning.Account).replay([hold("app: write self.sum in deposit"), call("run")])


def test_exhaustive_mode_has_them_too():
    assert exhaust(machine_of(tuning.Account), [call("run")]).failure is not None
    assert exhaust(machine_of(tuning.Account, is_repaired=True), [call("run")]).complete


def test_the_last_of_many_threads_going_first_is_one_step():
    failure = search(machine_of(held_out.TwoStage20), runs=1000, seed=1).failure
    assert len(failure.steps) <= 5


def test_a_deadlock_on_a_pool_of_fifteen():
    def use_two(slots):
        with slots:
            put("k")
            with slots:
                pass

    M = machine(boot=lambda _: threading.Semaphore(15), run=use_two)
    M.faults = ()
    assert isinstance(search(M, runs=300, seed=0).failure.error, Deadlock)


async def add_without_await(state):
    state.n += 1
    return state.n


def test_coroutines_switch_only_at_await_and_nodes_share_nothing():
    class M(machine(boot=lambda _: SimpleNamespace(n=0), run=add_without_await)):
        faults = ()

        @invariant()
        def counts_differ(self):
            counts = [each.result for each in self.calls if each.returned]
            assert len(counts) == len(set(counts))

    assert search(M, seed=0).failure is None


class Fake:
    def __init__(self):
        self.version = 0

    def swap(self, old):
        if is_same := self.version == old:
            self.version = old + 1
        return is_same


class Bookkeeper(Simulation):
    faults = ()

    def __init__(self):
        super().__init__()
        self.fake, self.swaps, self.by_key = Fake(), 0, {}
        self.node = self.world.node("n1", lambda _: SimpleNamespace(store=self.fake))

    @rule()
    def swap(self):
        def swap(app):
            if app.store.swap(app.store.version):
                self.swaps += 1
                self.by_key["k"] = self.by_key.get("k", 0) + 1

        self.node.call(swap)

    @invariant()
    def books_agree(self):
        assert self.swaps == self.by_key.get("k", 0) == self.fake.version


def test_the_machines_records_and_fakes_are_not_explored_and_a_pass_says_so():
    result = search(Bookkeeper, seed=0)
    assert result.failure is None
    assert "Fake.version" in str(result.coverage)


class Bank:
    def __init__(self):
        self.a, self.b, self.lock = 100, 0, threading.Lock()

    def move(self):
        with self.lock:
            self.a -= 1
            self.b += 1

    def peek(self):
        return self.b


def test_an_invariant_does_not_judge_a_half_made_change():
    class M(machine(boot=lambda _: Bank(), move=Bank.move, peek=Bank.peek)):
        faults = ()

        @invariant()
        def nothing_is_lost(self):
            assert all(bank.a + bank.b == 100 for bank in self.nodes[0].apps())

    steps = [hold("n1: write self.b in move"), call("move"), call("peek")]
    assert results(M, steps) == [None, 0]
    assert search(M, seed=0).failure is None


def test_a_wildcard_counts_no_access_and_a_trusted_module_has_none():
    M = machine(run=on_a_cell)
    both = [hold("n1: write n in add"), hold("n1/add: *", nth=2), call("run")]
    with pytest.raises(AssertionError, match="1 == 2"):
        M.replay([*both, release("n1/add: *")])
    M.trusted = (__name__,)
    assert search(M, seed=0).failure is None


@settings(stateful_step_count=12)
class Staged(Simulation):
    """Two workers take over a job, once its owner has died and its heartbeat has lapsed."""

    faults = ("crash",)

    def __init__(self):
        super().__init__()
        self.world.bucket("test")
        self.world.prepare(lambda: put("job", "free"))
        self.nodes, self.rescues = [self.world.node(name, id) for name in "ab"], []
        self.calls = [None, None]

    def work(self, _):
        state = get("job").decode()
        if state == "free":
            put("job", str(time.time()))
            time.sleep(5)
            put("job", "free")
        elif time.time() > float(state) + 20:
            put("job", "free")
            self.rescues.append(state)

    @rule(n=st.integers(0, 1))
    def start(self, n):
        if self.calls[n] is None or self.calls[n].done:
            self.calls[n] = self.nodes[n].call(self.work)

    @invariant()
    def a_job_is_rescued_once(self):
        assert len(self.rescues) == len(set(self.rescues))


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_a_bug_in_stages_is_reached(seed):
    assert search(Staged, runs=300, seed=seed).failure.promise == "a_job_is_rescued_once"


@pytest.mark.parametrize("is_steered", [False, True])
def test_target_steers_the_search(is_steered):
    class Combination(Simulation):
        faults, right = (), 0

        @precondition(lambda self: self.right < 8)
        @rule(digit=st.integers(0, 3))
        def dial(self, digit):
            self.right = self.right + 1 if digit == (3, 1, 0, 2, 1, 3, 2, 0)[self.right] else 0
            if is_steered:
                target(self.right)
            assert self.right < 8

    assert (search(Combination, runs=400, seed=0).failure is not None) == is_steered


def test_probes_at_every_site_change_nothing():
    seen = []

    class Probe:
        def __contains__(self, operands):
            seen.append(len(operands))

    def probes(site):
        yield site.index, bytecode.Insertion(Probe(), site.depths, site.cell)

    modules = (copy, pickle, json.decoder, json.encoder, asyncio.tasks, asyncio.taskgroups)
    owners = [each for m in modules for each in (m, *vars(m).values()) if hasattr(each, "__dict__")]
    functions = {f for each in owners for f in vars(each).values() if type(f) is type(in_threads)}
    before = {function: function.__code__ for function in functions}

    async def gathered():
        async with asyncio.TaskGroup() as group:
            first = group.create_task(asyncio.wait_for(asyncio.sleep(0, 1), 5))
        return await asyncio.gather(first, asyncio.sleep(0, 2))

    value = {"a": [1, 2.5, {"b": None}], "c": "é" * 300}
    try:
        for function, code in before.items():
            function.__code__ = Body(code, function.__globals__).variant(lambda b: b.sites, probes)
            assert {*function.__code__.co_positions()} == {*code.co_positions()}
        assert pickle._loads(pickle._dumps(copy.deepcopy(value))) == value
        assert json.loads("".join(json.JSONEncoder(indent=1).iterencode(value))) == value
        assert asyncio.run(gathered()) == [1, 2]
    finally:
        for function, code in before.items():
            function.__code__ = code
    assert len(seen) > 1000


COVERED = """
    from hypothesis.stateful import rule
    from holdback import Simulation

    class Box:
        last = None

        def put(self):
            if self.last is None:
                self.last = 1

    class M(Simulation):
        def __init__(self):
            super().__init__()
            self.node = self.world.node("n1", lambda node: Box())

        @rule()
        def put(self):
            self.node.call(Box.put)

    TestM = M.TestCase
"""


def test_coverage_sees_the_lines_and_branches_of_probed_code(tmp_path):
    write(tmp_path / "test_it.py", COVERED)
    done = pytest_in(tmp_path, "--cov=test_it", "--cov-branch", "--cov-fail-under=100")
    assert done.returncode == 0, done.stdout


def by_a_pool(add):
    with ThreadPoolExecutor(2) as pool:
        pool.map(add, range(2))


def by_workers(add):
    jobs = queue.Queue()
    for each in (1, 1, None, None):
        jobs.put(each)
    in_threads(*[lambda: [add(each) for each in iter(jobs.get, None)]] * 2)


@pytest.mark.parametrize("share_out", [by_a_pool, by_workers])
def test_jobs_race_even_if_one_worker_mostly_takes_them_all(share_out):
    def run(_):
        counts = {"n": 0}

        def add(_):
            counts["n"] += 1

        share_out(add)
        assert counts["n"] == 2

    M = settings(stateful_step_count=1)(machine(run=run))
    assert all(search(M, runs=100, seed=seed).failure for seed in range(3))


def test_a_program_that_has_frozen_its_objects_is_searched_like_any_other():
    gc.freeze()
    try:
        assert search(machine_of(tuning.Account), runs=100, seed=0).failure is not None
    finally:
        gc.unfreeze()


def test_many_named_tuples_do_not_cut_tracing_short():
    pair = namedtuple("Pair", "left right")
    M = machine(
        work=lambda _: [pair(n, n) for n in range(3000)] and list(dis.get_instructions(put))
    )
    assert not search(M, runs=4, seed=0).coverage.cut_short
