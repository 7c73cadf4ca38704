"""`make bench`. Name sections to run only those: `python -m tests.benchmarks costs race`."""

import re
import sys

import conftest  # noqa: F401  (dummy credentials)
from tests.benchmarks.classics import classics
from tests.benchmarks.corpus import corpus
from tests.benchmarks.costs import costs
from tests.benchmarks.growth import growth
from tests.benchmarks.measuring import print_table, sized
from tests.benchmarks.peers import peers
from tests.benchmarks.release import race, suite
from tests.benchmarks.services import memory, services, set_up
from tests.benchmarks.startup import startup
from tests.benchmarks.stores import stores
from tests.helpers import ROOT, pytest_in


def workers():
    """Runs in the same wall time, through pytest."""

    seconds = sized(30, 5)

    def runs(count):
        test = "tests/test_stateful_alarms.py::TestPerAlarm"
        output = pytest_in(
            ROOT, test, f"-n{count}", f"--holdback-seconds={seconds}", "--holdback-seed=0"
        )
        return sum(int(n.replace(",", "")) for n in re.findall(r"([\d,]+) runs", output.stdout))

    one, two = runs(1), runs(2)
    print_table(
        [f"Runs in {seconds} s: one worker", "Two", "Ratio"], [(one, two, f"{two / one:.2f}")]
    )


SECTIONS = {
    each.__name__: each
    for each in (
        *(costs, stores, services, set_up, growth, race, suite),
        *(peers, classics, corpus, workers, memory, startup),
    )
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - SECTIONS.keys():
        sys.exit(f"No section {unknown.pop()}. There are: {', '.join(SECTIONS)}.")
    for name in sys.argv[1:] or SECTIONS:
        SECTIONS[name]()
