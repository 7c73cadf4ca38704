"""Celery: a job gives its result, run eagerly or by a worker."""

from celery import Celery
from celery.contrib.testing.worker import start_worker
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import invariant, precondition, rule

from holdback import Simulation, eventually

app = Celery("jobs", broker="memory://", backend="cache+memory://")
NOTED = []


@app.task(name="double")
def double(number):
    return 2 * number


@settings(stateful_step_count=8)
class Eager(Simulation):
    """One request at a time in each process, as under a server that forks."""

    def __init__(self):
        super().__init__()
        self.nodes = [self.world.node(name, self.boot) for name in ("web1", "web2")]
        self.jobs = [[], []]

    def boot(self, node):
        app.conf.task_always_eager = True

    def request(self, _):
        return double.delay(21).get()

    def is_free(self, node):
        return all(job.done for job in self.jobs[node])

    @precondition(lambda self: self.is_free(0) or self.is_free(1))
    @rule(node=st.integers(0, 1))
    def job(self, node):
        if self.is_free(node):
            self.jobs[node].append(self.nodes[node].call(self.request))

    @invariant()
    def results_are_right(self):
        assert all(job.result == 42 for jobs in self.jobs for job in jobs if job.returned)


class EagerInThreads(Eager):
    """An eager job forbids `get` through a global, and so forbids it to every other thread."""

    def boot(self, node):
        super().boot(node)
        self.request(None)  # setting a task up for its first use has races of its own

    def is_free(self, node):
        return True


@app.task(name="note", ignore_result=True)
def note(number):
    NOTED.append(number)


@settings(stateful_step_count=5)
class Workers(Simulation):
    faults = ()

    def __init__(self):
        super().__init__()
        self.url, self.sent = self.world.redis().url, 0
        self.web = self.world.node("web", self.connect)
        self.world.node("worker", self.work)

    def connect(self, node):
        app.conf.broker_url = self.url

    def work(self, node):
        self.connect(node)
        running = start_worker(app, pool="solo", perform_ping_check=False)
        running.__enter__()
        return running

    @rule()
    def send(self):
        self.sent += 1
        self.web.call(lambda _, number=self.sent: note.delay(number).id and None)

    @eventually(within=60)
    def each_job_runs_once(self):
        assert sorted(NOTED) == list(range(1, self.sent + 1))
