"""One run's memory: each process's own state of the parts that it has changed."""

import contextlib
import copy
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from holdback.core import frames
from holdback.core.context import acting_as, active
from holdback.core.profiling import profiling
from holdback.core.scheduler import Process, Scheduler
from holdback.process.memory import owners
from holdback.process.memory.census import Census, modules_behind
from holdback.process.memory.heap import Heap, sparing
from holdback.process.memory.oracles import Oracles, Scope
from holdback.process.memory.owners import Owner
from holdback.process.memory.parts import Part, members

# Of the project's own data, this much is compared at every switch, thorough or not.
_NEAR_BATCHES = 8
# How many uses of each rule are followed, in runs that are not thorough.
_FIRST_USES = 3
# After this many, a thorough run of a search goes on as an ordinary one. A replay never does.
_THOROUGH_SWITCHES = 100
# In such a run, the invariants are followed once in so many times.
_FOLLOWED_CHECKS = 5


class View:
    """Of a process, or of the machine's own code."""

    def __init__(self) -> None:
        # Where it differs from the base. Empty while it is the one in place.
        self.states: dict[Part, Any] = {}
        # Modules that only it has imported.
        self.modules: dict[str, Any] = {}


class Views:
    """Until the first node runs there is one view, the set-up's, and it becomes the base."""

    def __init__(self, scheduler: Scheduler, heap: Heap, is_thorough: bool) -> None:
        """A thorough run compares all memory at each switch, so it cannot miss a change."""
        self.heap, self._scheduler, self._is_thorough = heap, scheduler, is_thorough
        # The machine, its rules and its checks, and what else it owns.
        self.machine: object = None
        self.methods: list[Any] = []
        self.owned: Callable[[], list[object]] = list
        self.apps: Callable[[], list[object]] = list
        # Set if a process may have seen another's change. The run must then be made again.
        self.is_spoilt = False
        self.set_up = self.resident = View()
        self.views: dict[Process | None, View] = {}
        self.oracles = Oracles()
        # The objects that the set-up made and left in modules, and those of them that changed.
        self.made: Census | None = None
        self.made_changing: list[Part] = []
        self._set_up_process: Process | None = None
        self._is_forked, self._switches = False, 0
        scheduler.enter_memory = self.enter

    def is_private_lock(self, process: Process, lock: object) -> bool:
        key = id(lock)
        if key in self.heap.census.locks or (self.made is not None and key in self.made.locks):
            return process is not self._set_up_process and key not in self.oracles.whole
        return False

    def notice(self, everything: bool) -> None:
        """Finds the parts that have changed for the first time."""
        found = self.heap.census.changed(None if everything else _NEAR_BATCHES)
        self.heap.changing += found
        self.heap.lessons += len(found)
        if self.made is not None:
            self.made_changing += self.made.changed()

    def notice_late(self) -> None:
        """After ``notice``: it may be too late to tell which process changed the rest."""
        lessons = self.heap.lessons
        self.notice(everything=True)
        if self.heap.lessons != lessons and not self._is_thorough:
            self.is_spoilt |= len(self.views.keys() - {None}) > 1

    def enter(self, process: Process | None) -> None:
        is_set_up = process is None or process.is_the_test or self._scheduler.is_preparing
        if is_set_up and not self._is_forked:
            self._set_up_process = self._set_up_process or process
            return
        view = self.views.get(process) or self.views.setdefault(process, View())
        if self._switches or self._scheduler.traps.next_departure is not None:
            self._switches += 1
            self._is_thorough &= self._switches <= _THOROUGH_SWITCHES
        with acting_as(None):
            self.notice(self._is_thorough)
            if self._is_forked:
                self._swap(view)
            else:
                self._fork()
        self.resident = view

    def _swap(self, incoming: View) -> None:
        outgoing, wanted, oracles = self.resident, incoming.states, self.oracles
        incoming.states = {}
        for part in self.heap.changing + self.made_changing:
            if id(part.thing) not in oracles.whole:
                live = part.read()
                if is_changed := not part.same(live, part.base):
                    outgoing.states[part] = live
                if is_changed or part in wanted:
                    state = wanted.get(part, part.base)
                    if part not in wanted or not part.same(live, state):
                        part.write(sparing(part, oracles.keys.get(id(part.thing)), live, state))
        for name in outgoing.modules:
            sys.modules.pop(name, None)
        sys.modules.update(incoming.modules)

    def _fork(self) -> None:
        heap, self._is_forked = self.heap, True
        left: list[object] = [*map(owners.attributes, self.set_up.modules.values())]
        for part in heap.changing:
            state = part.read()
            if not part.same(state, part.original):
                part.base = state
                left += members(state)
        made = Census(heap.census.seen, heap.census.layouts)
        if left:
            used = modules_behind(self.owned(), made.seen, heap.census.seen)
            heap.add(used, self.private_modules())
            made.add(left)
        if made.is_empty:
            self.oracles = heap.oracles = heap.oracles or self._find_oracles()
        else:
            self.made, self.oracles = made, self._find_oracles()

    def private_modules(self) -> set[str]:
        return {*self.set_up.modules, *self.resident.modules}

    def _find_oracles(self) -> Oracles:
        oracles = Oracles()
        oracles.keys |= {key: dict(names) for key, names in self.heap.outside.keys.items()}
        for method in self.methods:
            oracles.add_method(method, self.machine)
        for scope in self.heap.readers or ():
            oracles.add(scope)
        for scope, names in self.heap.helpers.values():
            self._add_helper(oracles, scope, names)
        return oracles

    def _add_helper(self, oracles: Oracles, scope: Scope, names: list[str]) -> None:
        oracles.add(Scope(scope.code, scope.globals, dict.fromkeys(names, self.machine)))

    def around(self, checks: Callable[[], None]) -> Callable[[], None]:
        """``machines_code`` for the invariants, which mostly need nothing of it."""
        if not (self._is_thorough or self.heap.machine_has_a_view):
            return checks

        def wrapped() -> None:
            with self.machines_code():
                checks()

        return wrapped

    @contextlib.contextmanager
    def machines_code(self, name: str = "") -> Iterator[None]:
        """It sees the memory of the process that ran last, unless it needs a view of its own."""
        heap, scheduler = self.heap, self._scheduler
        heap.looked_at[name] += 1
        resident, has_a_view = scheduler.resident, heap.machine_has_a_view
        if has_a_view:
            scheduler.enter(None)
        is_new = bool(name) and heap.looked_at[name] <= _FIRST_USES
        is_skipped = not name and self._switches and heap.looked_at[name] % _FOLLOWED_CHECKS
        try:
            if is_new or (self._is_thorough and not is_skipped):
                with profiling(self._follow):
                    yield
            else:
                yield
        finally:
            if has_a_view and not name:
                scheduler.enter(resident)

    def _follow(self, frame: FrameType, event: str, _: object) -> None:
        heap, code = self.heap, frame.f_code
        if event != "call" or id(code) in heap.codes or active.task is not None:
            return
        if not self._is_forked or heap.importing:
            return
        heap.codes[id(code)] = code
        owner = owners.of_namespace(frame.f_globals)
        if owner is Owner.LIBRARY and frames.is_trusted(str(frames.module_of(frame))):
            entry = None if heap.machine_has_a_view else _called_by_program(frame)
            if entry is not None and owners.is_for_checks(entry.f_locals.get("self")):
                del heap.codes[id(code)]  # the program's own client may run the same code
            elif entry is not None:
                heap.machine_has_a_view = self.is_spoilt = True
                heap.lessons += 1
        elif owner is Owner.PROJECT and frames.is_program(frame):
            names = [name for name, each in frame.f_locals.items() if each is self.machine]
            heap.helpers[id(code)] = helper = (Scope(code, frame.f_globals), names)
            self.notice(everything=False)
            before = self._oracles_in_use()
            self._add_helper(self.oracles, *helper)
            if self._oracles_in_use() != before:
                heap.lessons += 1
                self.is_spoilt |= len(self.views.keys() - {None}) > 1

    def _oracles_in_use(self) -> dict[tuple[Part, str], str]:
        """The label of each one that has changed since the set-up, by part and key."""
        found = {}
        for part in self.heap.changing + self.made_changing:
            label, keys = (
                each.get(id(part.thing)) for each in (self.oracles.whole, self.oracles.keys)
            )
            if label or keys:
                others = (view.states[part] for view in self.views.values() if part in view.states)
                for state in (part.read(), *others):
                    if isinstance(label, str) and not part.same(state, part.base):
                        found[part, ""] = label
                    elif isinstance(keys, dict) and isinstance(state, dict):
                        changed = (k for k in keys if state.get(k) is not part.base.get(k))
                        found |= {(part, key): keys[key] for key in changed}
        return found

    def conclude(self) -> set[str]:
        """Call this as the run ends. Returns the names of the oracles that it used."""
        heap = self.heap
        is_read = heap.readers is not None
        if is_read and not self._is_forked:
            self.enter(Process("(none)", 0, 0))
        if is_read or self._is_thorough:
            self.notice(everything=is_read)
        heap.left = {}
        for part in heap.changing if is_read else ():
            if id(part.thing) in self.oracles.whole:
                heap.left[part] = part.read()
            elif keys := self.oracles.keys.get(id(part.thing)):
                heap.left[part] = sparing(part, keys, part.read(), part.original)
        return set(self._oracles_in_use().values())

    def forget(self) -> object:
        """Puts memory back. Returns what the run made, for the caller to drop when that is safe."""
        with acting_as(None):
            self.notice(everything=False)
            for name in self.private_modules():
                sys.modules.pop(name, None)
            made = [self.views.copy(), self.set_up, self.resident, self.made]
            made.append(copy.copy(self.oracles))
            self.oracles.keep_only(self.heap.census.seen)
            self.views = dict.fromkeys(self.views, View())
            self.set_up = self.resident = View()
            self.machine, self.owned, self.apps, self.oracles = None, list, list, Oracles()
            self.made, self.made_changing = None, []
            return made, self.heap.restore()

    def close(self) -> None:
        self.notice_late()
        self.heap.restore()


def _called_by_program(frame: FrameType) -> FrameType | None:
    """Where the program entered the trusted code that this frame is in, if it was the program."""
    entry = frame
    for each in frames.walk(frame):
        role = frames.role_of(frames.module_of(each))
        if role is not frames.Role.TRUSTED:
            return entry if role is frames.Role.PROGRAM else None
        entry = each
    return None
