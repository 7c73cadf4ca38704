"""Each life of each node has memory of its own, as a forked process has."""

import asyncio
import importlib
import multiprocessing
import os
import socket
import sys
import threading
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from random import Random
from unittest import mock

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

from holdback import Escape, Nondeterminism, Simulation, call, exhaust, restart, search
from tests.helpers import get, machine, put, results, write
from tests.library import process_state

TWO = ("n1", "n2")


def told(operation, number):
    return repr(process_state.OPERATIONS[operation](number))


class Forked:
    def __init__(self):
        self.pipe, theirs = multiprocessing.Pipe()
        if not (pid := os.fork()):
            try:
                while asked := theirs.recv():
                    theirs.send(told(*asked))
            finally:
                os._exit(0)
        self.pid = pid

    def ask(self, *asked):
        self.pipe.send(asked)
        return self.pipe.recv()

    def end(self):
        self.pipe.send(None)
        os.waitpid(self.pid, 0)


def in_real_processes(steps):
    processes, answers = {name: Forked() for name in TWO}, []
    for step in steps:
        if isinstance(step, restart):
            processes[step.node].end()
            processes[step.node] = Forked()
        else:
            node, *asked = step.arguments.values()
            answers.append(processes[node].ask(*asked))
    for process in processes.values():
        process.end()
    return answers


class Operates(machine(nodes=TWO)):
    @rule(node=st.sampled_from(TWO), operation=st.integers(), number=st.integers())
    def operate(self, node, operation, number):
        self.calls.append(self.world.nodes[node].call(lambda _: told(operation, number)))


@pytest.mark.filterwarnings("ignore::BytesWarning", "ignore:.*fork")
@pytest.mark.parametrize("seed", range(3))
def test_nodes_agree_with_forked_processes(seed):
    random, kinds = Random(seed), len(process_state.OPERATIONS)
    steps = [
        restart(random.choice(TWO))
        if random.random() < 0.015
        else call(
            "operate",
            node=random.choice(TWO),
            operation=random.randrange(kinds),
            number=random.randrange(3),
        )
        for _ in range(300)
    ]
    real = in_real_processes(steps)
    assert results(Operates, steps) == real
    assert in_real_processes(steps) == real  # so the replay left nothing behind


LOCK, SEEN, SENT, TOTAL = threading.Lock(), set(), [], 0


def increment(_):
    with LOCK:
        put("n", str(int(get("n")) + 1))


@pytest.mark.parametrize(("nodes", "is_broken"), [(("n1",), False), (TWO, True)])
def test_a_lock_in_a_module_guards_one_node_only(nodes, is_broken):
    class M(machine(nodes=nodes, increment=increment)):
        faults = ()

        @initialize()
        def start(self):
            self.world.prepare(lambda: put("n", "0"))

        @invariant()
        def nothing_is_lost(self):
            assert int(self.bucket.read("n")) >= sum(each.returned for each in self.calls)

    assert bool(search(M, runs=20, seed=0).failure) == is_broken


SENDING = threading.Lock()


def send_once(_):
    global TOTAL
    with SENDING:
        if "invoice" not in SEEN:
            SEEN.add("invoice")
            SENT.append("invoice")
            TOTAL += 1


def count_sent():
    return len(SENT)


class Counts:
    def count(self):
        return len(SENT)


def through_an_import(_):
    from test_memory import TOTAL

    return TOTAL


@pytest.mark.parametrize(
    ("count", "name"),
    [
        (lambda _: len(SENT), "SENT"),
        (lambda _: TOTAL, "TOTAL"),
        (lambda _: count_sent(), "SENT"),
        (lambda _: sum(each.count() for each in [Counts()]), "SENT"),
        (lambda self: len(self.sent), "self.sent"),
        (through_an_import, "test_memory.TOTAL"),
    ],
)
def test_what_a_check_reads_is_shared_and_named_and_the_rest_is_not(count, name):
    class M(machine(nodes=TWO, send=send_once)):
        faults, most = (), 1

        def __init__(self):
            super().__init__()
            self.sent = SENT

        @invariant()
        def is_sent_once(self):
            assert count(self) <= self.most

    assert search(M, seed=0).failure.steps in (
        [call("send"), call("send_2")],
        [call("send_2"), call("send")],
    )
    M.most = 2
    passed = search(M, runs=5, seed=0)
    assert (passed.failure, passed.coverage.shared) == (None, {name})
    assert name in str(passed.coverage)
    assert name in str(exhaust(M, [call("send")], departures=0))
    assert (SEEN, SENT, TOTAL) == (set(), [], 0)


