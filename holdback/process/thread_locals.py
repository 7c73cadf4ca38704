"""``threading.local`` with a set of attributes for each task."""

import sys
from typing import Any

from holdback.core.context import acting_as
from holdback.core.patching import Patch, intercept, register
from holdback.core.scheduler import Scheduler, Task, current_scheduler, current_task
from holdback.core.store import Store
from holdback.private import cpython, stdlib

_get_attribute = stdlib.Local.__getattribute__
_set_attribute = cpython.raw_setattr(stdlib.Local)


class _Locals(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        # For each local in use: whose attributes it shows now, and everyone else's.
        self.locals: dict[int, tuple[Any, list[Task | None], dict[Task | None, Any]]] = {}

    def close(self) -> None:
        for local, _, _ in list(self.locals.values()):
            _show_attributes(self, local, None)
        self.locals.clear()


def _show_attributes(state: _Locals, local: Any, viewer: Task | None) -> None:
    """All tasks share one real thread, so its copy of a local takes each task's in turn."""
    entry = state.locals.get(id(local))
    if entry is None:
        if viewer is None:
            return
        entry = state.locals[id(local)] = (local, [None], {})
    _, shown, put_away = entry
    if shown[0] is viewer:
        return
    with acting_as(None):
        attributes = _get_attribute(local, "__dict__")
    put_away[shown[0]] = dict(attributes)
    attributes.clear()
    shown[0] = viewer
    if viewer in put_away:
        attributes.update(put_away.pop(viewer))
    elif type(local).__init__ is not object.__init__:
        args, kwargs = cpython.local_arguments(local)
        type(local).__init__(local, *args, **kwargs)


def _local_access(use: Any) -> Any:
    def access(_: Any, local: Any, *args: Any) -> Any:
        scheduler = current_scheduler()
        if scheduler is not None:
            task = current_task()
            state = scheduler.state(_Locals)
            if task is not None and id(local) not in state.locals and _is_being_made(local):
                state.locals[id(local)] = (local, [task], {None: {}})
            _show_attributes(state, local, task)
        return use(local, *args)

    return access


def _is_being_made(local: Any) -> bool:
    frame = sys._getframe(3)
    code = frame.f_code
    return code.co_name == "__init__" and frame.f_locals.get(code.co_varnames[0]) is local


def _delete_attribute(local: Any, name: str) -> None:
    attributes = _get_attribute(local, "__dict__")
    if name not in attributes:
        raise AttributeError(name)
    del attributes[name]


@register("threading")
def _patches() -> list[Patch]:
    return [
        intercept(stdlib.Local, "__getattribute__", _local_access(_get_attribute)),
        intercept(stdlib.Local, "__setattr__", _local_access(_set_attribute)),
        intercept(stdlib.Local, "__delattr__", _local_access(_delete_attribute)),
    ]
