"""Memory of its own for each process, as if each were a fork of the test's.

Objects keep their identity. The contents of those that change are swapped in place whenever
another process runs.
"""