NOTIFY, LOG = mock.Mock(), []


def notify(node):
    NOTIFY(node.name)
    LOG.append(node.name)
    SEEN.add(node.name)


def test_the_test_can_read_an_oracle_after_a_replay():
    M = machine(nodes=TWO, notify=notify)
    M.replay([call("notify"), call("notify_2"), restart("n1"), call("notify")])
    assert [each.args[0] for each in NOTIFY.call_args_list] == LOG == ["n1", "n2", "n1"]
    assert not globals()["SEEN"]


SETTINGS = types.SimpleNamespace(cache=None, mailer=None, is_down=False)


def use_settings(node):
    SETTINGS.cache.append(node.name)
    SETTINGS.mailer.append(node.name)
    return list(SETTINGS.cache), list(SETTINGS.mailer)


def test_nodes_start_from_the_set_up_and_share_what_the_machine_owns():
    class M(machine(nodes=TWO, use=use_settings)):
        def __init__(self):
            super().__init__()
            SETTINGS.cache = ["made"]
            SETTINGS.mailer = self.mailer = []
            self.world.prepare(lambda: SETTINGS.cache.append("prepared"))

    assert results(M, [call("use"), call("use_2")]) == [
        (["made", "prepared", "n1"], ["n1"]),
        (["made", "prepared", "n2"], ["n1", "n2"]),
    ]
    assert globals()["SETTINGS"].cache is None


IS_DOWN = False


def test_what_a_rule_sets_reaches_every_node():
    class M(machine(nodes=TWO, ask=lambda _: IS_DOWN)):
        @rule()
        def break_it(self):
            global IS_DOWN
            IS_DOWN = not IS_DOWN

    steps = [call("ask"), call("break_it"), call("ask"), call("ask_2"), call("break_it")]
    assert results(M, steps) == [False, True, True]


@pytest.fixture
def modules(tmp_path, monkeypatch):
    """Writes modules: a library's if ``installed``."""

    def add(installed=False, **sources):
        folder = tmp_path / ("site-packages" if installed else "project")
        folder.mkdir(exist_ok=True)
        monkeypatch.syspath_prepend(folder)
        for name, source in sources.items():
            write(folder / f"{name}.py", source)
            names.append(name)
        importlib.invalidate_caches()

    names = []
    yield add
    for name in names:
        sys.modules.pop(name, None)


def test_a_library_state_that_changes_for_a_moment_and_only_in_a_late_run(modules):
    source = """
        import time
        ACTIVE = set()
        def exclusively():
            assert not ACTIVE, "another thread of this process is here"
            ACTIVE.add(1)
            time.sleep(1)
            ACTIVE.clear()
    """
    modules(installed=True, guarding=source)
    guarding, runs = importlib.import_module("guarding"), []

    class M(Simulation):
        faults = ()

        def __init__(self):
            super().__init__()
            runs.append(1)
            work = (lambda _: guarding.exclusively()) if len(runs) > 8 else (lambda _: None)
            self.nodes = [self.world.node(name, work) for name in TWO]

        @rule()
        def wait(self): ...

    assert search(M, runs=9, seed=0).failure is None


@pytest.mark.parametrize("installed", [False, True])
def test_a_module_that_a_task_imports_is_imported_once_and_separated(modules, installed):
    modules(installed, registry="NAMES = []")
    modules(installed, lazy="import registry\nregistry.NAMES.append('lazy')\nCALLS = []")
    importlib.import_module("registry")

    def use(node):
        import registry

        registry.NAMES.append(node.name)
        import lazy

        lazy.CALLS.append(1)
        return sorted(registry.NAMES), len(lazy.CALLS), lazy

    for _ in range(2):
        assert results(machine(nodes=TWO, use=use), [call("use"), call("use_2")]) == [
            (["lazy", name], 1, sys.modules["lazy"]) for name in TWO
        ]


def test_an_import_that_depends_on_its_process_is_made_in_each(modules):
    modules(
        configured="import os\nSHARD = os.environ['SHARD']",
        catalog="MODELS = None",
        models="import catalog\ncatalog.MODELS.append('order')",
    )
    catalog = importlib.import_module("catalog")

    def by_environment(node):
        os.environ["SHARD"] = node.name
        return importlib.import_module("configured").SHARD

    def by_registry(_):
        catalog.MODELS = []
        importlib.import_module("models")
        return catalog.MODELS

    for boot, expected in ((by_environment, list(TWO)), (by_registry, [["order"]] * 2)):
        M = machine(nodes=TWO, boot=boot, ask=lambda app: app)
        assert results(M, [call("ask"), call("ask_2")]) == expected
    assert not {"configured", "models"} & sys.modules.keys()


