"""Changes to CPython's own objects, made in place.

Rebinding ``time.sleep`` would miss ``from time import sleep``, default arguments and locks
made at import time. Changing the function or the type itself reaches every reference.

Importing this checks every layout that it writes to, by reading alone, and then tries each
kind of change on an object of its own.
"""

import _thread
import contextlib
import ctypes
import gc
import inspect
import struct
import sys
import sysconfig
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from holdback.private.checks import PYTHON, checking, expect

with checking(PYTHON):
    expect(sys.implementation.name == "cpython", f"this is {sys.implementation.name}")
    # Other threads would run while a function is half rewritten.
    expect(not sysconfig.get_config_var("Py_GIL_DISABLED"), "this is a free-threaded build")

_api = ctypes.PyDLL(None)
_WORD = struct.calcsize("P")
_HEAD = object.__basicsize__
_METH_VARARGS_KEYWORDS = 0x3
_STATIC_BUILTIN, IMMUTABLE_TYPE, HEAP_TYPE = 1 << 1, 1 << 8, 1 << 9
_TP_FLAGS_OFFSET = _HEAD + 19 * _WORD
_SLOT_SETATTRO = 69


def _function(name: str, returns: Any, *takes: Any) -> Any:
    with checking(PYTHON):
        return ctypes.PYFUNCTYPE(returns, *takes)((name, _api))


