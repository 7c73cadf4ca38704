"""A plain test's own fixtures, set up anew within each run."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

from holdback.engine.world import World
from holdback.runner import options
from holdback.runner.options import Deferred


class Fixtures:
    def __init__(
        self, world: World, complete: Callable[[Any], Any], teardown: contextlib.ExitStack
    ) -> None:
        self._world, self._complete, self._teardown = world, complete, teardown
        self._values: dict[Deferred, Any] = {options.WORLD: world}

    def set_up(self, deferred: list[Deferred]) -> None:
        for each in deferred:
            self.value_of(each)

    def value_of(self, given: Any) -> Any:
        if type(given).__name__ in ("SubRequest", "TopRequest"):
            return _Request(given, self, self._teardown)
        if not isinstance(given, Deferred):
            return given
        if given not in self._values:
            self._values[given] = self._make(given)
        return self._values[given]

    def _make(self, fixture: Deferred) -> Any:
        function = fixture.function
        if function is None:
            return self._world.disk
        made = function(**{name: self.value_of(each) for name, each in fixture.arguments.items()})
        if inspect.isgeneratorfunction(function):
            self._teardown.callback(next, made, None)
            return next(made)
        if inspect.isasyncgenfunction(function):
            self._teardown.callback(lambda: self._complete(_next_of(made)))
            return self._complete(_next_of(made))
        return self._complete(made) if inspect.iscoroutinefunction(function) else made


async def _next_of(generator: Any) -> Any:
    return await anext(generator, None)


class _Request:
    """pytest's, but its finalisers and fixtures are the run's."""

    def __init__(self, real: Any, fixtures: Fixtures, teardown: contextlib.ExitStack) -> None:
        self._real, self._fixtures = real, fixtures
        self.addfinalizer = teardown.callback

    def getfixturevalue(self, name: str) -> Any:
        return self._fixtures.value_of(self._real.getfixturevalue(name))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)
