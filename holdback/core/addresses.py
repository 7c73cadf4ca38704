"""Memory addresses in text, as ``id()`` and default reprs and hashes put them there.

They differ between two runs of the same steps. ``id`` itself stays real, since ctypes follows it
and tables keyed by it outlive a run.
"""

import functools
import re

# On a 64-bit system an address has 12 to 15 decimal digits, or 9 to 12 in hex.
_DIGITS = re.compile(r"(?:0[xX])?[0-9a-fA-F]{9,}")
_RUN_OF_DECIMALS = re.compile(r"\d{10,15}(?!\d)")
# One object from each place that memory comes from: Python's arenas, malloc and the program image.
_SAMPLES = (object(), bytes(1000), bytes(1 << 18), object)
_HEAPS = {id(each) for each in _SAMPLES}
_REACH = 1 << 35
_HEX_LENGTHS = {len(f"{heap >> shift:x}") for heap in _HEAPS for shift in (0, 4)}


def _is_address(number: int) -> bool:
    """Or the default hash, which is an address without its last four bits."""
    candidates = (number << 4,) if number % 8 else (number, number << 4)
    return any(abs(each - heap) < min(_REACH, heap >> 1) for each in candidates for heap in _HEAPS)


def _hide(match: re.Match[str]) -> str:
    text = _RUN_OF_DECIMALS.sub(lambda run: "*" if _is_address(int(run[0])) else run[0], match[0])
    if "*" in text:
        return text
    digits = text[2:] if text[1] in "xX" else text
    # Letters of a word may stand before or after it, as in "node7f3a1c2b4d50".
    for length in _HEX_LENGTHS:
        for start in range(min(len(digits) - length, 8) + 1):
            before, after = digits[:start], digits[start + length :]
            is_whole = not any(map(str.isdigit, before.lstrip("0") + after))
            if is_whole and _is_address(int(digits[start : start + length], 16)):
                return f"{before}*{after}"
    return text


@functools.lru_cache(maxsize=4096)
def hide_addresses(text: str) -> str:
    """With ``*`` for each number that points into this interpreter's memory."""
    return _DIGITS.sub(_hide, text)
