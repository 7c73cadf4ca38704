"""Tells the exceptions that a fault caused from the program's own."""

import dis
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import TypeVar

from holdback.core import frames

E = TypeVar("E", bound=BaseException)
_MARK = "_holdback_injected"
_RAISE = dis.opmap["RAISE_VARARGS"]


def injected(error: E) -> E:
    """Marks an exception as the work of a fault, so that it may end a call."""
    setattr(error, _MARK, True)
    return error


def is_injected(error: BaseException | None) -> bool:
    """True for a marked exception, and for one that passes a marked one on."""
    return error is not None and _is_injected(error, {})


def _is_injected(error: BaseException, known: dict[int, bool]) -> bool:
    if id(error) not in known:
        known[id(error)] = False  # exceptions may refer to each other in a circle
        known[id(error)] = _passes_a_fault_on(error, known)
    return known[id(error)]


def _passes_a_fault_on(error: BaseException, known: dict[int, bool]) -> bool:
    if isinstance(error, AssertionError):  # a check that failed is a finding, wherever it stands
        return False
    if vars(error).get(_MARK):
        return True
    if isinstance(error, BaseExceptionGroup):
        return all(_is_injected(inner, known) for inner in error.exceptions)
    carried = (error.__cause__, *error.args, *vars(error).values())
    if any(isinstance(each, BaseException) and _is_injected(each, known) for each in carried):
        return True
    return any(
        _is_injected(handled, known) and _is_raised_for(error, handled)
        for handled in _contexts(error)
    )


def _contexts(error: BaseException) -> Iterator[BaseException]:
    seen = {id(error)}
    while (context := error.__context__) is not None and id(context) not in seen:
        seen.add(id(error := context))
        yield context


def _is_raised_for(error: BaseException, handled: BaseException) -> bool:
    """Whether a ``raise`` made it, in the handler or in a function that was given the fault."""
    if isinstance(error, SystemExit):  # sys.exit() is a raise, written as a call
        return True
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None or last.tb_frame.f_code.co_code[last.tb_lasti] != _RAISE:
        return False
    frame = last.tb_frame
    handlers: list[FrameType] = [each for each, _ in traceback.walk_tb(handled.__traceback__)]
    return frame in handlers or any(each is handled for each in frames.variables(frame).values())
