"""Sums up where a task is and what its loops have got to, so that a repeat can be noticed."""

import ast
import contextlib
import dis
import functools
import itertools
import linecache
import operator
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, SimpleNamespace
from typing import Any, NamedTuple

from holdback.core import frames
from holdback.core.clock import EPOCH

_MOST_VALUES, _DEPTH, _MEMBERS = 300, 4, 20
_SCALARS = (bool, int, float, str, bytes, type(None))
_NUMBERS = (int, float)
_READS_ONLY = (
    *("LOAD_", "POP_", "JUMP", "COMPARE_OP", "IS_OP", "CONTAINS_OP", "TO_BOOL", "NOP"),
    *("UNARY_NOT", "BINARY_SUBSCR", "NOT_TAKEN", "EXTENDED_ARG", "COPY", "BUILD_TUPLE"),
)


class State(NamedTuple):
    # A hash of all but the numbers, of which some may be readings of a clock.
    rest: int
    numbers: tuple[float, ...] = ()


class History:
    """The states that a task has been in."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._latest: dict[int, tuple[tuple[float, ...], int]] = {}

    def add(self, state: State, drift: int) -> bool:
        """Whether it is new. Numbers that have only kept pace with the drift do not make it so."""
        whole, latest = hash(state), self._latest.get(state.rest)
        self._latest[state.rest] = (state.numbers, drift)
        if whole in self._seen:
            return False
        self._seen.add(whole)
        return latest is None or not all(
            old == new or _keeps_pace(old, new, drift - latest[1])
            for old, new in zip(latest[0], state.numbers, strict=True)
        )


def _keeps_pace(old: float, new: float, drifted: int) -> bool:
    """As a time does, or the time since or until one, in any unit from seconds down."""
    if not drifted or max(abs(old), abs(new)) > 1e20:
        return False
    change = abs(new - old)
    if type(new) is int and new < EPOCH:  # most likely a counter
        return change == drifted
    return any(abs(change * unit - drifted) <= 1000 for unit in (1e9, 1e6, 1e3, 1))


def place(stack: list[FrameType]) -> State:
    return State(hash(tuple((id(f.f_code), f.f_lasti) for f in stack if frames.is_program(f))))


def state(stack: list[FrameType]) -> State | None:
    """None outside any ``while``: a ``for`` loop gets on, though its iterator is out of sight."""
    own = [(f, _steering_names(f)) for f in stack if frames.is_program(f)]
    if all(names is None for _, names in own):
        return None
    summary: list[Any] = [place(stack)]
    for frame, names in own:
        variables = frames.variables(frame)
        if names is not None:
            known = frame.f_globals | variables
            variables = {name: known[name] for name in names if name in known}
        summary += itertools.islice(_parts(list(variables.values())), _MOST_VALUES)
    numbers = tuple(each for each in summary if type(each) in _NUMBERS)
    return State(hash(tuple(... if type(each) in _NUMBERS else each for each in summary)), numbers)


def _parts(values: list[object]) -> Iterator[object]:
    """Breadth first, and without running any code of the program's."""
    pending: deque[tuple[Any, int]] = deque((value, 0) for value in values)
    while pending:
        value, depth = pending.popleft()
        kind = type(value)
        members: Iterable[object] = ()
        if kind in _SCALARS:
            yield value
        elif kind is itertools.count:
            yield repr(value)
        elif issubclass(kind, dict):
            yield dict.__len__(value)
            members = dict.values(value)
        elif kind in (list, tuple, deque):
            yield len(value)
            members = value
        elif kind.__module__ == "builtins" and kind not in (range, memoryview):  # may raise
            yield operator.length_hint(value)  # of a set or an iterator, for instance
        elif kind is SimpleNamespace or frames.role_of(kind.__module__) is frames.Role.PROGRAM:
            with contextlib.suppress(TypeError):  # part of its state is in C
                members = frames.attributes(value).values()
        if depth < _DEPTH:
            pending += ((member, depth + 1) for member in itertools.islice(members, _MEMBERS))


def _steering_names(frame: FrameType) -> tuple[str, ...] | None:
    """What the outermost ``while`` around this line reads; None if there is no such loop."""
    code = frame.f_code
    for first, last, names in _while_loops(code.co_filename):
        if code.co_firstlineno <= first <= (frame.f_lineno or 0) <= last:
            return names
    return None


@functools.lru_cache(maxsize=256)
def _while_loops(file: str) -> list[tuple[int, int, tuple[str, ...]]]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # edited since it was imported
        return []
    loops = (node for node in ast.walk(tree) if isinstance(node, ast.While))
    return [(loop.lineno, loop.end_lineno or 0, tuple(sorted(_read_by(loop)))) for loop in loops]


def _read_by(node: ast.AST) -> set[str]:
    """A tally that feeds only itself, as in ``tries += 1``, cannot end the loop."""
    if isinstance(node, ast.Name):
        return {node.id}
    match node:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AugAssign(target=ast.Name(id=name)):
            return _read_by(node.value) - {name}
    return set().union(*map(_read_by, ast.iter_child_nodes(node)))


def only_reads(frame: FrameType) -> bool:
    """Whether it is in a loop like ``while not self.done: pass``, where all turns are the same."""
    return any(frame.f_lasti in loop for loop in _reading_loops(frame.f_code))


@functools.lru_cache(maxsize=256)
def _reading_loops(code: CodeType) -> list[range]:
    listing = list(dis.get_instructions(code))
    loops = [range(i.argval, i.offset + 1) for i in listing if "BACKWARD" in i.opname]
    return [
        loop
        for loop in loops
        if all(
            i.opname.startswith(_READS_ONLY) or i.argrepr == "[]"
            for i in listing
            if i.offset in loop
        )
    ]
