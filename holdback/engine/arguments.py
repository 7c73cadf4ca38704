"""How an example writes a rule's arguments, and how they become values again."""

import ast
import copy
from dataclasses import dataclass, field
from typing import Any

from holdback.core.context import acting_as
from holdback.core.steps import quote
from holdback.engine.backend import Backend, Place
from holdback.private import hypothesis


@dataclass(frozen=True, repr=False)
class ref:
    """The value that went into a bundle ``index``-th, counting from 0."""

    bundle: str
    index: int
    # While shrinking: the tag of the call that made it, and which of that call's values it was.
    origin: tuple[int, int] | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return f"ref({quote(self.bundle)}, {self.index})"


class drawn:
    """A value that has no literal, kept as the choices from which its strategy makes it."""

    def __init__(self, *choices: Any) -> None:
        self.choices = choices
        # What it came to in the last run. Not known for a value that depends on a bundle.
        self.text: str | None = None
        self.value: Any = None
        self.places: list[Place] = []

    def __eq__(self, other: object) -> bool:
        return isinstance(other, drawn) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"drawn({', '.join(map(quote, self.choices))})"


class draws:
    """What an ``st.data()`` argument gives, in order."""

    def __init__(self, *values: Any) -> None:
        self.values = list(values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, draws) and self.values == other.values

    def __repr__(self) -> str:
        return f"draws({', '.join(map(quote, self.values))})"


class Deferred:
    """An argument that is settled only when a run reaches it, and its strategy is known."""

    def decide(self, strategy: Any, machine: Any) -> Any:
        """The argument as a step would have it. May raise ``Unavailable``."""
        raise NotImplementedError


class Unavailable(Exception):
    """A step's argument refers to something that this run does not have."""


_BUILDERS = {"float": float, "set": set, "frozenset": frozenset}


def evaluate(node: ast.expr, names: dict[str, Any]) -> Any:
    """Python's literals, and calls of the given names. Nothing else is ever run."""
    match node:
        case ast.Call(func=ast.Name(id=name)) if name in names or name in _BUILDERS:
            args = [evaluate(arg, names) for arg in node.args]
            kwargs = {str(k.arg): evaluate(k.value, names) for k in node.keywords}
            return (names | _BUILDERS)[name](*args, **kwargs)
        case ast.List() | ast.Tuple() | ast.Set():
            kind = {ast.List: list, ast.Tuple: tuple, ast.Set: set}[type(node)]
            return kind(evaluate(item, names) for item in node.elts)
        case ast.Dict():
            pairs = zip(node.keys, node.values, strict=True)
            return {key and evaluate(key, names): evaluate(v, names) for key, v in pairs}
    return ast.literal_eval(node)


def readable(argument: Any) -> Any:
    """The argument as an example should have it: a literal wherever there is one."""
    if isinstance(argument, draws):
        return draws(*map(readable, argument.values))
    if isinstance(argument, ref):
        return ref(argument.bundle, argument.index)
    if isinstance(argument, drawn) and argument.text is not None:
        try:
            literal = evaluate(ast.parse(argument.text, mode="eval").body, {})
        except (SyntaxError, ValueError, TypeError):
            return argument
        if type(literal) is type(argument.value):
            return literal
    return argument


class Arguments:
    """One run's bundles and draws."""

    def __init__(self, machine: Any, backend: Backend) -> None:
        self._machine = machine
        self._backend = backend
        self._bundles: dict[str, list[tuple[Any, ref]]] = {}
        self.bundle_reads = 0
        # The text of every value drawn, to recognise it inside keys and statements.
        self.words: set[str] = set()

    def add(self, bundles: tuple[str, ...], result: Any, tag: int) -> None:
        values = result.values if isinstance(result, hypothesis.MultipleResults) else (result,)
        for bundle in bundles:
            entries = self._bundles.setdefault(bundle, [])
            for position, value in enumerate(values):
                reference = hypothesis.add_to_bundle(self._machine, bundle, value)
                entries.append((reference, ref(bundle, len(entries), (tag, position))))

    def _find(self, wanted: ref) -> tuple[Any, ref]:
        for reference, name in self._bundles.get(wanted.bundle, ()):
            if name.origin == wanted.origin if wanted.origin else name.index == wanted.index:
                if reference in self._machine.bundles[wanted.bundle]:
                    return reference, name
        raise Unavailable(f"the bundle {wanted.bundle!r} does not hold {wanted!r}")

    def check(self, given: dict[str, Any]) -> None:
        for argument in given.values():
            if isinstance(argument, ref):
                self._find(argument)

    def resolve(self, name: str, strategy: Any, given: Any) -> tuple[Any, Any]:
        """The value to pass, and how to write it. With NEW, a fresh value is drawn."""
        if hypothesis.is_data(strategy):
            data = _Data(self, name, given)
            return data, data.record
        if isinstance(given, Deferred):
            given = given.decide(strategy, self._machine)
        bundle = hypothesis.plain_bundle(strategy)
        if bundle is not None and given is NEW:
            reference, _ = self._backend.draw(bundle, name, None)
            written = next(n for r, n in self._bundles[bundle.name] if r == reference)
            return hypothesis.bundle_value(self._machine, reference), written
        if isinstance(given, ref):
            reference, written = self._find(given)
            value = hypothesis.bundle_value(self._machine, reference)
            if bundle is not None and not hypothesis.bundle_accepts(bundle, value):
                raise Unavailable(f"{given!r} does not pass the rule's filter")
            if bundle is not None and bundle.consume:
                self._machine.bundles[given.bundle].remove(reference)
            return value, written
        if given is not NEW and not isinstance(given, drawn):
            self._remember(given)
            return _fresh_copy(given), given
        reads = self.bundle_reads
        value, choices = self._backend.draw(strategy, name, None if given is NEW else given.choices)
        made = drawn(*choices)
        made.places = self._backend.places
        if reads == self.bundle_reads:
            made.text, made.value = quote(value), value
            self._remember(value)
        return value, made

    def _remember(self, value: Any) -> None:
        if isinstance(value, str):
            self.words.add(value)


def _fresh_copy(value: Any) -> Any:
    """A rule may change its argument, and the example must stay as it was."""
    return copy.deepcopy(value) if isinstance(value, list | dict | set | tuple) else value


NEW: Any = object()


class _Data(hypothesis.DataObject):
    def __init__(self, arguments: Arguments, name: str, given: Any) -> None:
        self._arguments, self._name = arguments, name
        self._given = given.values if isinstance(given, draws) else given
        self.record = draws()

    def __call__(self, strategy: Any, label: Any = None) -> Any:
        count = len(self.record.values)
        if self._given is not NEW and count >= len(self._given):
            raise Unavailable(f"the rule draws more than the {count} value(s) in draws(...)")
        given = NEW if self._given is NEW else self._given[count]
        with acting_as(None):
            value, written = self._arguments.resolve(
                f"{self._name}{label or count}", strategy, given
            )
        self.record.values.append(written)
        return value

    draw = __call__
