"""Collects garbage so that no run depends on when that happens.

The automatic collector is off, and each run's garbage goes at its end, when its finalisers can no
longer reach the world. Only if memory grows is the collector switched on within a run. It then
spares whatever has a finaliser or a weak reference, so that the program cannot tell. If memory
still grows those go too, and their finalisers run as a dead process's would.
"""

import contextlib
import gc
import itertools
import resource
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from holdback.core.context import active, is_simulating_thread
from holdback.core.scheduler import Process, Task

# Times the peak memory at which each of those two stages begins.
_SPARING, _UNSPARING = 1.3, 2.5
# A run that freed fewer objects than this grew for another reason.
_PILE = 5000


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class Collector:
    def __init__(self) -> None:
        self._runs = itertools.count(1)
        self._baseline = self._modules = 0
        # For this run: the oldest generation that has its objects, and how many were freed.
        self._generation = self._freed = 0
        self._is_ending = False
        # What is spared during one collection, and what only that kept alive.
        self._spared: list[object] = []
        self._kept: list[object] = []
        self._undo = contextlib.ExitStack()

    @contextlib.contextmanager
    def in_charge(self) -> Iterator[None]:
        was_enabled = gc.isenabled()
        gc.disable()
        gc.collect(0)
        self._baseline, self._modules = _peak_memory(), len(sys.modules)
        gc.callbacks.append(self._around_collection)
        try:
            yield
        finally:
            gc.callbacks.remove(self._around_collection)
            (gc.enable if was_enabled else gc.disable)()

    def watch_memory(self) -> None:
        """Call this now and then, from any thread."""
        if len(sys.modules) > self._modules and not gc.isenabled():  # imports leave no pile
            self._baseline, self._modules = _peak_memory(), len(sys.modules)
        elif active.scheduler is not None and _peak_memory() > self._baseline * _SPARING:
            gc.enable()

    def end_run(self) -> None:
        """Mostly looks at just this run's objects, since looking at the older ones is slow."""
        number = next(self._runs)
        due = 2 if number % 2000 == 0 else 1 if number % 20 == 0 else 0
        if gc.isenabled() and self._freed < _PILE:
            self._baseline = _peak_memory()
        gc.disable()
        self._is_ending = True
        try:
            self._kept.clear()
            gc.collect(max(due, self._generation))
        finally:
            self._is_ending, self._generation, self._freed = False, 0, 0

    def _around_collection(self, phase: str, info: dict[str, Any]) -> None:
        if self._is_ending or active.scheduler is None:
            return
        if phase == "stop":
            self._undo.close()
            self._freed += info["collected"]
            spared, self._spared = self._spared, []
            while spared:
                if sys.getrefcount(spared[-1]) <= 2:  # the list's, and the argument
                    self._kept.append(spared[-1])
                spared.pop()
            return
        self._generation = max(self._generation, min(2, info["generation"] + 1))
        if not gc.isenabled():  # the program asked for it, and expects its finalisers to run
            return
        if is_simulating_thread() and _peak_memory() > self._baseline * _UNSPARING:
            self._shut_the_world()
            self._kept.clear()
        else:
            generations = range(info["generation"] + 1)
            self._spared = _observable([o for each in generations for o in gc.get_objects(each)])

    def _shut_the_world(self) -> None:
        nobody = Process("(garbage)", 0, 0)
        nobody.alive = False
        self._undo.callback(setattr, active, "task", active.task)
        self._undo.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
        active.task = Task(active.scheduler, nobody, "finaliser", None)
        sys.unraisablehook = lambda _: None


def _observable(objects: list[object]) -> list[object]:
    kinds = {id(kind): kind for kind in map(type, objects)}
    finalised = {
        key for key, kind in kinds.items() if any("__del__" in vars(cls) for cls in kind.__mro__)
    }
    count = weakref.getweakrefcount
    return [each for each in objects if id(type(each)) in finalised or count(each)]


collector = Collector()
