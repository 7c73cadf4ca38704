"""The machine, and what runs it: the executor, the search and the shrinker."""
