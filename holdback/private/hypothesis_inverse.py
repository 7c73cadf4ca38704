"""Hypothesis's way from a value back to a strategy's choices, which older releases lack."""

from typing import Any

from hypothesis.internal.conjecture import choice

from holdback.private.hypothesis import Provider, test_case

_ABORTED: type[BaseException] = getattr(choice, "InvertAborted", Exception)


def choices_for(strategy: Any, value: Any) -> tuple[Any, ...] | None:
    """None if the strategy cannot give the value. Else a guess, which may be empty or wrong."""
    data, context = test_case(Provider, False)
    data._inverting = True  # a filter that draws then proves nothing
    try:
        with context:
            answer = strategy._invert(value)
    except (Exception, _ABORTED):
        return ()
    return None if isinstance(answer, getattr(choice, "Impossible", ())) else tuple(answer)
