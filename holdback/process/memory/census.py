"""Finds the objects that a program could change, and later which of them it has changed."""

import gc
import itertools
import os
import sys
import types
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from holdback.private import cpython, objects, stdlib
from holdback.process.memory import owners, parts
from holdback.process.memory.owners import Owner
from holdback.process.memory.parts import Part

_ATOMS = {
    *map(id, (str, int, float, bool, bytes, complex, type(None), types.CodeType, object)),
    *map(id, (types.GetSetDescriptorType, types.MemberDescriptorType, types.WrapperDescriptorType)),
    id(types.MethodDescriptorType),
}
_BATCH = 400
# Between two parts' referents, so that an item which moves to the next list is noticed.
_GAP = object()


def reach(
    roots: Iterable[object],
    seen: dict[int, object],
    enter: Callable[[Any], Sequence[object]],
    known: Container[int] = (),
) -> None:
    """Breadth first. ``enter`` gives the objects whose referents come next: itself, or none."""
    frontier = roots
    while frontier:
        entered: list[object] = []
        for each in frontier:
            key = id(each)
            if id(type(each)) not in _ATOMS and key not in seen and key not in known:
                seen[key] = each
                entered += enter(each)
        frontier = gc.get_referents(*entered)


def modules_behind(
    roots: Iterable[object], seen: dict[int, object], known: Container[int] = ()
) -> list[dict[str, Any]]:
    """Marks as seen what the roots own. Returns the globals of the modules where that ends."""
    found, is_closed = [], ByClass(owners.is_closed)

    def enter(thing: Any) -> Sequence[object]:
        kind = type(thing)
        if issubclass(kind, types.ModuleType):
            found.append(owners.attributes(thing))
            return ()
        if kind is types.FunctionType:
            found.append(thing.__globals__)
            return (thing.__closure__, thing.__defaults__, thing.__kwdefaults__, thing.__dict__)
        if issubclass(kind, type):
            owner = owners.of_module(owners.module_of(thing))
            is_local = "<locals>" in vars(type)["__qualname__"].__get__(thing)
            if owner is Owner.PROJECT and (is_local or owners.of_class(thing) is Owner.HARNESS):
                return (thing,)
            found.append(owners.attributes(sys.modules.get(owners.module_of(thing))))
            return ()
        return () if is_closed(kind) else (thing,)

    reach(roots, seen, enter, known)
    return found


class ByClass:
    """Remembers a function's result for each class. A metaclass may make classes unhashable."""

    def __init__(self, function: Callable[[type], Any]) -> None:
        self._function = function
        self._results: dict[int, tuple[type, Any]] = {}

    def __call__(self, cls: type) -> Any:
        if (found := self._results.get(id(cls))) is None:
            found = self._results[id(cls)] = (cls, self._function(cls))
        return found[1]


def is_changeable(cls: type) -> bool:
    flags: int = vars(type)["__flags__"].__get__(cls)
    return flags & (cpython.HEAP_TYPE | cpython.IMMUTABLE_TYPE) == cpython.HEAP_TYPE


class _Layout(NamedTuple):
    owner: Owner
    is_closed: bool
    contents: type[Part] | None
    has_dict: bool
    # None for a class written in C.
    slots: dict[str, Any] | None


def _layout_of(cls: type) -> _Layout:
    bases = owners.bases(cls)
    slots = {
        name: member
        for base in bases
        if is_changeable(base) and "__slots__" in objects.class_dict(base)
        for name, member in objects.class_dict(base).items()
        if type(member) is types.MemberDescriptorType and member.__objclass__ is base
    }
    contents = (part for kind, part in parts.CONTENTS if any(base is kind for base in bases))
    return _Layout(
        *(owners.of_class(cls), owners.is_closed(cls), next(contents, None)),
        *(bool(cls.__dictoffset__), slots if is_changeable(cls) else None),
    )


