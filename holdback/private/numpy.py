"""numpy's global generator, under a lock of ours. Import this after ``numpy.random``.

Its methods are compiled, and programs bind them early. But each one takes its bit generator's
lock, seeds that or asks for its state, and those three can be overridden.
"""

import sys
from typing import Any

from holdback.private.checks import checking, expect, require

# An import statement would wait for numpy itself, which a task may still be importing.
random: Any = sys.modules["numpy.random"]
with checking("numpy"):
    require(random, "get_bit_generator", "set_bit_generator")
    require(random.MT19937, "_legacy_seeding")

_Twister: Any = random.MT19937


def watched_twister(lock: Any) -> Any:
    """A bit generator that is used only within ``with lock``. Copies of it are plain ones."""

    class MT19937(_Twister):  # type: ignore[misc]  # a state has its class's name
        @property
        def lock(self) -> Any:
            return lock

        @property
        def state(self) -> Any:
            with lock:
                return _Twister.state.__get__(self)

        @state.setter
        def state(self, value: Any) -> None:
            with lock:
                _Twister.state.__set__(self, value)

        def _legacy_seeding(self, seed: Any) -> None:
            with lock:
                super()._legacy_seeding(seed)

        def __reduce__(self) -> Any:
            plain = _Twister(0)
            plain.state = self.state
            return plain.__reduce__()

    return MT19937(0)


def _check_hooks() -> None:
    uses: list[None] = []

    class Lock:
        def __enter__(self) -> None:
            uses.append(None)

        def __exit__(self, *_: object) -> None: ...

    probe = random.RandomState(watched_twister(Lock()))
    for use in (probe.random, probe.standard_normal, probe.get_state, lambda: probe.seed(0)):
        uses.clear()
        use()
        expect(uses, "a RandomState no longer goes through its bit generator")


with checking("numpy"):
    _check_hooks()
