"""Reads CPython's bytecode, and inserts probes into it.

A probe is any object. The inserted instructions evaluate ``operands in probe``, which has one
form on every supported Python, and leave the stack as it was. Line numbers stay as they are, so
coverage tools and debuggers see no difference.
"""

import dis
import itertools
import opcode
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

from holdback.private.checks import PYTHON, checking, expect

_OP = dis.opmap
_EXTENDED, _JUMPS = _OP["EXTENDED_ARG"], frozenset(dis.hasjrel)
_BACKWARD = {op for op in _JUMPS if "BACKWARD" in dis.opname[op] or op == _OP["END_ASYNC_FOR"]}
_LOAD_CELL = _OP["LOAD_CLOSURE" if sys.version_info < (3, 13) else "LOAD_FAST"]
_NO_PLACE, _LONG_PLACE, _MOST_UNITS = 15, 14, 8

with checking(PYTHON):
    _sizes: Any = vars(opcode)["_inline_cache_entries"]
    _CACHES = [
        _sizes.get(name, 0) if isinstance(_sizes, dict) else _sizes[op]
        for op, name in enumerate(dis.opname[:256])
    ]


class Instruction(NamedTuple):
    op: int
    arg: int
    # In units of two bytes: where it begins, with its prefixes, and where a jump goes, or -1.
    start: int
    target: int


class Insertion(NamedTuple):
    probe: object
    # The places on the stack to copy, 1 for the top, after that variable's cell if there is one.
    depths: tuple[int, ...]
    cell: int | None = None


class _Origin:
    """The last constant of rewritten code."""

    def __init__(self, code: CodeType) -> None:
        self.code = code

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tuple, ()


def original(code: CodeType) -> CodeType:
    last = code.co_consts[-1] if code.co_consts else None
    return last.code if type(last) is _Origin else code


def variable_name(code: CodeType, index: int) -> str:
    name: str = code._varname_from_oparg(index)  # type: ignore[attr-defined]
    return name


def decode(code: CodeType) -> list[Instruction]:
    raw, found = code.co_code, []
    at = start = arg = 0
    while 2 * at < len(raw):
        op, arg = raw[2 * at], arg << 8 | raw[2 * at + 1]
        at += 1 + _CACHES[op]
        if op != _EXTENDED:
            target = -1 if op not in _JUMPS else at - arg if op in _BACKWARD else at + arg
            found.append(Instruction(op, arg, start, target))
            start, arg = at, 0
    return found


def _encode(op: int, arg: int, prefixes: int = 0) -> bytes:
    shifts = range(8 * max(prefixes, _prefixes(arg)), 0, -8)
    head = [byte for shift in shifts for byte in (_EXTENDED, arg >> shift & 255)]
    return bytes([*head, op, arg & 255]) + bytes(2 * _CACHES[op])


def _prefixes(arg: int) -> int:
    return (arg > 0xFF) + (arg > 0xFFFF) + (arg > 0xFFFFFF)


def _probing(insertion: Insertion, constant: int) -> bytes:
    loads = [] if insertion.cell is None else [(_LOAD_CELL, insertion.cell)]
    loads += [(_OP["COPY"], depth + n) for n, depth in enumerate(insertion.depths, len(loads))]
    test = [("BUILD_TUPLE", len(loads)), ("LOAD_CONST", constant), ("CONTAINS_OP", 0)]
    listing = [*loads, *((_OP[name], arg) for name, arg in test), (_OP["POP_TOP"], 0)]
    return b"".join(itertools.starmap(_encode, listing))


def rewrite(
    code: CodeType, insertions: Mapping[int, Sequence[Insertion]], constants: Sequence[object]
) -> CodeType:
    """Inserts before the instructions with those indexes. ``constants`` replace the code's."""
    listing, raw, constants = decode(code), code.co_code, list(constants)
    olds = [*(each.start for each in listing), len(raw) // 2]
    before = [b""] * len(listing)
    for index, group in insertions.items():
        for insertion in group:
            before[index] += _probing(insertion, len(constants))
            constants.append(insertion.probe)
    own = [raw[2 * start : 2 * end] for start, end in itertools.pairwise(olds)]
    jumps = [index for index, each in enumerate(listing) if each.target >= 0]
    total = -1
    while True:  # until no jump needs a longer argument
        sizes = [(len(a) + len(b)) // 2 for a, b in zip(before, own, strict=True)]
        news = list(itertools.accumulate(sizes, initial=0))
        moved = dict(zip(olds, news, strict=True))
        if news[-1] == total:
            break
        total = news[-1]
        for index in jumps:
            op, distance = listing[index].op, abs(moved[listing[index].target] - news[index + 1])
            own[index] = _encode(op, distance, len(own[index]) // 2 - 1 - _CACHES[op])
    places = list(code.co_positions())
    return code.replace(
        co_code=b"".join(a + b for a, b in zip(before, own, strict=True)),
        co_consts=(*constants, _Origin(code)),
        co_stacksize=code.co_stacksize + 5,
        co_linetable=bytes(_line_table(code, [places[old] for old in olds[:-1]], sizes)),
        co_exceptiontable=bytes(_exception_table(code, moved)),
    )


def _line_table(code: CodeType, places: list[Any], sizes: list[int]) -> Iterator[int]:
    previous = code.co_firstlineno
    for (line, last, column, end), size in zip(places, sizes, strict=True):
        for left in range(size, 0, -_MOST_UNITS):
            form = _NO_PLACE if line is None else _LONG_PLACE
            yield 128 | form << 3 | min(left, _MOST_UNITS) - 1
            if line is not None:
                step, previous = line - previous, line
                columns = (0 if each is None else each + 1 for each in (column, end))
                for number in (abs(step) << 1 | (step < 0), (last or line) - line, *columns):
                    while number >= 64:
                        yield 64 | number & 63
                        number >>= 6
                    yield number


def handlers(code: CodeType) -> list[tuple[int, ...]]:
    """Each has a start, a length, a target, and twice the stack's depth plus a flag."""
    numbers, number = [], 0
    for byte in code.co_exceptiontable:
        number = number << 6 | byte & 63
        if not byte & 64:
            numbers.append(number)
            number = 0
    return [tuple(numbers[at : at + 4]) for at in range(0, len(numbers), 4)]


def _exception_table(code: CodeType, moved: dict[int, int]) -> Iterator[int]:
    for start, length, target, depth in handlers(code):
        mark = 128
        for number in (moved[start], moved[start + length] - moved[start], moved[target], depth):
            for shift in range((number.bit_length() - 1) // 6 * 6, 0, -6):
                yield mark | 64 | number >> shift & 63
                mark = 0
            yield mark | number & 63
            mark = 0


def _check() -> None:
    def sample(items: list[int]) -> int:
        for item in items:
            try:
                return 6 // item
            except ZeroDivisionError:
                continue
        return 0

    code = sample.__code__
    listing = decode(code)
    expected = [each for each in dis.get_instructions(code) if each.opcode in _JUMPS]
    targets = [2 * each.target for each in listing if each.target >= 0]
    expect(targets == [each.argval for each in expected], "bytecode has another format")
    loop = next(n for n, each in enumerate(listing) if each.op == _OP["FOR_ITER"])
    rewritten = rewrite(code, {loop: [Insertion((), (1,))] * 60}, code.co_consts)
    expect({*rewritten.co_positions()} == {*code.co_positions()}, "line tables have another format")
    sample.__code__ = rewritten
    expect(sample([0, 2]) == 3, "rewritten bytecode does not run")


with checking(PYTHON):
    _check()