class _Batch:
    """Parts that have not changed so far. Looking at them all takes a few calls to C."""

    def __init__(self, members: list[Part]) -> None:
        self.members = members
        self._read = [part for part in members if part.must_be_read]
        self._shown = [part for part in members if not part.must_be_read]
        self._watched = [thing for part in self._shown for thing in (*part.watched, (_GAP,))]
        # A dict refers to its keys only if some are not strings.
        self._keys = [dict.keys(p.thing) for p in self._shown if type(p) is parts.Mapping]
        self._referents = self._look()

    def _look(self) -> list[object]:
        found = gc.get_referents(*self._watched)
        found += itertools.chain.from_iterable(self._keys)
        return found

    def changed(self) -> list[Part]:
        """From then on, it no longer has them."""
        referents = self._look()
        is_same = objects.same_items(referents, self._referents)
        suspects = self._read if is_same else self.members
        found = [part for part in suspects if not part.same(part.read(), part.base)]
        if not (is_same or found):
            # Its referents change with another part of its object, and would again.
            for part, old, new in zip(
                self._shown, _by_part(self._referents), _by_part(referents), strict=False
            ):
                part.must_be_read = old != new
        if found or not is_same:
            _Batch.__init__(self, [part for part in self.members if part not in found])
        return found


def _by_part(referents: list[object]) -> Iterator[list[int]]:
    ids: list[int] = []
    for each in referents:
        if each is _GAP:
            yield ids
            ids = []
        else:
            ids.append(id(each))


