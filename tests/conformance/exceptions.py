"""The tests that count and do not pass, by the ends of their names, each with the reason."""

import sys

FAILS_THE_RUN = "by design: an exception that ends a thread fails the run"
UNSEEN = "by design: an exception that stays in a pool's future fails the run"
REGISTRY = "it looks into threading's private table of real threads"

EXCEPTIONS = {
    "ThreadRunningTests.test_unraisable_exception": FAILS_THE_RUN,
    "ExceptHookTests.test_excepthook": FAILS_THE_RUN,
    "ExceptHookTests.test_custom_excepthook": FAILS_THE_RUN,
    "ExceptHookTests.test_custom_excepthook_fail": FAILS_THE_RUN,
    "ExceptHookTests.test_original_excepthook": FAILS_THE_RUN,
    "ThreadPoolWaitTests.test_all_completed": UNSEEN,
    "ThreadPoolWaitTests.test_first_exception": UNSEEN,
    "ThreadPoolWaitTests.test_first_exception_some_already_complete": UNSEEN,
    "ThreadPoolExecutorTest.test_default_workers": "by design: a pool has 8 on any machine",
    "ThreadPoolShutdownTest.test_cancel_futures": (
        "it counts on a worker starting before the submitter goes on, which nothing promises"
    ),
    "ThreadTests.test_foreign_thread": REGISTRY,
    "ThreadTests.test_ident_of_no_threading_threads": REGISTRY,
    "ThreadTests.test_limbo_cleanup": "it replaces the private function that starts real threads",
    "InterruptMainTests.test_can_interrupt_tight_loops": "a loop with no point is not preempted",
    "test_futures.*FutureTests.test_wrap_future": (
        "its mock event loop spins with no point and no clock, so the pool's thread never runs"
    ),
    "*EventLoopTests.test_internal_fds": "it looks for the private socket pair that wakes a loop",
    "BaseEventLoopWithSelectorTests.test_create_datagram_endpoint_no_addrinfo": (
        "it mocks asyncio's own import of socket, which the loop's look-ups do not go through"
    ),
    "BaseEventLoopWithSelectorTests.test_log_slow_callbacks": (
        "debug mode does not time callbacks, which take no simulated time unless they wait"
    ),
    "ThreadLocalTest.test_cycle_collection": (
        "a local in a cycle through its own attributes is freed only when its thread ends"
    ),
    "ExtensionTests.test_cursor_executescript_too_large_script": (
        "a script runs as separate statements, each a few characters longer"
    ),
    "OpenTests.test_database_keyword": "a connection is of a subclass that allows weak references",
    "UninitialisedConnectionTests.test_uninit_operations": (
        "closing a connection whose __init__ never ran does not raise"
    ),
    "RegressionTests.test_cursor_constructor_call_check": (
        "a cursor whose __init__ never ran raises TypeError, not ProgrammingError"
    ),
    "RegressionTests.test_recursive_cursor_use": "executemany reads all of its rows first",
}

if sys.version_info >= (3, 13):
    del EXCEPTIONS["ThreadTests.test_ident_of_no_threading_threads"]
    BLAMES_US = "a DeprecationWarning from C names holdback's wrapper, not the caller"
    EXCEPTIONS |= {
        "test_queue.Py*.test_shutdown_*all_methods_in_many_threads": (
            "it spins on its own copy of the queue module, whose operations are not points"
        ),
        "test_sqlite3.*_keyword_args": BLAMES_US,
        "ConnectionTests.test_connect_positional_arguments": BLAMES_US,
        "CursorTests.test_execute_named_param_and_sequence": BLAMES_US,
        "DateTimeTests.test_sqlite_date": BLAMES_US,
        "DateTimeTests.test_sqlite_timestamp": BLAMES_US,
        "ConnectionFactoryTests.test_connection_factory_as_positional_arg": (
            "options are passed on by keyword, so positional ones give no DeprecationWarning"
        ),
        "ConnectionFactoryTests.test_connection_factories": (
            "closing a connection whose __init__ never ran does not raise"
        ),
        "AutocommitAttribute.test_autocommit_*_executescript": (
            "a trace callback sees a script's statements with semicolons around them"
        ),
    }
