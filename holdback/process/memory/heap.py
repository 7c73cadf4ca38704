"""What one search knows of the program's memory, from run to run."""

import sys
import threading
import types
from collections import Counter
from collections.abc import Container, Iterable
from typing import Any

from holdback.private import cpython
from holdback.process.memory import census
from holdback.process.memory.oracles import Oracles, Scope, scopes_of_stack
from holdback.process.memory.parts import Mapping, Part


class Heap:
    def __init__(
        self, machine: type, readers: list[Scope] | None = None, given: Iterable[object] = ()
    ) -> None:
        """``readers`` is code that will look at the state which a replay leaves.

        What the test is ``given``, such as a fixture, counts as a module's state does.
        """
        self.machine, self.readers = machine, readers
        # What other real threads use is theirs: it is neither swapped nor put back.
        self.outside = _used_by_other_threads()
        self.census = census.Census(self.outside.whole)
        census.process_state(self.census)
        self.census.add([*given, *census.modules_behind([machine, *given], {})])
        # The parts that have ever changed. The census no longer watches them.
        self.changing: list[Part] = []
        # The project's code that the machine's own has run, and its names for the machine.
        self.helpers: dict[int, tuple[Scope, list[str]]] = {}
        self.codes: dict[int, types.CodeType] = {}
        self.looked_at: Counter[str] = Counter()
        # Whether the machine's own code uses a library that may keep connections.
        self.machine_has_a_view = False
        # Those of the last run, if they hold for the next.
        self.oracles: Oracles | None = None
        # How the last run left the oracles.
        self.left: dict[Part, Any] = {}
        # Goes up with each thing learned that could make the same steps run differently.
        self.lessons = 0
        # The modules being imported, outermost first, with each part's state at the start.
        self.importing: list[dict[Part, Any]] = []
        self.is_importing_for_harness = False
        self.missing_modules: set[str] = set()
        # Modules that a process has imported for itself.
        self.private_names: set[str] = set()

    def add(self, roots: Iterable[object], avoided: Container[object]) -> None:
        known = len(self.census.seen)
        self.census.add(roots, avoided=avoided)
        if len(self.census.seen) > known:
            self.oracles = None

    def restore(self) -> list[object]:
        """Returns the states that it replaced."""
        replaced: list[object] = []
        for part in self.changing:
            replaced += (part.base, state := part.read())
            part.base = part.original
            if not part.same(state, part.original):
                keys = self.outside.keys.get(id(part.thing))
                part.write(sparing(part, keys, state, part.original))
        return replaced

    def leave_oracles(self) -> None:
        """For the test to read after a replay."""
        for part, state in self.left.items():
            part.write(state)


def sparing(part: Part, keys: Iterable[str] | None, live: Any, state: Any) -> Any:
    """``state``, but with those keys as they are in ``live``."""
    return (
        part.with_keys_of(live, set(keys), state) if keys and isinstance(part, Mapping) else state
    )


def _used_by_other_threads() -> Oracles:
    used = Oracles()
    for ident, frame in sys._current_frames().items():
        if ident != cpython.real_get_ident():
            for scope in scopes_of_stack(frame, is_whole=True):
                used.add(scope)
    owned: dict[int, object] = {}
    census.modules_behind(threading.enumerate(), owned)
    code = (type, types.ModuleType, types.FunctionType)
    used.whole |= {key: "" for key, each in owned.items() if not issubclass(type(each), code)}
    used.alive.append(owned)
    return used