def test_a_seed_repeats_its_search_in_one_interpreter(modules):
    source = """
        import time
        TAKEN = []
        def take():
            TAKEN.append(1)
            time.sleep(1)
    """
    modules(installed=True, taking=source)
    taking = importlib.import_module("taking")
    M = machine(nodes=TWO, take=lambda _: taking.take())
    first, second = (str(search(M, runs=8, seed=3).coverage) for _ in range(2))
    assert first == second


def test_a_finalizer_of_a_lasting_object_ends_with_its_process():
    M = machine(run=lambda _: weakref.finalize(Tag, print))
    assert not results(M, [call("run")])[0].alive


TICKS = []


def test_what_a_real_thread_does_meanwhile_is_kept():
    asked, done = os.pipe(), os.pipe()

    def outside():
        os.write(done[1], b".")
        os.read(asked[0], 1)
        TICKS.append(1)
        os.write(done[1], b".")

    def run(_):
        os.write(asked[1], b".")
        os.read(done[0], 1)
        time.sleep(1)

    (thread := threading.Thread(target=outside)).start()
    os.read(done[0], 1)
    machine(nodes=TWO, run=run).replay([call("run")])
    thread.join()
    for descriptor in (*asked, *done):
        os.close(descriptor)
    assert globals()["TICKS"] == [1]


NUMBERS = (number for number in range(10**6))


def names_by_generator(_):
    put(f"k{next(NUMBERS)}")


def test_nondeterminism_names_the_object_that_cannot_be_put_back():
    with pytest.raises(Nondeterminism, match=r"(?s)`NUMBERS`, at .*next\(NUMBERS\).*an iterator"):
        search(machine(run=names_by_generator), seed=0)


def test_nondeterminism_names_a_native_object(modules):
    modules(
        jitter="import numpy\nRNG = numpy.random.default_rng(1)\ndef pause(): return RNG.random()"
    )
    pytest.importorskip("numpy")
    jitter = importlib.import_module("jitter")
    with pytest.raises(Nondeterminism, match=r"(?s)`RNG.random`, at .*jitter.py:3.*native code"):
        search(machine(run=lambda _: time.sleep(jitter.pause())), seed=0)


def test_nondeterminism_hides_no_failure_and_no_escape():
    def fails(_):
        names_by_generator(_)
        raise KeyError

    error = search(machine(run=fails), seed=0).failure.error
    assert isinstance(error, KeyError)
    assert "`NUMBERS`" in error.__notes__[0]
    attempts = []

    def escapes_once(_):
        attempts.append(1)
        if len(attempts) == 1:
            socket.getaddrinfo("mail.test", 25)

    with pytest.raises(Escape):
        search(machine(run=escapes_once), seed=0)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_crash_may_come_between_an_error_and_its_reading(is_async):
    def in_a_pool(_):
        future = ThreadPoolExecutor().submit(int, "x")
        time.sleep(1)
        future.exception()

    async def in_a_task(_):
        task = asyncio.create_task(asyncio.to_thread(int, "x"))
        await asyncio.sleep(1)
        task.exception()

    M = machine(run=in_a_task if is_async else in_a_pool)
    assert results(M, [call("run"), restart("n1")]) == [None]


class Tag:
    def __init__(self, name):
        self.name = name


class Named:
    pass


class Word(Named, str):
    pass


def puts_in_a_sets_order(_):
    assert {"a": 1}[Word("a")]
    PADDING.append([Tag("") for _ in range(len(PADDING) % 7)])
    for tag in {Tag(name) for name in "abcdefgh"}:
        put(tag.name)


def test_a_set_of_objects_that_are_hashed_by_address_does_not_end_a_search():
    class M(machine(run=puts_in_a_sets_order)):
        faults = ()

        def teardown(self):
            assert PADDING is not None  # so that it is kept, and moves the addresses

    assert search(M, runs=12, seed=0).failure is None
    assert "__hash__" not in vars(Tag)


PADDING = []


def test_a_pool_of_the_set_ups_threads_is_dropped_as_at_a_fork():
    def borrow():
        return anyio.run(anyio.to_thread.run_sync, int)

    anyio = pytest.importorskip("anyio")

    class M(machine(run=lambda _: borrow())):
        def __init__(self):
            super().__init__()
            self.world.prepare(borrow)

    assert results(M, [call("run")]) == [0]