_new_builtin = _function("PyCFunction_NewEx", ctypes.py_object, *[ctypes.c_void_p] * 3)
_incref = _function("Py_IncRef", None, ctypes.py_object)
_decref = _function("Py_DecRef", None, ctypes.py_object)
_type_modified = _function("PyType_Modified", None, ctypes.py_object)
_get_slot = _function("PyType_GetSlot", ctypes.c_void_p, ctypes.py_object, ctypes.c_int)
_set_async_exc = _function(
    "PyThreadState_SetAsyncExc", ctypes.c_int, ctypes.c_ulong, ctypes.py_object
)
_OBJECT_CALL = ctypes.cast(_api.PyObject_Call, ctypes.c_void_p).value


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("meth", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _fields(builtin: object) -> memoryview:
    """A PyCFunctionObject's m_ml, m_self, m_module, m_weakreflist and vectorcall."""
    raw = (ctypes.c_char * (5 * _WORD)).from_address(id(builtin) + _HEAD)
    return memoryview(raw).cast("B").cast("P")


def clone(function: Any) -> Any:
    """A copy of a function that keeps its behaviour while the original is redirected."""
    if isinstance(function, types.BuiltinFunctionType):
        return _new_builtin(*_fields(function)[:3])
    copy = types.FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class BuiltinRedirect:
    """Makes a function written in C call ``target`` instead."""

    def __init__(self, builtin: Any, target: Callable[..., Any]) -> None:
        self._builtin = builtin
        self._fields = _fields(builtin)
        self._saved = self._fields.tolist()
        self._name = builtin.__name__.encode()
        self._definition = _MethodDef(self._name, _OBJECT_CALL, _METH_VARARGS_KEYWORDS, None)
        # With a module as its `self`, the function keeps its repr and pickles by name.
        carrier = type("Redirect", (types.ModuleType,), {"__call__": staticmethod(target)})
        self._self = carrier(builtin.__module__ or "builtins")

    def apply(self) -> None:
        _incref(self._self)
        self._write(ctypes.addressof(self._definition), id(self._self), 0)

    def revert(self) -> None:
        self._write(self._saved[0], self._saved[1], self._saved[4])
        _decref(self._self)

    def _write(self, definition: int, owner: int, vectorcall: int) -> None:
        # No call or jump between these stores, so no other thread sees half of them.
        fields = self._fields
        fields[0], fields[1], fields[4] = definition, owner, vectorcall


class CodeRedirect:
    """Makes a function written in Python call ``target`` instead."""

    def __init__(self, function: Any, target: Callable[..., Any]) -> None:
        self._function = function
        self._saved = function.__code__
        free = ",".join(f"free{i}" for i in range(len(self._saved.co_freevars)))
        # A coroutine or generator function must stay one.
        is_async = inspect.iscoroutinefunction(function)
        relay = "await" if is_async else "yield from" * inspect.isgeneratorfunction(function)
        source = (
            f"def outer({free}):\n"
            f" {'async ' * is_async}def forward(*args, **kwargs):\n"
            "  target = 'target'\n"
            f"  return ({relay} target(*args, **kwargs))\n"
            f"  ({free})\n"  # never runs; the new code must have as many free variables
            " return forward"
        )
        scope: dict[str, Any] = {}
        exec(compile(source, __file__, "exec"), scope)
        code = scope["outer"](*self._saved.co_freevars).__code__
        constants = tuple(target if value == "target" else value for value in code.co_consts)
        self._code = code.replace(co_consts=constants, co_name=self._saved.co_name)

    def apply(self) -> None:
        self._function.__code__ = self._code

    def revert(self) -> None:
        self._function.__code__ = self._saved


def _type_flags(cls: type) -> ctypes.c_ulong:
    return ctypes.c_ulong.from_address(id(cls) + _TP_FLAGS_OFFSET)


@contextlib.contextmanager
def mutable(cls: type) -> Iterator[None]:
    flags = _type_flags(cls)
    saved = flags.value & IMMUTABLE_TYPE
    flags.value &= ~saved
    try:
        yield
    finally:
        flags.value |= saved


def force_setattr(owner: Any, name: str, value: Any) -> None:
    """``setattr`` that also works on types written in C."""
    if isinstance(owner, type) and owner.__flags__ & _STATIC_BUILTIN:
        # The interpreter keeps such a type's attributes where setattr does not look.
        gc.get_referents(vars(owner))[0][name] = value
        _type_modified(owner)
    elif isinstance(owner, type) and owner.__flags__ & IMMUTABLE_TYPE:
        with mutable(owner):
            setattr(owner, name, value)
    else:
        setattr(owner, name, value)


def raw_setattr(cls: type) -> Callable[[object, str, object], object]:
    """A C type's own ``__setattr__``, in a form that stays callable once that is replaced."""
    kind = ctypes.PYFUNCTYPE(ctypes.c_int, *[ctypes.py_object] * 3)
    call = kind(_get_slot(cls, _SLOT_SETATTRO))
    box = ctypes.py_object
    return lambda instance, name, value: call(box(instance), box(name), box(value))


def local_arguments(local: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """What a ``threading.local`` was made with, which each new thread passes to ``__init__``."""
    held = gc.get_referents(local)
    args = next((item for item in held if type(item) is tuple), None)
    if args is None:
        return (), {}
    after = held[next(i for i, item in enumerate(held) if item is args) + 1 :]
    first = after[0] if after else None
    is_kwargs = type(first) is dict and all(type(key) is str for key in first)
    return args, first if is_kwargs and first is not None else {}


def every_object() -> list[Any]:
    gc.unfreeze()  # a preforking server freezes what it has imported, which would hide that
    return gc.get_objects()


def raise_in_thread(ident: int, error: type[BaseException]) -> None:
    _set_async_exc(ident, error)


def _check_builtin_layout() -> None:
    differs = "built-in functions have another layout in memory"
    expect(types.BuiltinFunctionType.__basicsize__ == _HEAD + 5 * _WORD, differs)
    definition = _MethodDef(b"probe", _OBJECT_CALL, _METH_VARARGS_KEYWORDS, None)
    given = [ctypes.addressof(definition), id(dict), id(__name__)]
    probe = _new_builtin(*given)
    reference = weakref.ref(probe)
    is_as_expected = _fields(probe).tolist() == [*given, id(reference), 0]
    del probe  # before the definition that it points to
    expect(is_as_expected and _fields(len)[4], differs)


def _check_type_layout() -> None:
    differs = "types have another layout in memory"
    expect(type.__basicsize__ > _TP_FLAGS_OFFSET, differs)
    for cls in (int, dict, _thread.LockType, _MethodDef):
        expect(_type_flags(cls).value == cls.__flags__, differs)
    is_immutable = [bool(cls.__flags__ & IMMUTABLE_TYPE) for cls in (int, _MethodDef)]
    expect(is_immutable == [True, False], differs)
    expect(gc.get_referents(vars(int)) == [dict(vars(int))], differs)
    generic = ctypes.cast(_api.PyObject_GenericSetAttr, ctypes.c_void_p).value
    expect(_get_slot(object, _SLOT_SETATTRO) == generic, differs)


def _check_local_layout() -> None:
    class Local(_thread._local):
        def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    found = local_arguments(Local(1, b=2))
    expect(found == ((1,), {"b": 2}), "threading.local keeps its arguments elsewhere")


def _check_redirects() -> None:
    for kind, probe in ((BuiltinRedirect, clone(abs)), (CodeRedirect, lambda n: -n)):
        redirect = kind(probe, str)
        redirect.apply()
        during = probe(-1)
        redirect.revert()
        expect((during, probe(-1)) == ("-1", 1), "a function cannot be redirected in place")


with checking(PYTHON):
    _check_builtin_layout()
    _check_type_layout()
    _check_local_layout()
    _check_redirects()

real_get_ident: Callable[[], int] = clone(_thread.get_ident)


def keep_for_ever(thing: object) -> None:
    """Past the interpreter's exit too."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
