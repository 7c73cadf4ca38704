"""`make field`: every case must reach its verdict within its runs, for each of its seeds."""

import os
import sys

import conftest  # noqa: F401  (dummy credentials)
from tests.field.cases import CASES
from tests.field.recipes import RECIPES, fault_in
from tests.searches import fresh_processes, judge


def main():
    os.environ["PYTHONHASHSEED"] = "0"  # for the workers: some packages walk sets of strings
    cases = [case for case in CASES if all(word in str(case) for word in sys.argv[1:])]
    wrong = 0
    recipes = [each for each in RECIPES if all(word in str(each) for word in sys.argv[1:])]
    for case in [*cases, *(each.packages for each in recipes)]:
        case.install()
    with fresh_processes() as pool:
        jobs = [pool.submit(judge, case, case.runs, range(case.seeds)) for case in cases]
        faults = pool.map(fault_in, recipes)
        for case, job in zip(cases, jobs, strict=True):
            verdicts = job.result()
            seen = ", ".join(f"{each.verdict or 'passes'} ({each.runs} runs)" for each in verdicts)
            print(f"{case}: {seen}", flush=True)
            if misses := [each for each in verdicts if each.verdict != case.verdict]:
                wrong += 1
                print(f"Expected {case.verdict or 'a pass'}.\n{misses[0].report}")
        for recipe, fault in zip(recipes, faults, strict=True):
            print(f"{recipe.application}, {recipe.test}: {fault or 'as expected'}")
            wrong += fault is not None
    print(f"{len(cases) + len(recipes) - wrong} passed, {wrong} failed")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
