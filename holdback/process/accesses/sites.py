"""The places where a function's code reads or writes memory, and their names."""

import array
import bisect
import builtins
import dataclasses
import dis
import functools
import heapq
import inspect
import io
import os
import random
import sys
from collections import Counter, OrderedDict, deque
from configparser import ConfigParser
from dataclasses import dataclass
from types import CodeType, ModuleType
from typing import Any, Literal, NamedTuple

from holdback.private import bytecode
from holdback.process.callers import is_programs

# What a probe is given first: an object, nothing, a cell, a container, an iterator over one, an
# object and an attribute's name, or nothing again because an earlier probe has kept the container.
# The last two get nothing either: os.getenv is called, or a function begins or goes on.
Kind = Literal[
    "attribute", "global", "cell", "container", "iterator", "named", "kept", "environment", "entry"
]

_CHANGING_METHODS = frozenset(
    "append appendleft extend extendleft insert pop popleft popitem remove clear sort reverse"
    " rotate add discard update setdefault move_to_end subtract difference_update"
    " intersection_update symmetric_difference_update __setitem__ __delitem__"
    " seek read readline readlines write writelines truncate send"
    " add_section remove_section set remove_option read_dict read_string".split()
)
_CONTAINERS = (dict, list, set, deque, OrderedDict, Counter, array.array, io.BytesIO, ConfigParser)
_METHODS = _CHANGING_METHODS | {name for cls in _CONTAINERS for name in dir(cls) if name[0] != "_"}
_CHANGING_FUNCTIONS = (
    *(heapq.heappush, heapq.heappop, heapq.heappushpop, heapq.heapreplace, heapq.heapify),
    *(bisect.insort_left, bisect.insort_right, random.shuffle, next),
)
_BY_NAME = {"getattr": False, "hasattr": False, "setattr": True, "delattr": True}
_IGNORES_CONTENTS = (isinstance, type, id, callable, super)
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")
_PUSHES_NOTHING = (
    *("STORE_", "DELETE_", "POP_", "JUMP", "NOP", "NOT_TAKEN", "KW_NAMES", "RESUME", "END_FOR"),
    *("LIST_APPEND", "LIST_EXTEND", "SET_ADD", "SET_UPDATE", "MAP_ADD", "DICT_", "MAKE_CELL"),
)
_ENDS = (
    "RETURN_VALUE",
    "RETURN_CONST",
    "RAISE_VARARGS",
    "RERAISE",
    "JUMP_FORWARD",
    "JUMP_BACKWARD",
)
_TESTS = ("_IF_TRUE", "_IF_FALSE", "_OR_POP", "UNARY_NOT", "TO_BOOL", "UNPACK_SEQUENCE")
_SPREADS = ("LIST_EXTEND", "SET_UPDATE", "DICT_UPDATE", "DICT_MERGE", "GET_ITER")
_SUBSCRIPT = 26  # BINARY_OP's argument for it, since 3.14
_AFTER_DELEGATING = 2  # RESUME's argument, from which on nothing may come between
_IN_PLACE = range(13, 26)
_NULL_FOLLOWS = sys.version_info >= (3, 13)


@dataclass(eq=False, slots=True)
class Site:
    # The instruction that it comes before, and what a probe there is given.
    index: int
    depths: tuple[int, ...]
    kind: Kind
    writes: bool
    # As in "self.jobs[]". The variable is the last name in that, or "" for a container's contents.
    label: str
    variable: str = ""
    cell: int | None = None
    function: str = ""
    file: str = ""
    # It is about the object that this function is there to set up.
    is_in_constructor: bool = False
    # For "kept": the instruction before which the container is on top of the stack.
    kept_at: int = -1

    @property
    def verb(self) -> str:
        return "write" if self.writes else "read"

    @property
    def name(self) -> str:
        return f"{self.verb} {self.label} in {self.function}"


class _Value(NamedTuple):
    """What is known of a place on the stack."""

    label: str
    # For a dotted name that starts at a global: what it is now.
    known: Any = None
    # For a container's method: the site that its call is.
    site: Site | None = None


def _function_name(code: CodeType) -> str:
    """Comprehensions count as the function around them, which they are from 3.12 on."""
    names = code.co_qualname.split(".")
    return next((name for name in names[::-1] if name[0] != "<" or name == "<lambda>"), "<module>")


