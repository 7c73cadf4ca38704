"""numpy's global generator: a state for each process, put in place when that process uses it."""

import _thread
from dataclasses import dataclass
from typing import Any

from holdback.core.patching import Patch, register
from holdback.core.scheduler import current_scheduler, current_task
from holdback.private import cpython
from holdback.process import entropy

# Against real threads only: no task switches while it has this lock. No patch reaches a clone.
_lock = _thread.RLock()
_acquire, _release = cpython.clone(_lock.acquire), cpython.clone(_lock.release)


@dataclass(eq=False)
class _Stream:
    seed: int
    # As it was when another stream took its place.
    state: Any = None


def _machines_stream(_: object) -> _Stream:
    """The machine's own code starts each run from one seed, as it does with ``random``."""
    return _Stream(0)


class _GlobalGenerator:
    """A patch, and the lock that the generator takes while that is applied."""

    def __init__(self) -> None:
        from holdback.private import numpy

        self._random = numpy.random
        self._twister = numpy.watched_twister(self)
        self._is_swapping = False
        # For all that is outside a run.
        self._outside = self._current = _Stream(0)

    def apply(self) -> None:
        random = self._random
        self._real, self._saved = random.get_bit_generator(), random.get_state(legacy=False)
        # Another kind of bit generator cannot be continued, and rests.
        self._continues = self._saved["bit_generator"] == "MT19937"
        random.set_bit_generator(self._twister)
        self._outside = _Stream(0, self._saved if self._continues else None)
        self._current = _Stream(0)

    def revert(self) -> None:
        random = self._random
        if random.get_bit_generator() is not self._twister:  # the program has set its own
            random.set_bit_generator(self._twister)
        state = random.get_state(legacy=False) if self._continues else self._saved
        random.set_bit_generator(self._real)
        random.set_state(state)

    def __enter__(self) -> None:
        stream = self._stream()
        if (task := current_task()) is not None:
            task.untraced.depth += 1  # the twister has a lock of its own, which would be a point
        _acquire()
        if stream is not self._current and not self._is_swapping:
            self._swap(stream)

    def __exit__(self, *_: object) -> None:
        _release()
        if (task := current_task()) is not None:
            task.untraced.depth -= 1

    def _stream(self) -> _Stream:
        if (task := current_task()) is not None:
            return entropy.of_process(task, _Stream)
        scheduler = current_scheduler()
        return self._outside if scheduler is None else scheduler.state(_machines_stream)

    def _swap(self, stream: _Stream) -> None:
        self._is_swapping = True
        try:
            self._current.state, self._current = self._random.get_state(legacy=False), stream
            if stream.state is None:
                self._random.seed(stream.seed % 2**32)
            else:
                self._random.set_state(stream.state)
        finally:
            self._is_swapping = False


@register("numpy.random")
def _patches() -> list[Patch]:
    return [_GlobalGenerator()]
