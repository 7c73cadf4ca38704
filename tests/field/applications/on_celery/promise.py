"""A worker runs a job and the caller gets its result."""

from celery import Celery
from celery.contrib.testing.worker import start_worker

from holdback import simulated


def double(n):
    return 2 * n


@simulated
def test_one_job(world):
    url = world.redis().url
    app = Celery("jobs", broker=url, backend=url)
    app.task(name="double")(double)
    with start_worker(app, pool="solo", perform_ping_check=False):
        assert app.send_task("double", [2]).get(timeout=30) == 4
