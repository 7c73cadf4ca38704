"""Services as they are written at work: a request in a search, against the same one for real."""

import importlib
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import rule

from holdback import Simulation, search
from holdback.engine.machine import Definition
from holdback.engine.session import session
from holdback.search.searcher import Limits, Searcher
from holdback.stores.postgres import server
from tests.benchmarks.measuring import print_table, resident_megabytes, sized
from tests.field.cases import Case
from tests.searches import fresh_processes

RUNS = sized(100, 10)
RELEASES = {
    "django": Case("django==5.2.20", "", None, needs="sqlparse"),
    "fastapi": Case("fastapi==0.170.9", "", None, needs="httpx"),
    "optuna": Case("optuna==4.5.0", "", None, needs="numpy"),
}
SIMULATED_URL = "postgresql+psycopg://shop@db.test/shop"


def load(name, url):
    """Settles which release and which database this process has."""
    sys.path.insert(0, str(RELEASES[name].folder))
    os.environ["DATABASE_URL"] = url
    return importlib.import_module(f"tests.benchmarks.applications.on_{name}")


def machine_of(application, served, database, actions=50):
    """``database`` is how the tables are made: "sqlite", "setup" or "prepare"."""
    if database == "sqlite":
        application.create_tables()

    @settings(stateful_step_count=actions)
    class Service(Simulation):
        faults = ()

        def __init__(self):
            super().__init__()
            if database == "setup":
                self.world.postgres(url=SIMULATED_URL, setup=application.create_tables)
            elif database == "prepare":
                self.world.postgres(url=SIMULATED_URL)
                self.world.prepare(application.create_tables)
            self.nodes = [self.world.node(name, lambda _: application.boot()) for name in "ab"]

        @rule(node=st.integers(0, 1))
        def request(self, node):
            served()
            self.nodes[node].call(application.request, raises=Exception)

    return Service


def cpu_clock(has_server):
    """This process's CPU seconds, with those of the PostgreSQL server that it started."""
    if not has_server:
        return time.process_time
    [[data]] = server.run(server.connect(server.server().conninfo()), "SHOW data_directory")
    main = Path(data, "postmaster.pid").read_text().split()[0]

    def seconds():
        ticks = 0
        for pid in [main, *Path(f"/proc/{main}/task/{main}/children").read_text().split()]:
            try:
                ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:17]))
            except OSError:  # it has just ended
                continue
        return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")

    return seconds


def for_real(name, database, folder):
    url = f"sqlite:///{folder}/real.db"
    if database != "sqlite":
        parts = dict(each.split("=") for each in server.server().conninfo().split())
        created = server.server().create_database()
        url = f"postgresql+psycopg://{parts['user']}@/{created}?host={parts['host']}"
    application, clock = load(name, url), cpu_clock(database != "sqlite")
    application.create_tables()
    client = application.boot()
    application.request(client)
    began = clock()
    for _ in range(5 * RUNS):
        # A thread for each, as in a search and in a threaded server. Django then connects anew.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(application.request, client).result()
    in_threads = clock()
    for _ in range(5 * RUNS):
        application.request(client)
    return (clock() - in_threads) / (5 * RUNS), (in_threads - began) / (5 * RUNS)


def in_a_search(name, database, folder, actions=50):
    """The CPU seconds of a whole search, its first runs included: for a request, and for a run."""
    url = f"sqlite:///{folder}/simulated.db" if database == "sqlite" else SIMULATED_URL
    application, clock = load(name, url), cpu_clock(database != "sqlite")
    counter = iter(range(sys.maxsize))
    machine = machine_of(application, counter.__next__, database, actions)
    search(machine, runs=1, seed=0)
    began, before = clock(), next(counter)
    result = search(machine, runs=RUNS, seed=0)
    assert result.failure is None, result.failure.report
    seconds = clock() - began
    return seconds / (next(counter) - before - 1), seconds / RUNS


def apart(work, *args):
    RELEASES[args[0]].install()
    with fresh_processes(1) as pool, tempfile.TemporaryDirectory() as folder:
        return pool.submit(work, *args[:2], folder, *args[2:]).result()


def services():
    def row(name, database):
        (ours, _), real = apart(in_a_search, name, database), apart(for_real, name, database)
        title = f"{name}, {'SQLite' if database == 'sqlite' else 'PostgreSQL'}"
        return title, f"{ours * 1e3:.1f}", *(f"{ours / each:.1f}" for each in real)

    pairs = [(name, db) for name in ("django", "fastapi") for db in ("sqlite", "setup")]
    print_table(
        ["A request", "In a search, ms", "Times a real one", "Times one in its own thread"],
        (row(*pair) for pair in pairs),
    )


def set_up():
    each_run, once = (apart(in_a_search, "optuna", how, 3)[1] for how in ("prepare", "setup"))
    print_table(
        ["A run of optuna: set up in every run, ms", "With `setup=`, ms", "Ratio"],
        [(f"{each_run * 1e3:.0f}", f"{once * 1e3:.0f}", f"{once / each_run:.2f}")],
    )


def resident_after(name, database, folder, stops):
    application = load(name, f"sqlite:///{folder}/simulated.db")
    machine = machine_of(application, bool, database)
    searcher, rows = Searcher(Definition(machine), seed=0), []
    with session(machine):
        for runs in stops:
            assert searcher.find(Limits(runs, actions=4)) is None
            rows.append((f"{runs:,}", f"{resident_megabytes():.1f}"))
    return rows


def memory():
    rows = apart(resident_after, "django", "sqlite", sized((1000, 10_000, 20_000), (100, 500)))
    print_table(["Runs of the Django service, 4 actions each", "Resident MB"], rows)
