"""shutdown() while a one-off job is submitted kills the scheduler thread."""

import threading
import time

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

held, errors = threading.Event(), []
threading.excepthook = lambda args: errors.append(args.exc_type.__name__)


class Late(ThreadPoolExecutor):
    def submit_job(self, *args):
        held.set()
        while scheduler.running:
            time.sleep(0.01)
        super().submit_job(*args)


scheduler = BackgroundScheduler(timezone="UTC", executors={"default": Late()})
scheduler.start()
scheduler.add_job(lambda: None)
held.wait()
scheduler.shutdown()
assert errors == ["JobLookupError"], errors
