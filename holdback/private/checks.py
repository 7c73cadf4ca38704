"""How each file here checks, when it is imported, that what it relies on is still there."""

import contextlib
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

from holdback.errors import HoldbackError

PYTHON = "Python"
_TESTED_PYTHONS = "Use a standard build of CPython 3.11 to 3.14"


class Unsupported(HoldbackError):
    """The interpreter or a dependency differs from what holdback relies on."""


@contextlib.contextmanager
def checking(package: str, installed_by: str | None = None) -> Iterator[None]:
    """Turns any error in the block into one that names the package, its version and the remedy."""
    try:
        yield
    except HoldbackError:
        raise
    except Exception as error:
        raise Unsupported(
            f"holdback does not work with {package} {_version(package)}: {error}. "
            f"{_remedy(installed_by or package)}, or upgrade holdback."
        ) from error


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise LookupError(otherwise)


def require(owner: Any, *names: str) -> None:
    called = getattr(owner, "__name__", type(owner).__name__)
    for name in names:
        expect(hasattr(owner, name), f"{called}.{name} is gone")


def require_fields(cls: type, *names: str) -> None:
    """For attributes of instances. Making one may be slow, so this looks at what methods use."""
    members = (each for base in cls.__mro__ for each in vars(base).values())
    functions = (each for each in members if isinstance(each, types.FunctionType))
    used = {name for function in functions for name in function.__code__.co_names}
    require(cls, *(name for name in names if name not in used))


def _version(package: str) -> str:
    from importlib import metadata  # slow to import, and needed only for an error

    if package == PYTHON:
        return sys.version.split()[0]
    with contextlib.suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return "(not installed)"


def _remedy(package: str) -> str:
    from importlib import metadata

    if package == PYTHON:
        return _TESTED_PYTHONS
    with contextlib.suppress(metadata.PackageNotFoundError):
        for requirement in metadata.requires("holdback") or ():
            if floor := re.match(rf"({package}(?:\[.*\])?)>=([\w.]+)", requirement):
                return f"Install a release that is tested (pip install '{floor[1]}=={floor[2]}')"
    return f"Install another release of {package}"
