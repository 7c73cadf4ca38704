"""Which of the interpreter's tests count. This is the whole rule.

Every test of MODULES is run as a call on a node. It counts unless:

- the interpreter skips it, or it fails without holdback too;
- it needs a process or a socket: holdback refuses it one, or its source has a word of FORKS;
- it needs C internals: its source has a word of C_INTERNALS.
"""

import inspect
import re

# Of asyncio's, all but those about transports, streams, selectors and subprocesses.
ASYNCIO = """base_events context eager_task_factory events futures futures2 graph locks pep492
    queues runners staggered taskgroups tasks threads timeouts waitfor"""
MODULES = [
    *("test_thread", "test_threading", "test_threading_local", "test_queue"),
    *("test_concurrent_futures", "test_sqlite3"),
    *(f"test_asyncio.test_{name}" for name in ASYNCIO.split()),
]
PROCESS_OR_SOCKET = re.compile(r"Escape: \S+ [\w .]*(process|socket)")
FORKS = re.compile(r"os\.fork|requires_fork|at_fork")
NEEDS_PROCESS = "needs a process or a socket"
C_INTERNALS = re.compile(r"cpython_only|_testcapi|_testinternalcapi|_tstate_lock|ctypes")


def unmet_need(test):
    method = getattr(type(test), test.id().rpartition(".")[2], None)
    try:
        source = inspect.getsource(method)
    except (OSError, TypeError):
        return None
    if FORKS.search(source):
        return NEEDS_PROCESS
    return "needs C internals" if C_INTERNALS.search(source) else None
