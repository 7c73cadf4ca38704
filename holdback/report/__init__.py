"""Shows a run: in the terminal, as an example to keep, and as a page to step through."""
