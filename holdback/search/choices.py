"""Which of the choices behind a drawn value are the simpler."""

from collections.abc import Iterator
from typing import Any

from holdback.engine.arguments import drawn
from holdback.private import hypothesis


def size_of(choice: Any) -> tuple[float, Any]:
    if isinstance(choice, str | bytes):
        return (
            len(choice),
            [abs(ord(c) - 48) for c in choice] if isinstance(choice, str) else list(choice),
        )
    return (abs(choice) if choice == choice else float("inf"), [choice < 0, choice % 1 != 0])


def simpler_choices(value: drawn) -> Iterator[tuple[Any, ...]]:
    """Whatever is left out, the backend fills with the simplest choice."""
    choices = value.choices
    least = [hypothesis.simplest(*place) for place in value.places]
    if repr(least) == repr(list(choices)):
        return
    yield ()
    for size in (4, 3, 2, 1):
        if size < len(choices):
            for start in range(len(choices) - size + 1):
                yield choices[:start] + choices[start + size :]
    for index, (choice, place) in enumerate(zip(choices, value.places, strict=True)):
        options = [least[index]] * (len(choices) > 1) + [*_simpler(choice, least[index])]
        for simpler in options if choice != least[index] else ():
            if simpler != choice and hypothesis.permitted(simpler, *place):
                yield (*choices[:index], simpler, *choices[index + 1 :])


def _simpler(choice: Any, least: Any) -> Iterator[Any]:
    if isinstance(choice, str | bytes):
        filler: Any = "0" if isinstance(choice, str) else b"\0"
        yield choice[: len(choice) // 2]
        for index in range(min(len(choice), 32)):
            yield choice[:index] + filler[:0] + choice[index + 1 :]
            yield choice[:index] + filler + choice[index + 1 :]
    elif isinstance(choice, float):
        yield from (0.0, 1.0, abs(choice), choice // 1, choice // 2)
    elif type(choice) is int:
        yield from (least + 1, abs(choice))
        distance = (abs(choice - least) + 1) // 2
        while distance:
            yield choice - distance * (1 if choice > least else -1)
            distance //= 2
