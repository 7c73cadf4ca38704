"""An import during a run. Importing again in each life would be slow, and would make new classes.

So it counts as made before the run: what it changed is added to every process's memory. Only one
that depends on the process stays that process's own, and is made again in each life. That is an
import which changes an object that the process made, or one of the project's modules under a
changed environment.
"""

import contextlib
import importlib.machinery
import sys
from collections.abc import Iterator
from typing import Any

from holdback.core.context import acting_as
from holdback.private import stdlib
from holdback.process.memory import owners, parts
from holdback.process.memory.census import Census, modules_behind
from holdback.process.memory.heap import Heap
from holdback.process.memory.owners import Owner
from holdback.process.memory.parts import Part
from holdback.process.memory.views import Views


def use(heap: Heap, views: Views | None, module: object) -> None:
    """For a module that was imported earlier, which the machine may not lead to."""
    namespace = owners.attributes(module)
    if id(namespace) not in heap.census.seen and not heap.importing:
        if not stdlib.is_loading(module):
            with acting_as(None):
                heap.add([namespace], views.private_modules() if views else ())


@contextlib.contextmanager
def first_import(heap: Heap, views: Views | None, name: str) -> Iterator[None]:
    """``views`` is None between runs."""
    is_new_package = "." not in name and name not in sys.stdlib_module_names
    is_new_package &= not heap.is_importing_for_harness
    if name in heap.missing_modules or (heap.importing and not is_new_package):
        yield
        return
    is_outermost = not heap.importing
    use(heap, views, sys.modules.get(name.rpartition(".")[0]))
    with acting_as(None):
        _notice(heap, views)
        before = {part: part.read() for part in heap.changing}
        own = _made_by_process(heap, views, before) if is_outermost and views else None
    known = set(sys.modules)
    heap.importing.append(before)
    heap.is_importing_for_harness = is_for_harness = is_outermost and owners.is_harness(name)
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name == name:
            heap.missing_modules.add(name)
        raise
    finally:
        heap.importing.pop()
        heap.is_importing_for_harness = False
        new = {each: module for each, module in sys.modules.items() if each not in known}
        with acting_as(None):
            owner = owners.of_module(name)
            if is_for_harness:  # its libraries are watched once the program imports them too
                _hoist(heap, views, before, {})
            elif owner is Owner.LIBRARY and is_new_package:
                _hoist(heap, views, before, new)
            elif is_outermost and views and own and _depends_on_process(views, own, owner, before):
                _keep_private(heap, views, new)
            elif is_outermost:
                _hoist(heap, views, before, new)


def _notice(heap: Heap, views: Views | None) -> None:
    if views is None:
        heap.changing += heap.census.changed()
    else:
        views.notice(everything=False)
        views.notice_late()


def _made_by_process(heap: Heap, views: Views, states: dict[Part, Any]) -> Census:
    made = Census(heap.census.seen, heap.census.layouts)
    changed = (state for part, state in states.items() if not part.same(state, part.original))
    made.add([each for state in changed for each in parts.members(state)])
    return made


def _depends_on_process(views: Views, own: Census, owner: Owner, before: dict[Part, Any]) -> bool:
    if owner in (Owner.HARNESS, Owner.STANDARD_LIBRARY):
        return False
    has_own_environment = any(
        isinstance(part, parts.Environment) and state != part.original
        for part, state in before.items()
    )
    is_configured = has_own_environment and owner is Owner.PROJECT
    return bool(is_configured or views.private_modules() or own.changed())


def _keep_private(heap: Heap, views: Views, new: dict[str, Any]) -> None:
    for name, module in new.items():
        namespace = owners.attributes(module)
        is_native = isinstance(namespace.get("__loader__"), importlib.machinery.ExtensionFileLoader)
        is_ours = owners.of_namespace(namespace) in (Owner.PROJECT, Owner.LIBRARY)
        if is_ours and not is_native and id(namespace) not in heap.census.seen:
            views.resident.modules[name] = module
    if not heap.private_names.issuperset(new):
        heap.private_names.update(new)
        namespaces = [owners.attributes(module) for module in new.values()]
        heap.add(modules_behind(namespaces, {}, heap.census.seen), views.private_modules())


def _hoist(heap: Heap, views: Views | None, before: dict[Part, Any], new: dict[str, Any]) -> None:
    heap.changing += heap.census.changed()
    others = [view.states for view in views.views.values()] if views else []
    roots: list[object] = [*new.values()]
    for part in heap.changing:
        old, now = before.get(part, part.base), part.read()
        if not part.same(old, now):
            for states in (*others, *heap.importing):
                if part in states:
                    states[part] = _merged(part, old, now, states[part])
            part.base = _merged(part, old, now, part.base)
            part.original = _merged(part, old, now, part.original)
            roots += parts.members(part.original)
    heap.add(roots, views.private_modules() if views else ())


def _merged(part: Part, old: Any, now: Any, other: Any) -> Any:
    return now if part.same(old, other) else part.merge(old, now, other)
