"""A one-off job runs once, and shutdown waits for it."""

import time

from apscheduler.schedulers.background import BackgroundScheduler

from holdback import simulated


@simulated
def test_each_job_runs_once():
    ran = []
    scheduler = BackgroundScheduler(timezone="UTC")
    scheduler.start()
    for n in range(2):
        scheduler.add_job(ran.append, args=[n])
    time.sleep(1)
    scheduler.shutdown()
    assert sorted(ran) == [0, 1]


@simulated
def test_shutdown_at_once_is_clean():
    scheduler = BackgroundScheduler(timezone="UTC")
    scheduler.start()
    scheduler.add_job(lambda: None)
    scheduler.shutdown()
