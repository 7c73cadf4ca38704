"""Machines that take arguments: from a factory, or from pytest's fixtures."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from holdback.engine.machine import Definition, Machine
from holdback.errors import UsageError
from holdback.runner import options
from holdback.search.stored import current_test


def made_by(machine: type[Machine], factory: Callable[[], Any]) -> Definition:
    definition = Definition(machine)
    definition.make, definition.given = factory, [factory]
    definition.variant = current_test()
    return definition


def with_fixtures(machine: type[Machine]) -> Definition:
    """Each argument that ``__init__`` must have is the fixture of that name."""
    names = [
        name
        for name, each in list(inspect.signature(machine.__init__).parameters.items())[1:]
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    if not names:
        return Definition(machine)
    if options.current.get_fixture is None:
        raise UsageError(f"{machine.__name__} takes fixtures ({', '.join(names)}): use pytest.")
    values = {name: options.current.get_fixture(name) for name in names}
    return made_by(machine, functools.partial(machine, **values))
