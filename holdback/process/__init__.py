"""What a node has as a process. Importing this registers the patches."""

from holdback.process import (  # noqa: F401
    clock,
    entropy,
    event_loop,
    exits,
    files,
    guards,
    imports,
    locks,
    network,
    numpy_random,
    pools,
    signals,
    thread_locals,
    threads,
    time_travel,
)
