"""Which of the interpreter's tests count. This is the whole rule.

Every test of MODULES is run as a call on a node. It counts unless:

- the interpreter skips it, or it fails without holdback too;
- it needs a process: holdback refuses it one, or its source has a word of FORKS;
- it names an outside host, which holdback refuses to look up or to reach;
- it needs C internals: its source has a word of C_INTERNALS.
"""

import inspect
import re

# Of asyncio's, all but those about mock transports, TLS, sendfile, selectors and subprocesses.
ASYNCIO = """base_events context eager_task_factory events futures futures2 graph locks pep492
    queues runners server sock_lowlevel staggered streams taskgroups tasks threads timeouts
    waitfor"""
MODULES = [
    *("test_thread", "test_threading", "test_threading_local", "test_queue"),
    *("test_concurrent_futures", "test_sqlite3"),
    *(f"test_asyncio.test_{name}" for name in ASYNCIO.split()),
]
FORKS = re.compile(r"os\.fork|requires_fork|at_fork")
NEEDS_PROCESS = "needs a process"
REFUSALS = {
    NEEDS_PROCESS: re.compile(r"Escape: \S+ [\w .]*process"),
    "names an outside host": re.compile(r"Escape: .*neither a node nor a store", re.DOTALL),
}
C_INTERNALS = re.compile(r"cpython_only|_testcapi|_testinternalcapi|_tstate_lock|ctypes")


def refused_need(details):
    return next((need for need, words in REFUSALS.items() if words.search(details)), None)


def unmet_need(test):
    method = getattr(type(test), test.id().rpartition(".")[2], None)
    try:
        source = inspect.getsource(method)
    except (OSError, TypeError):
        return None
    if FORKS.search(source):
        return NEEDS_PROCESS
    return "needs C internals" if C_INTERNALS.search(source) else None
