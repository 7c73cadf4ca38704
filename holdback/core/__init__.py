"""Tasks, the scheduler, steps and the trace. Nothing here knows Hypothesis or any store."""
