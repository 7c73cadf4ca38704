"""Patches that only simulated tasks see, and that exist only while a simulation runs."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from typing import Any, Protocol

from holdback.core.context import acting_as, active
from holdback.private import cpython, stdlib
from holdback.private.cpython import real_get_ident

Handler = Callable[..., Any]
_Wrap = Callable[[Any], Callable[..., Any]]
_ABSENT: Any = object()


class Patch(Protocol):
    def apply(self) -> None: ...
    def revert(self) -> None: ...


class _BuiltinClassMethod:
    """Stands in for a class method written in C, such as ``datetime.now``."""

    def __init__(self, real: Any, replacement: Callable[..., Any]) -> None:
        self._real, self._replacement = real, replacement

    def __get__(self, instance: object, owner: type) -> Any:
        method = types.MethodType(self._replacement, owner)
        if not stdlib.is_initializing_extension(sys._getframe().f_back):
            return method
        # An extension may keep it, and use it as the C structure that it expects.
        builtin = self._real.__get__(None, owner)
        apply(cpython.BuiltinRedirect(builtin, method))
        return builtin


class _AttributePatch:
    """Replaces a method on its class, or any attribute on its owner."""

    def __init__(self, owner: Any, name: str, wrap: _Wrap) -> None:
        self._owner, self._name, self._wrap = owner, name, wrap
        self._found: Any = None
        self._replacement: Any = None

    def apply(self) -> None:
        found = vars(self._owner).get(self._name, _ABSENT)
        if found is not self._found:
            self._found = found
            if isinstance(found, types.ClassMethodDescriptorType):
                self._replacement = _BuiltinClassMethod(found, self._wrap(found))
            elif isinstance(found, classmethod):
                self._replacement = classmethod(self._wrap(found.__func__))
            else:
                self._replacement = self._wrap(getattr(self._owner, self._name))
        cpython.force_setattr(self._owner, self._name, self._replacement)

    def revert(self) -> None:
        if self._found is _ABSENT:
            delattr(self._owner, self._name)
        else:
            cpython.force_setattr(self._owner, self._name, self._found)


def _for_tasks(handler: Handler) -> _Wrap:
    def wrap(real: Any) -> Callable[..., Any]:
        def dispatch(*args: Any, **kwargs: Any) -> Any:
            task = active.task
            if task is None or real_get_ident() != active.thread:
                return real(*args, **kwargs)
            return handler(task, real, *args, **kwargs)

        return dispatch

    return wrap


def _for_everyone(handler: Handler) -> _Wrap:
    def wrap(real: Any) -> Callable[..., Any]:
        def dispatch(*args: Any, **kwargs: Any) -> Any:
            return handler(real, *args, **kwargs)

        return dispatch

    return wrap


def _patch(owner: Any, name: str, wrap: _Wrap) -> Patch:
    if isinstance(owner, types.ModuleType):
        function = getattr(owner, name)
        # In place, so that `from module import function` is covered too.
        if type(function) in (types.BuiltinFunctionType, types.FunctionType):
            return _redirect(function, wrap)
    elif isinstance(method := vars(owner).get(name), classmethod):
        if isinstance(method.__func__, types.FunctionType):
            return _redirect(method.__func__, wrap)  # it may have been bound early
    return _AttributePatch(owner, name, wrap)


def _redirect(function: Any, wrap: _Wrap) -> Patch:
    is_python = isinstance(function, types.FunctionType)
    redirect = cpython.CodeRedirect if is_python else cpython.BuiltinRedirect
    return redirect(function, wrap(cpython.clone(function)))


def simulate(owner: Any, name: str, handler: Handler) -> Patch:
    """In tasks, ``owner.name(*args)`` becomes ``handler(task, original, *args)``."""
    return _patch(owner, name, _for_tasks(handler))


def intercept(owner: Any, name: str, handler: Handler) -> Patch:
    """For every caller, ``owner.name(*args)`` becomes ``handler(original, *args)``."""
    return _patch(owner, name, _for_everyone(handler))


def replace(owner: Any, name: str, make: _Wrap) -> Patch:
    """``intercept`` for hot paths: ``owner.name`` becomes ``make(original)``, with no relay."""
    return _patch(owner, name, make)


def forward(cls: type, members: dict[str, Any], stand_in: Callable[[Any], Any]) -> list[Patch]:
    """Makes those methods and fields of a C type act on ``stand_in(instance)``."""

    def method(real: Any) -> Any:
        return lambda self, *args, **kwargs: real(stand_in(self), *args, **kwargs)

    def field(real: Any) -> Any:
        return property(
            lambda self: real.__get__(stand_in(self)),
            lambda self, value: real.__set__(stand_in(self), value),
        )

    fields = (types.GetSetDescriptorType, types.MemberDescriptorType)
    return [
        replace(cls, name, field if isinstance(member, fields) else method)
        for name, member in members.items()
    ]


def rebind(owner: Any, name: str, make: _Wrap) -> Patch:
    """``replace``, but not in place: for a function that the interpreter knows by identity."""
    return _AttributePatch(owner, name, make)


def simulate_function(function: Any, handler: Handler) -> Patch:
    """``simulate`` for a function object, wherever it is bound."""
    return _redirect(function, _for_tasks(handler))


class _Adapter:
    def __init__(self, module: str, build: Callable[[], list[Patch]]) -> None:
        self.module = module
        self.build = build
        self.patches: list[Patch] = []
        self.built_for: object = None
        self.applied = False
        # Building may import a module, which applies the adapters again.
        self.is_building = False

    def prepare(self) -> bool:
        """Builds the patches if the module has been imported, and says whether it has."""
        module = sys.modules.get(self.module)
        if module is None or stdlib.is_loading(module):
            return False
        if self.built_for is not module:
            self.is_building = True
            try:
                self.patches, self.built_for = self.build(), module
            finally:
                self.is_building = False
        return True


_adapters: list[_Adapter] = []
_applied: list[Patch] = []


def register(module: str) -> Callable[[Callable[[], list[Patch]]], Callable[[], list[Patch]]]:
    """Decorates a function that returns an adapter's patches.

    They are in place during every simulation, from the moment that ``module`` is imported.
    """

    def decorate(build: Callable[[], list[Patch]]) -> Callable[[], list[Patch]]:
        _adapters.append(adapter := _Adapter(module, build))
        if module.partition(".")[0] in sys.stdlib_module_names:
            # Now, because by the first simulation a test may have put a fake in a function's
            # place, and the patch would stay with the fake.
            adapter.prepare()
        return build

    return decorate


def apply(patch: Patch) -> None:
    patch.apply()
    _applied.append(patch)


def apply_registered() -> None:
    """Applies the adapters whose modules have been imported by now."""
    with acting_as(None):
        for adapter in _adapters:
            if not adapter.applied and not adapter.is_building and adapter.prepare():
                adapter.applied = True
                for patch in adapter.patches:
                    apply(patch)


def revert_all() -> None:
    while _applied:
        _applied.pop().revert()
    for adapter in _adapters:
        adapter.applied = False
