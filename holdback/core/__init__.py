"""Tasks, the scheduler, points, steps and the trace. Nothing here names a library or a store."""
