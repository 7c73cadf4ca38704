"""Tells the tested program's stack frames from holdback's and the standard library's."""

import functools
import linecache
import os
import sysconfig
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import NamedTuple

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STDLIB = sysconfig.get_path("stdlib") + os.sep
# Clients and helpers whose lines say less than the line that called them.
_PLUMBING = tuple(
    f"{os.sep}site-packages{os.sep}{name}{os.sep}"
    for name in (
        *("boto3", "botocore", "s3transfer", "urllib3", "dateutil", "moto", "werkzeug"),
        *("psycopg", "psycopg_pool", "sqlalchemy", "sqlite_utils", "loguru", "structlog"),
        *("hypothesis", "_pytest", "pluggy", "coverage"),
    )
)


class Source(NamedTuple):
    file: str
    line: int
    function: str

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    @property
    def path(self) -> str:
        here = os.getcwd() + os.sep
        return self.file.removeprefix(here).rpartition(f"site-packages{os.sep}")[2]

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


def is_ours(file: str) -> bool:
    return file.startswith((_OURS, "<hypothesis"))


@functools.cache
def is_program(file: str) -> bool:
    if is_ours(file) or file.startswith("<frozen"):
        return False
    if "site-packages" in file:
        return not any(name in file for name in _PLUMBING)
    return not file.startswith(_STDLIB)


def walk(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def source_of(frame: FrameType) -> Source:
    return Source(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def program_source(frame: FrameType | None) -> Source | None:
    """The innermost line of the tested program at or above ``frame``."""
    return next((source_of(f) for f in walk(frame) if is_program(f.f_code.co_filename)), None)


def format_stack(stack: list[FrameType], indent: str = "    ") -> str:
    frames = [f for f in stack if not is_ours(f.f_code.co_filename)]
    shown = [f for f in frames if is_program(f.f_code.co_filename)] or frames
    sources = [source_of(f) for f in shown[-12:]]
    return "\n".join(f"{indent}{s} in {s.function}: {s.text}" for s in sources)


def traceback_of(stack: list[FrameType]) -> TracebackType | None:
    """A traceback for a stack that is still suspended."""
    traceback = None
    for each in reversed(stack):
        traceback = TracebackType(traceback, each, each.f_lasti, each.f_lineno)
    return traceback


def without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    """Leaves them in only if they are all there is: then the fault is holdback's own."""
    whole, kept = traceback, []
    while traceback is not None:
        code = traceback.tb_frame.f_code
        hidden = is_ours(code.co_filename) or "hypothesis" + os.sep + "stateful" in code.co_filename
        if not hidden and not code.co_filename.startswith("<hypothesis"):
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback or whole
