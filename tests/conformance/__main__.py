"""`make conformance`: the interpreter's own tests, each as a call on a node.

python -m tests.conformance [MODULE [WORD...]] runs the modules whose names contain MODULE, and of
those the tests whose names contain every WORD.
"""

import fnmatch
import sys
from collections import Counter

from tests.conformance.exceptions import EXCEPTIONS
from tests.conformance.running import run_module
from tests.conformance.selection import MODULES
from tests.searches import fresh_processes

LEAST_SHARE = 0.99


def reason_for(test):
    matching = (why for name, why in EXCEPTIONS.items() if fnmatch.fnmatch(test, f"*.{name}"))
    return next(matching, None)


def report(module, results):
    """Returns the number of surprises."""
    counts = Counter(result.verdict for result in results)
    print(f"{module}: {counts['passes']} of {counts['passes'] + counts['fails']}", flush=True)
    surprises = 0
    for test, verdict, details in results:
        reason = reason_for(test)
        if verdict == "fails":
            print(f"  {test}: {reason or 'FAILS, and is not listed'}")
            if reason is None:
                print(details[-1500:])
        elif verdict == "passes" and reason:
            print(f"  {test}: PASSES, so take it off the list")
        surprises += verdict == ("passes" if reason else "fails")
    return surprises


def main():
    part, *words = sys.argv[1:] or [""]
    modules = [part] if part in MODULES else [each for each in MODULES if part in each]
    counts, surprises = Counter(), 0
    with fresh_processes(2) as pool:
        jobs = [pool.submit(run_module, module, words) for module in modules]
        for module, job in zip(modules, jobs, strict=True):
            if (results := job.result()) is None:
                print(f"{module}: this interpreter does not have it")
                continue
            surprises += report(module, results)
            counts.update(result.verdict for result in results)
    passed, failed = counts.pop("passes", 0), counts.pop("fails", 0)
    if not passed + failed:
        sys.exit(f"No test ran. Name one of {', '.join(MODULES)}, and use a Python that has them.")
    share = passed / (passed + failed)
    print(f"{passed} of {passed + failed} pass ({share:.1%}). Not counted: {dict(counts)}")
    sys.exit(bool(surprises) or (not sys.argv[1:] and share < LEAST_SHARE))


if __name__ == "__main__":
    main()