@functools.lru_cache(maxsize=1024)
def entry_site(code: CodeType) -> Site:
    """Only a cached function's, or a shared generator's, is ever a point."""
    label = "its place" if code.co_flags & inspect.CO_GENERATOR else "its cache"
    return Site(-1, (), "entry", True, label, "", None, _function_name(code), code.co_filename)


@functools.lru_cache(maxsize=1024)
def default_site(code: CodeType) -> Site:
    """Where a defaultdict that this code has asked keeps a new value."""
    return dataclasses.replace(entry_site(code), kind="container", label="a new default")


class _Scan:
    def __init__(self, code: CodeType, namespace: dict[str, Any]) -> None:
        self._code, self._namespace = code, namespace
        self._listing = bytecode.decode(code)
        self._stack: list[_Value | None] = []
        self._index = 0
        self.sites: list[Site] = []

    def run(self) -> None:
        stacks: dict[int, list[_Value | None]] = {}
        is_reachable = True
        for index, (op, arg, start, target) in enumerate(self._listing):
            self._index, name = index, dis.opname[op]
            if not is_reachable:
                self._stack = stacks.get(start, [])
            if len(self._stack) < 8:
                self._stack[:0] = [None] * 8  # whatever lies deeper is unknown
            if target >= 0:
                effect = dis.stack_effect(op, arg, jump=True)
                stacks[target] = [*self._stack, *[None] * effect][: len(self._stack) + effect]
            effect = dis.stack_effect(op, arg if op >= dis.HAVE_ARGUMENT else None, jump=False)
            pushed = self._step(name, arg)
            if pushed is None:
                pushed = [] if name.startswith(_PUSHES_NOTHING) else [None]
            size = max(0, len(self._stack) + effect - len(pushed))
            self._stack = [*self._stack, *[None] * effect][:size] + pushed
            is_reachable = not name.startswith(_ENDS)

    def _at(self, depth: int) -> _Value | None:
        return self._stack[-depth] if depth <= len(self._stack) else None

    def _add(
        self, depths: tuple[int, ...], kind: Kind, writes: bool, label: str, name: str = ""
    ) -> Site:
        self.sites.append(site := Site(self._index, depths, kind, writes, label, name))
        return site

    def _contents(self, writes: bool, *depths: int) -> list[_Value | None]:
        if (value := self._at(depths[0])) is None or isinstance(value.known, type):
            return [None]
        self._add(depths, "container", writes, f"{value.label}[]")
        return [_Value(f"{value.label}[]")]

    def _local(self, index: int) -> _Value:
        return _Value(bytecode.variable_name(self._code, index))

    def _step(self, name: str, arg: int) -> list[_Value | None] | None:
        """Adds the instruction's sites. Returns what it pushes, where that is known."""
        writes, stored = not name.startswith("LOAD"), (1,) * name.startswith("STORE")
        if name.count("_FAST") == 2 and "LOAD" in name:
            return [*map(self._local, (arg >> 4, arg & 15)[writes:])]
        if name.startswith("LOAD_FAST"):
            return [self._local(arg)]
        if name in ("LOAD_DEREF", "STORE_DEREF", "DELETE_DEREF"):
            value = self._local(arg)
            self._add(stored, "cell", writes, value.label, value.label).cell = arg
            return [] if writes else [value]
        if name in ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL"):
            return self._global(self._code.co_names[arg >> (not writes)], arg, writes, stored)
        if name in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"):
            return self._attribute(name, arg, writes)
        if name == "BINARY_SUBSCR" or (name == "BINARY_OP" and arg == _SUBSCRIPT):
            return self._contents(False, 2, 1)
        if name == "BINARY_SLICE":
            return self._contents(False, 3)
        if name == "RESUME" and arg & 3 < _AFTER_DELEGATING:
            self.sites.append(dataclasses.replace(entry_site(self._code), index=self._index + 1))
            return []
        if name == "COPY":
            return [self._at(arg)]
        if name == "SWAP" and arg <= len(self._stack):
            self._stack[-1], self._stack[-arg] = self._stack[-arg], self._stack[-1]
            return []
        if name in ("PRECALL", "CALL", "CALL_KW"):
            return self._call(name, arg)
        if name in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"):
            self._contents(
                True, *{"STORE_SUBSCR": (2, 1, 3), "DELETE_SUBSCR": (2, 1)}.get(name, (3,))
            )
        elif name == "CONTAINS_OP" or name.endswith(_TESTS) or name in _SPREADS:
            self._contents(False, 1)
        elif name == "BINARY_OP" and arg in _IN_PLACE and not self._follows_a_constant():
            self._contents(True, 2)
        elif name == "FOR_ITER":
            self._add((1,), "iterator", False, f"next {self._loop_variable()}")
        return None

    def _follows_a_constant(self) -> bool:
        return dis.opname[self._listing[self._index - 1].op] in ("LOAD_CONST", "LOAD_SMALL_INT")

    def _loop_variable(self) -> str:
        for op, arg, *_ in self._listing[self._index : self._index + 5]:
            if dis.opname[op].startswith(("STORE_FAST", "STORE_DEREF")):
                return self._local(arg >> 4 * (dis.opname[op].count("_FAST") == 2)).label
        return "item"

    def _global(self, name: str, arg: int, writes: bool, stored: Any) -> list[_Value | None]:
        self._add(stored, "global", writes, name, name)
        value = _Value(name, self._namespace.get(name, vars(builtins).get(name)))
        if writes or not arg & 1:
            return [] if writes else [value]
        return [value, None] if _NULL_FOLLOWS else [None, value]

    def _attribute(self, operation: str, arg: int, writes: bool) -> list[_Value | None]:
        has_flag = operation == "LOAD_ATTR" and sys.version_info >= (3, 12)
        name, owner = self._code.co_names[arg >> has_flag], self._at(1)
        label = f"{owner.label}.{name}" if owner else name
        self._add((1, 2) if operation == "STORE_ATTR" else (1,), "attribute", writes, label, name)
        if writes:
            return []
        known = site = None
        if owner and type(owner.known) is ModuleType:
            known = vars(owner.known).get(name)
        elif owner and name in _METHODS:
            site = self._add((1,), "container", name in _CHANGING_METHODS, f"{label}()")
        is_method = operation == "LOAD_METHOD" or (has_flag and arg & 1)
        return [_Value(label, known, site)] * (2 if is_method else 1)

    def _call(self, name: str, count: int) -> list[_Value | None]:
        if name == "CALL" and sys.version_info < (3, 12):
            return [self._at(1)]  # PRECALL has taken the arguments, and left the result's label
        first, added = count + (name == "CALL_KW"), len(self.sites)
        callee = self._at(first + 1) or self._at(first + 2)
        if callee is None:
            return [None]
        known, method, subject = callee.known, callee.site, self._at(first)
        if callee.label in _BY_NAME and count >= 2 and subject:
            depths = tuple(range(first, first - 2 - (callee.label == "setattr"), -1))
            self._add(depths, "named", _BY_NAME[callee.label], f"{callee.label}({subject.label})")
        elif known is os.getenv:
            self._add((), "environment", False, "os.environ[]")
        elif method or callee.label.endswith(".join") or _reads_its_arguments(known):
            for depth in range(first, first - count, -1):
                changes = depth == first and any(known is each for each in _CHANGING_FUNCTIONS)
                self._contents(changes, depth)
        # The names of keywords must come just before their call.
        index = self._index - (dis.opname[self._listing[self._index - 1].op] == "KW_NAMES")
        for site in self.sites[added:]:
            site.index = index
        if method and added and self.sites[added - 1] is not method and method.kind != "kept":
            # Its arguments use memory too, and come first.
            self.sites.append(self.sites.pop(self.sites.index(method)))
            method.kind, method.depths, method.kept_at, method.index = (
                "kept",
                (),
                method.index,
                index,
            )
        return [_Value(f"{callee.label}()")]


def _reads_its_arguments(function: Any) -> bool:
    """The program's own functions have their sites inside."""
    if not (inspect.isclass(function) or type(function).__name__.endswith(("function", "method"))):
        return False
    return not (is_programs(function) or any(function is each for each in _IGNORES_CONTENTS))


def sites_of(code: CodeType, namespace: dict[str, Any]) -> list[Site]:
    """In the order in which those before one instruction are to be probed."""
    if not code.co_flags & inspect.CO_OPTIMIZED:  # a module's or a class's body
        return []
    scan = _Scan(code, namespace)
    scan.run()
    function = _function_name(code)
    own = f"{code.co_varnames[0]}." if function in _CONSTRUCTORS and code.co_argcount else None
    for site in scan.sites:
        site.function, site.file = function, code.co_filename
        site.is_in_constructor = own is not None and site.label.startswith(own)
    return scan.sites
