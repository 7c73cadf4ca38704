"""A few words after pytest's cursor while a search or a shrink is taking long."""

import os
import time

_FIRST_AFTER, _EVERY = 1, 0.2
_SAVE, _ERASE, _RESTORE = "\x1b7", "\x1b[K", "\x1b8"


class Progress:
    def __init__(self, enabled: bool) -> None:
        # A copy, because pytest points the original at a file while a test runs.
        self._terminal = os.dup(1) if enabled and os.isatty(1) else None
        self._due = 0.0
        self._is_showing = False

    def show(self, text: str) -> None:
        if self._terminal is not None and time.monotonic() >= self._due:
            self._due, self._is_showing = time.monotonic() + _EVERY, True
            os.write(self._terminal, f"{_SAVE} {text}{_ERASE}{_RESTORE}".encode())

    def reset(self) -> None:
        if self._terminal is not None:
            os.write(self._terminal, _ERASE.encode() * self._is_showing)
            self._due, self._is_showing = time.monotonic() + _FIRST_AFTER, False

    def close(self) -> None:
        if self._terminal is not None:
            os.close(self._terminal)
