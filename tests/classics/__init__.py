"""Concurrency bugs on plain attributes, in the shapes of SCTBench (Thomson and others, 2014).

Each class is some threads and a final check. Its ``guard`` does nothing, and in the repaired form
it is a lock. `tuning.py` was used to choose the search's odds, and `held_out.py` was not.
"""

import contextlib
import threading

from hypothesis import settings
from hypothesis.stateful import precondition, rule

from holdback import Simulation


class Program:
    def __init__(self, is_repaired=False):
        self.guard = threading.RLock() if is_repaired else contextlib.nullcontext()
        self.is_repaired = is_repaired
        self.set_up()

    def check(self):
        pass


def run_threads(program):
    threads = [threading.Thread(target=body) for body in program.threads()]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    program.check()


def machine_of(cls, is_repaired=False):
    @settings(stateful_step_count=4)
    class Classic(Simulation):
        faults = ()

        def __init__(self):
            super().__init__()
            self.node = self.world.node("app", lambda node: cls(is_repaired))
            self.has_run = False

        @precondition(lambda self: not self.has_run)
        @rule()
        def run(self):
            self.has_run = True
            self.node.call(run_threads)

    return Classic


def programs_in(module):
    found = (each for each in vars(module).values() if isinstance(each, type))
    return [cls for cls in found if hasattr(cls, "threads") and cls.__module__ == module.__name__]