class Census:
    def __init__(self, known: Container[int] = (), layouts: ByClass | None = None) -> None:
        """``known`` are the ids of objects that are not this census's to enter."""
        self.seen: dict[int, object] = {}
        self.locks: set[int] = set()
        self.layouts = layouts or ByClass(_layout_of)
        self._known = known
        # The project's own data is little, and the likeliest to change for only a moment.
        self._near: list[_Batch] = []
        self._far: list[_Batch] = []
        # Whether the near batches may be fewer if they are filled.
        self._is_scattered = False
        self._found: list[Part] = []
        self._is_near = True
        self._deferred: list[object] = []
        self._avoided: Container[object] = ()

    def add(
        self, roots: Iterable[object], is_near: bool = True, avoided: Container[object] = ()
    ) -> None:
        """``avoided`` are names of modules to leave out."""
        self._is_near, self._avoided, pending = is_near, avoided, list(roots)
        while pending:
            reach(pending, self.seen, self._enter, self._known)
            self.watch(self._found, self._is_near)
            pending, self._deferred, self._found = self._deferred, [], []
            for each in pending:
                del self.seen[id(each)]
            self._is_near = not self._is_near

    @property
    def is_empty(self) -> bool:
        return not (self._near or self._far or self.locks)

    def watch(self, found: list[Part], is_near: bool) -> None:
        batches = [_Batch(found[at : at + _BATCH]) for at in range(0, len(found), _BATCH)]
        (self._near if is_near else self._far).extend(batches)
        self._is_scattered |= is_near and bool(batches)

    def changed(self, near_batches: int | None = None) -> list[Part]:
        """The parts that have changed for the first time: of all, or of so many near batches."""
        batches = self._near + self._far if near_batches is None else self._near[:near_batches]
        found = [part for batch in batches for part in batch.changed()]
        if near_batches is None and self._is_scattered:
            self._regroup()
        return found

    def _regroup(self) -> None:
        members = [part for batch in self._near for part in batch.members]
        self._near = []
        self.watch(members, is_near=True)
        self._is_scattered = False

    def _is_put_off(self, thing: object, owner: Owner) -> bool:
        if owner is (Owner.LIBRARY if self._is_near else Owner.PROJECT):
            self._deferred.append(thing)
            return True
        return False

    def _namespace(self, thing: object) -> tuple[object, ...]:
        attributes = objects.instance_dict(thing)
        if id(attributes) not in self.seen and id(attributes) not in self._known:
            self.seen[id(attributes)] = attributes
            # Since 3.13 it may be the instance that refers to the values.
            watched = (attributes,) if type(thing) is types.FunctionType else (attributes, thing)
            self._found.append(parts.Namespace(attributes, *watched))
        return (attributes,)

    def _enter(self, thing: Any) -> Sequence[object]:
        kind = type(thing)
        if kind is tuple:
            return (thing,)
        if kind is types.FunctionType:
            if owners.of_namespace(thing.__globals__) is Owner.HARNESS:
                return ()
            held = (thing.__globals__, thing.__closure__, thing.__defaults__, thing.__kwdefaults__)
            return (held, *self._namespace(thing))
        if (
            kind is dict
            and "__name__" in thing
            and ("__spec__" in thing or "__builtins__" in thing)
        ):
            return self._enter_globals(thing)
        if issubclass(kind, types.ModuleType):
            return ((objects.instance_dict(thing),),)
        if issubclass(kind, type):
            return self._enter_class(thing)
        if kind is types.CellType:
            self._found.append(parts.Cell(thing))
        elif kind is stdlib.Lock or kind is stdlib.RLock:
            self.locks.add(id(thing))
        elif objects.is_plain_count(thing):
            self._found.append(parts.Count(thing))
        else:
            return self._enter_instance(thing, self.layouts(kind))
        return (thing,)

    def _enter_globals(self, namespace: dict[str, Any]) -> Sequence[object]:
        owner, name = owners.of_namespace(namespace), str(namespace["__name__"])
        if name in self._avoided:
            del self.seen[id(namespace)]
            return ()
        if owner in (Owner.HARNESS, Owner.STANDARD_LIBRARY) or self._is_put_off(namespace, owner):
            return ()
        self._found.append(parts.Namespace(namespace))
        return ([value for key, value in namespace.items() if key not in _MACHINERY],)

    def _enter_class(self, cls: type) -> Sequence[object]:
        owner = owners.of_class(cls)
        if owner is Owner.HARNESS or not is_changeable(cls) or self._is_put_off(cls, owner):
            return ()
        # A class that a program makes through the standard library has that as its module.
        module = owners.attributes(sys.modules.get(owners.module_of(cls)))
        if owner is Owner.STANDARD_LIBRARY and module.get(cls.__name__) is cls:
            return ()
        self._found.append(part := parts.Class(cls))
        self.seen[id(part.thing)] = part.thing
        return (part.thing, owners.bases(cls), (type(cls),))

    def _enter_instance(self, thing: Any, layout: _Layout) -> Sequence[object]:
        if layout.is_closed or (self._is_near and self._is_put_off(thing, layout.owner)):
            return ()
        if layout.contents is parts.Cache:
            owner = owners.of_module(objects.instance_dict(thing).get("__module__"))
            if owner in (Owner.HARNESS, Owner.STANDARD_LIBRARY) or self._is_put_off(thing, owner):
                return ()
        inside = thing
        if layout.contents is not None:
            self._found.append(part := layout.contents(thing))
            if not part.shows_changes:  # what it refers to is its own machinery
                inside = parts.members(part.base)
        attributes = self._namespace(thing) if layout.has_dict else ()
        if layout.slots is not None:
            self._found.append(parts.Instance(thing, layout.slots, layout.has_dict))
        return (inside, *attributes)


_MACHINERY = {"__builtins__", "__loader__", "__spec__"}


def process_state(census: Census) -> None:
    """Adds what the standard library keeps for a process, and rules out the rest of its own."""
    modules = sys.modules
    others = (modules, sys.meta_path, sys.path_importer_cache, stdlib.global_random)
    found = [
        parts.Environment(vars(os.environ)["_data"]),
        parts.Warnings(vars(modules["warnings"])),
        parts.Sequence(modules["warnings"].filters),
        parts.Namespace(vars(modules["logging"])),
        parts.Chosen(vars(sys), "stdin", "stdout", "stderr", "excepthook", "argv", "path"),
        parts.Chosen(vars(modules["threading"]), "excepthook"),
        *map(parts.Sequence, (sys.argv, sys.path)),
    ]
    census.seen |= {id(each): each for each in (*others, *(part.thing for part in found))}
    census.watch(found, is_near=True)
    logging = vars(modules["logging"])
    settings = [value for name, value in logging.items() if name not in _MACHINERY]
    census.add([*settings, logging["Logger"].manager], is_near=False)
