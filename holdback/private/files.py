"""Private corners of ``io`` and ``mmap``."""

import io
from typing import Any

from holdback.private import cpython
from holdback.private.checks import PYTHON, checking, require

with checking(PYTHON):
    for _kind in (io.FileIO, io.BufferedRandom, io.TextIOWrapper):
        require(_kind, "_finalizing")


def is_being_finalised(file: Any) -> bool:
    """Whether it is being closed because its last reference has gone."""
    return bool(file._finalizing)


class InheritedMethodPatch:
    """Gives a type written in C a method that it otherwise inherits."""

    def __init__(self, owner: type, name: str, method: Any) -> None:
        self._owner, self._name, self._method = owner, name, method

    def apply(self) -> None:
        cpython.force_setattr(self._owner, self._name, self._method)

    def revert(self) -> None:
        with cpython.mutable(self._owner):
            delattr(self._owner, self._name)
