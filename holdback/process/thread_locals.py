"""``threading.local`` with a set of attributes for each task."""

import sys
import weakref
from typing import Any

from holdback.core import frames
from holdback.core.patching import Patch, intercept, register
from holdback.core.scheduler import Task, current_task
from holdback.private import cpython, stdlib

_get_attribute = stdlib.Local.__getattribute__
_set_attribute = cpython.raw_setattr(stdlib.Local)
_ABSENT: Any = object()


class _Locals(dict[int, tuple[weakref.ref[Any], dict[str, Any]]]):
    """One task's attributes of each local that it has used."""


def end(task: Task) -> None:
    """Drops a thread's attributes while it can still run their finalisers."""
    task.process.data.get(_Locals, {}).pop(task, _Locals()).clear()


def _attributes(task: Task, local: Any) -> dict[str, Any]:
    # Not in task.data, which a call's end empties: a main thread's attributes last.
    everyones = task.process.data.setdefault(_Locals, {})
    own: _Locals | None = everyones.get(task)
    if own is None:
        own = everyones[task] = _Locals()
    key = id(local)
    if key in own:
        return own[key][1]
    attributes: dict[str, Any] = {}
    owner = weakref.ref(own)
    own[key] = (weakref.ref(local, lambda _: (owner() or _Locals()).pop(key, None)), attributes)
    if type(local).__init__ is not object.__init__ and not _is_being_made(local):
        args, kwargs = cpython.local_arguments(local)
        try:
            type(local).__init__(local, *args, **kwargs)
        except BaseException:
            del own[key]
            raise
    return attributes


def _is_being_made(local: Any) -> bool:
    return any(
        frame.f_code.co_name == "__init__"
        and frame.f_code.co_argcount
        and frames.variables(frame).get(frame.f_code.co_varnames[0]) is local
        for frame in frames.walk(sys._getframe())
    )


def _in_class(local: Any, name: str) -> Any:
    for cls in type(local).__mro__:
        if name in cls.__dict__:
            return cls.__dict__[name]
    return _ABSENT


def _is_data_descriptor(found: Any) -> bool:
    return found is not _ABSENT and (
        hasattr(type(found), "__set__") or hasattr(type(found), "__delete__")
    )


def _missing(local: Any, name: str) -> AttributeError:
    kind = "_thread._local" if type(local) is stdlib.Local else type(local).__name__
    return AttributeError(f"{kind!r} object has no attribute {name!r}", name=name, obj=local)


def _get(_: Any, local: Any, name: str) -> Any:
    task = current_task()
    if task is None:
        return _get_attribute(local, name)
    attributes = _attributes(task, local)
    if name == "__dict__":
        return attributes
    found = _in_class(local, name)
    bind = getattr(type(found), "__get__", None)
    if name in attributes and not (bind and _is_data_descriptor(found)):
        return attributes[name]
    if found is _ABSENT:
        raise _missing(local, name)
    return bind(found, local, type(local)) if bind else found


def _set(_: Any, local: Any, name: str, value: Any) -> None:
    task = current_task()
    if task is None or name == "__dict__":  # which is read-only
        _set_attribute(local, name, value)
        return
    attributes, found = _attributes(task, local), _in_class(local, name)
    if _is_data_descriptor(found):
        type(found).__set__(found, local, value)
    else:
        attributes[name] = value


def _delete(_: Any, local: Any, name: str) -> None:
    attributes, found = _get(_, local, "__dict__"), _in_class(local, name)
    if name != "__dict__" and _is_data_descriptor(found):
        type(found).__delete__(found, local)
    elif attributes.pop(name, _ABSENT) is _ABSENT:
        raise _missing(local, name)


@register("threading")
def _patches() -> list[Patch]:
    return [
        intercept(stdlib.Local, "__getattribute__", _get),
        intercept(stdlib.Local, "__setattr__", _set),
        intercept(stdlib.Local, "__delattr__", _delete),
    ]
