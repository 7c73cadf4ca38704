"""Points on plain memory.

A few traced runs show which variables two threads of a process use without a common lock. Only
those accesses become points, in every run from then on.
"""
