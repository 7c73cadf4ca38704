"""Tells the exceptions that a fault caused from the program's own."""

import contextlib
import dis
import itertools
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType, TracebackType
from typing import Any, Protocol, TypeVar

from holdback.core import frames
from holdback.core.context import active

E = TypeVar("E", bound=BaseException)
_MARK = "_holdback_injected"
_RAISE = dis.opmap["RAISE_VARARGS"]


class Excuse(Protocol):
    """A connection, whose client may raise errors of its own for a fault."""

    def is_over_for(self, asker: object) -> bool: ...
    def covers(self, error: BaseException) -> bool: ...
    def forget(self, errand: "Errand") -> None: ...


class Errand:
    """A call or a thread, with the asyncio tasks that it starts."""

    __slots__ = ("_disturbances", "excuses", "repeats")

    def __init__(self, disturbances: int) -> None:
        self._disturbances = disturbances
        self.excuses: list[Excuse] = []
        # How often it has sent each request.
        self.repeats: dict[object, int] = {}

    def covers(self, error: BaseException) -> bool:
        if any(each.covers(error) for each in self.excuses):
            return True
        # A library's own time limit, which ran out while the program was held or cut off.
        if active.scheduler is None or active.scheduler.disturbances == self._disturbances:
            return False
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
        is_librarys = any(frames.is_installed(file) and not frames.is_ours(file) for file in files)
        return is_librarys and any("Timeout" in cls.__name__ for cls in type(error).__mro__)


_errand: ContextVar[Errand | None] = ContextVar("holdback", default=None)
current_errand, begin_errand = _errand.get, _errand.set


def injected(error: E) -> E:
    """Marks an exception as the work of a fault, so that it may end a call."""
    setattr(error, _MARK, True)
    if active.task is not None:
        active.task.process.faults_met += 1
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
    if (errand := current_errand()) and errand.covers(error):
        setattr(error, _MARK, True)
        return True
    if isinstance(error, BaseExceptionGroup):
        return all(_is_injected(inner, known) for inner in error.exceptions)
    carried: list[Any] = [error.__cause__, *error.args, *vars(error).values()]
    carried += [member for each in carried if type(each) in (list, tuple) for member in each]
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
    """Whether a ``raise`` made it: in the handler, or in a function that exists to do that."""
    if isinstance(error, SystemExit):  # sys.exit() is a raise, written as a call
        return True
    entries = []
    entry = error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    if not entries or not _is_deliberate(error, entries[-1]):
        return False
    stack = [entry.tb_frame for entry in entries]
    handlers = {frame for frame, _ in traceback.walk_tb(handled.__traceback__)}
    if stack[-1] in handlers:
        return True
    if frames.is_program(stack[-1]) and _holds(stack[-1], handled):
        return True
    called = [callee for frame, callee in itertools.pairwise(stack) if frame in handlers]
    return bool(called) and _is_declared_to_raise(called[-1])


def _is_deliberate(error: BaseException, last: TracebackType) -> bool:
    frame = last.tb_frame
    if frame.f_code.co_code[last.tb_lasti] != _RAISE:
        return False
    # A raise can itself fail, as `raise "down"` does.
    is_meant = "TypeError" in frame.f_code.co_names or _holds(frame, TypeError, error)
    return is_meant or type(error) is not TypeError


def _holds(frame: FrameType, *values: object) -> bool:
    return any(each is value for each in frames.variables(frame).values() for value in values)


def _is_declared_to_raise(frame: FrameType) -> bool:
    """As a web framework's ``abort`` is, by ``-> NoReturn``."""
    first, *rest = frame.f_code.co_qualname.split(".")
    found = frame.f_globals.get(first)
    for name in rest:
        found = getattr(found, name, None)
    with contextlib.suppress(Exception):  # since 3.14, annotations are evaluated here
        return str(found.__annotations__["return"]).endswith(("NoReturn", "Never"))
    return False


def hint_at_fault(error: BaseException) -> None:
    """For a failure that may be meant to pass a fault on."""
    if not isinstance(error, AssertionError) and any(map(is_injected, _contexts(error))):
        error.add_note(
            "This came from an operation in the handler of an injected fault. If it is meant to "
            "pass the fault on, raise it `from` the fault, or list it in node.call(raises=...)."
        )
