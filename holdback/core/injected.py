"""Tells the exceptions that a fault caused from the program's own."""

from typing import TypeVar

E = TypeVar("E", bound=BaseException)
_MARK = "_holdback_injected"


def injected(error: E) -> E:
    """Marks an exception as the work of a fault, so that it may end a call."""
    setattr(error, _MARK, True)
    return error


def is_injected(error: BaseException | None, depth: int = 0) -> bool:
    """True for a marked exception, and for one that passes a marked one on."""
    if error is None or isinstance(error, AssertionError) or depth > 20:
        return False
    if getattr(error, _MARK, False):
        return True
    if isinstance(error, BaseExceptionGroup):
        return all(is_injected(inner, depth + 1) for inner in error.exceptions)
    carried = [error.__cause__, *error.args, *vars(error).values()]
    # A KeyError or TypeError that merely happens inside a handler is a bug of the handler.
    if type(error).__module__ != "builtins" or isinstance(error, OSError):
        carried.append(error.__context__)
    return any(isinstance(e, BaseException) and is_injected(e, depth + 1) for e in carried)
