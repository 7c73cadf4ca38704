"""pytest's part in ``@simulated``: fixtures that each run must have anew are only noted here."""

from typing import Any

import pytest

from holdback.private import pytest as private
from holdback.runner import options

DEFERRED = pytest.StashKey[list[options.Deferred]]()
_WAITING = pytest.StashKey[dict[object, Any]]()
# Of other projects' fixtures, those that only keep changes to undo. The rest are set up once.
_ANEW = ("monkeypatch", "mocker", "tmp_path")
_LOOP_MARKERS = ("asyncio", "anyio")


def is_simulated(item: pytest.Item) -> bool:
    return hasattr(getattr(item, "function", None), options.SIMULATED)


def adopt(item: Any) -> None:
    """Takes over what other plugins would act on, as if it were a test of theirs."""
    from holdback.private import hypothesis

    getattr(item.function, options.SIMULATED).update(hypothesis.take_marks(item.function))
    item.own_markers[:] = [each for each in item.own_markers if each.name not in _LOOP_MARKERS]


def choose_fixtures(item: pytest.Item) -> None:
    """A fixture must be real if one that is set up once uses it."""
    definitions = private.fixtures_of(item)
    waiting = {each: each.func for each in definitions if _is_made_anew(each)}
    while needed := [
        each
        for each in waiting
        if any(each.argname in other.argnames for other in definitions if other not in waiting)
    ]:
        waiting = {each: function for each, function in waiting.items() if each not in needed}
    item.stash[_WAITING], item.stash[DEFERRED] = waiting, []


def _is_made_anew(definition: Any) -> bool:
    code = getattr(definition.func, "__code__", None)
    is_own = code is not None and "-packages" not in code.co_filename
    is_a_parameter = getattr(definition.func, "__module__", "").startswith(("_pytest", "holdback"))
    return definition.scope == "function" and (
        (is_own and not is_a_parameter) or definition.argname in _ANEW
    )


def defer(definition: Any, request: Any) -> options.Deferred | None:
    waiting = request.node.stash.get(_WAITING, {})
    if definition not in waiting:
        return None
    function = private.bound_function(definition, waiting[definition], request)
    if function.__module__ == "_pytest.tmpdir":
        deferred = options.Deferred(None, {})
    else:
        arguments = {name: request.getfixturevalue(name) for name in definition.argnames}
        deferred = options.Deferred(function, arguments)
    request.node.stash[DEFERRED].append(deferred)
    private.set_value(definition, request, deferred)
    return deferred


def reads_output(item: Any) -> bool:
    return any(name.startswith(("capsys", "capfd")) for name in item.fixturenames)
