"""pytest's fixture definitions, for those that a simulated test sets up itself."""

import copy
from typing import Any


def _checking() -> Any:
    from holdback.private.checks import checking  # every pytest run loads this file

    return checking("pytest")


def fixtures_of(item: Any) -> list[Any]:
    """The definitions of all that a test may use, overridden ones included."""
    with _checking():
        return [each for chain in item._fixtureinfo.name2fixturedefs.values() for each in chain]


def bound_function(definition: Any, function: Any, request: Any) -> Any:
    """``function`` is the definition's as it was before any plugin wrapped it."""
    with _checking():
        from _pytest.fixtures import resolve_fixture_function

        original = copy.copy(definition)
        original.func = function
        return resolve_fixture_function(original, request)


def set_value(definition: Any, request: Any, value: object) -> None:
    with _checking():
        definition.cached_result = (value, definition.cache_key(request), None)


def fixture_getter(item: Any) -> Any:
    return getattr(getattr(item, "_request", None), "getfixturevalue", None)
