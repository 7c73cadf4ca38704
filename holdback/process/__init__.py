"""What a node has as a process. Importing this registers the patches."""

from holdback.process import (  # noqa: F401
    clock,
    entropy,
    event_loop,
    files,
    guards,
    imports,
    locks,
    numpy_random,
    pools,
    thread_locals,
    threads,
    time_travel,
)
