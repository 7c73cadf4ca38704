"""The cleanup queue: work that no client needs to wait for."""

import logging
import queue
import threading
from collections.abc import Callable

from model.celld.bucket import STORAGE_ERRORS

log = logging.getLogger(__name__)


class CleanupQueue:
    def __init__(self) -> None:
        self._jobs: queue.Queue[Callable[[], None] | None] = queue.Queue()
        self._thread = threading.Thread(target=self._work, name="cleanup", daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def _work(self) -> None:
        while job := self._jobs.get():
            try:
                job()
            except STORAGE_ERRORS:
                log.info("a cleanup failed; the wake scan will find what it left")
