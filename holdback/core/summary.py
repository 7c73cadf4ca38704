"""A value in a few words, which are the same in every run of the same steps."""

import io
import reprlib
from typing import Any

from holdback.core.addresses import hide_addresses


class _Summary(reprlib.Repr):
    def repr_dict(self, value: dict[Any, Any], level: int) -> str:
        # One level is enough for a trace. Deeper down are the likes of a response's headers.
        return super().repr_dict(value, min(level, 1))

    # Before a long value is cut short, in the middle of an address.
    def repr_str(self, value: str, level: int) -> str:
        return super().repr_str(hide_addresses(value[:99] + value[99:][-99:]), level)

    def repr_bytes(self, value: bytes, level: int) -> str:
        hidden = hide_addresses((value[:99] + value[99:][-99:]).decode("latin-1"))
        return super().repr_instance(hidden.encode("latin-1"), level)

    def repr_instance(self, value: Any, level: int) -> str:
        if isinstance(value, io.IOBase):
            return "stream"
        if issubclass(type(value), type):
            return str(value.__name__)
        # Most reprs hold an address, which would differ between two runs of the same steps.
        plain = value is None or isinstance(value, bool | float)
        return super().repr_instance(value, level) if plain else type(value).__name__


summary = _Summary().repr
