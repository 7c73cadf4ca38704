"""Watches calls for a while, whoever was watching them before."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any


@contextlib.contextmanager
def profiling(function: Callable[[FrameType, str, Any], object]) -> Iterator[None]:
    previous: Any = sys.getprofile()
    sys.setprofile(function)
    try:
        yield
    finally:
        # Before 3.12, cProfile leaves its own object here, which cannot be put back.
        getattr(previous, "enable", lambda: sys.setprofile(previous))()
