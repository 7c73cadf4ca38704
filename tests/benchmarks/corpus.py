"""How many runs the search needs for each known bug, beside the last release's search."""

import pkgutil
import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from machines.catalogue import FOLLOWER_VARIANTS, VARIANTS
from machines.lease_stages import STAGES
from tests import shapes
from tests.benchmarks.measuring import print_table, sized
from tests.benchmarks.release import COMMIT, hunt, released_tree
from tests.classics import held_out, programs_in, tuning
from tests.field.cases import CASES
from tests.helpers import ROOT

MOST_RUNS, SEEDS = 1000, sized(5, 1)
RELEASED_PACKAGES = ("s3-locks", "persist-queue", "cloudpathlib", "procrastinate")


class Bug(NamedTuple):
    name: str
    # The module, the machine's name there, and the folder of the packages that it needs.
    place: tuple[str, str, str]
    is_held_out: bool
    is_classic: bool = False


def bugs():
    """Of the release's own corpus, every second one is held out."""
    classes = [each for each in [*VARIANTS, *STAGES] if each not in FOLLOWER_VARIANTS]
    places = {each.__name__: (each.__module__, each.__name__, "") for each in classes}
    for module in pkgutil.iter_modules(shapes.__path__):
        places[module.name] = (f"tests.shapes.{module.name}", "Broken", "")
    for case in CASES:
        if case.verdict and not case.is_replayed and case.release.startswith(RELEASED_PACKAGES):
            case.install()
            places[str(case)] = (case.module, case.machine, str(case.folder))
    found = [Bug(*each, bool(number % 2)) for number, each in enumerate(places.items())]
    for cls in programs_in(tuning) + programs_in(held_out):
        place = (cls.__module__, cls.__name__, "")
        found.append(Bug(cls.__name__, place, cls.__module__ == held_out.__name__, True))
    return found[:: sized(1, 7)]


def corpus():
    def measure(bug):
        trees = (ROOT, released) if bug.is_held_out else (ROOT,)
        return [hunt(tree, "runs_to_find", bug.place, MOST_RUNS, SEEDS) for tree in trees]

    def mean(runs):
        return statistics.geometric_mean(each or MOST_RUNS for each in runs)

    def row(bug):
        measured[bug] = jobs[bug].result()
        now, *before = measured[bug]
        return bug.name, sum(map(bool, now)), f"{mean(now):.1f}", *(
            [f"{mean(before[0]):.1f}"] if before else ["tuned on"]
        )  # fmt: skip

    def summary(name, kinds):
        pairs = [v for bug, v in measured.items() if bug.is_held_out and bug.is_classic in kinds]
        now, before = (mean(runs for pair in pairs for runs in pair[side]) for side in (0, 1))
        return name, len(pairs), f"{now:.1f}", f"{before:.1f}", f"{now / before:.2f}"

    measured = {}
    with released_tree() as released, ThreadPoolExecutor(2) as pool:
        jobs = {bug: pool.submit(measure, bug) for bug in bugs()}
        print_table(["Bug", f"Found, of {SEEDS} seeds", "Runs", COMMIT], map(row, jobs))
    groups = {"All": (False, True), "Classics": (True,), "The release's corpus": (False,)}
    print_table(
        ["Held out", "Bugs", "Runs", COMMIT, "Ratio"], (summary(*each) for each in groups.items())
    )
