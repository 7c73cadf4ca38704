"""Which of the choices behind a drawn value are the simpler."""

from collections.abc import Iterator
from typing import Any


def size_of(choice: Any) -> tuple[float, Any]:
    if isinstance(choice, str | bytes):
        return (
            len(choice),
            [abs(ord(c) - 48) for c in choice] if isinstance(choice, str) else list(choice),
        )
    return (abs(choice) if choice == choice else float("inf"), [choice < 0, choice % 1 != 0])


def simpler_choices(choices: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    """Whatever is left out or not allowed, the backend fills with the simplest choice."""
    yield ()
    for size in (4, 3, 2, 1):
        if size < len(choices):
            for start in range(len(choices) - size + 1):
                yield choices[:start] + choices[start + size :]
    for index, choice in enumerate(choices):
        for simpler in _simpler(choice):
            yield (*choices[:index], simpler, *choices[index + 1 :])


def _simpler(choice: Any) -> Iterator[Any]:
    if isinstance(choice, str | bytes):
        filler: Any = "0" if isinstance(choice, str) else b"\0"
        yield choice[: len(choice) // 2]
        for index in range(min(len(choice), 32)):
            yield choice[:index] + filler[:0] + choice[index + 1 :]
            yield choice[:index] + filler + choice[index + 1 :]
    elif choice is True:
        yield False
    elif isinstance(choice, float):
        yield from (0.0, 1.0, abs(choice), choice // 1, choice // 2)
    elif choice:
        yield None
        yield from (1, abs(choice))
        distance = abs(choice) // 2
        while distance:
            yield choice - distance * (1 if choice > 0 else -1)
            distance //= 2
