"""Finds celld's alarm race by search, then replays it against the fix."""

import sys

from holdback import search
from machines.alarms import Alarms
from machines.catalogue import Reuse


def main() -> None:
    print("Searching the design that reuses wake entries...\n", flush=True)
    failure = search(Reuse, runs=1000, seed=0).failure
    if failure is None:
        sys.exit("The search did not find the race.")
    print(failure.report)
    print(f"Step through it: {failure.save_page('pages')}")
    print("\nReplaying those steps against the fix, which gives each alarm its own entry...")
    Alarms.replay(failure.steps)
    print("It passes, with every step matched.")
    print("\nIn that folder, `pytest -k stateful` runs the whole suite.")


if __name__ == "__main__":
    main()
