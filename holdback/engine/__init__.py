"""One run: the machine, its world, the executor, and the checks of its history."""
