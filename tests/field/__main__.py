"""`make field`: every case must reach its verdict within its runs, for each of its seeds."""

import sys

import conftest  # noqa: F401  (dummy credentials)
from tests.field.cases import CASES
from tests.searches import fresh_processes, judge


def main():
    cases = [case for case in CASES if all(word in str(case) for word in sys.argv[1:])]
    wrong = 0
    for case in cases:
        case.install()
    with fresh_processes() as pool:
        jobs = [pool.submit(judge, case, case.runs, range(case.seeds)) for case in cases]
        for case, job in zip(cases, jobs, strict=True):
            verdicts = job.result()
            seen = ", ".join(f"{each.verdict or 'passes'} ({each.runs} runs)" for each in verdicts)
            print(f"{case}: {seen}", flush=True)
            if misses := [each for each in verdicts if each.verdict != case.verdict]:
                wrong += 1
                print(f"Expected {case.verdict or 'a pass'}.\n{misses[0].report}")
    print(f"{len(cases) - wrong} passed, {wrong} failed")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
