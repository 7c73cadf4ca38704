"""What a run prints and logs. A search makes thousands, and only the one that is shown is kept."""

import contextlib
import io
import logging
import sys
from collections.abc import Iterator
from typing import Any

from holdback.core import frames
from holdback.core.context import active, is_simulating_thread
from holdback.core.patching import Patch, intercept, register
from holdback.core.scheduler import Scheduler
from holdback.core.trace import Event

_MOST_LINES = 2000
_DEBUGGERS = ("pdb", "bdb")


class _Output:
    def __init__(self, scheduler: Scheduler, lines: list[tuple[int, Event]]) -> None:
        self._scheduler, self._lines = scheduler, lines
        # The line that each stream is in the middle of.
        self._open: dict[str, Event] = {}
        self.is_logging = False

    def note(self, text: str, origin: str) -> Event:
        scheduler, task = self._scheduler, active.task
        is_seen = task is not None and not task.process.node.startswith("(")
        event = task.event("log", text) if is_seen else Event("log", "", "", 0, text)
        event.result, event.time = origin, scheduler.clock.elapsed
        self._lines.append((len(scheduler.trace), event))
        del self._lines[:-_MOST_LINES]
        return event

    def write(self, name: str, real: Any, is_heard: bool, text: str) -> int:
        if not is_simulating_thread() or not isinstance(text, str) or _is_debugging():
            return int(real(text))
        if self._scheduler.detailed and not self.is_logging:
            for piece in text.splitlines(keepends=True):
                line = self._open.pop(name, None) or self.note("", name)
                line.what += piece.rstrip("\r\n")
                if not piece.endswith("\n"):
                    self._open[name] = line
        return int(real(text)) if is_heard else len(text)


_current: list[_Output] = []


def _is_debugging() -> bool:
    return any(frames.module_of(each) in _DEBUGGERS for each in frames.walk(sys._getframe()))


@contextlib.contextmanager
def kept_apart(
    scheduler: Scheduler, lines: list[tuple[int, Event]], is_heard: bool
) -> Iterator[None]:
    """In a detailed run, ``lines`` gets each one with its place in the trace."""
    output = _Output(scheduler, lines)
    with contextlib.ExitStack() as undo:
        _current.append(output)
        undo.callback(_current.pop)
        for name in ("stdout", "stderr"):
            # On the object, since a handler may have taken it from `sys` long ago.
            stream = getattr(sys, name)
            if isinstance(stream, io.IOBase) and "write" not in vars(stream):
                undo.callback(vars(stream).pop, "write", None)
                vars(stream)["write"] = lambda text, name=name, real=stream.write: output.write(
                    name, real, is_heard, text
                )
        for handler in () if is_heard else logging.root.handlers:
            if type(handler).__name__ == "LogCaptureHandler":  # pytest's
                undo.enter_context(_forgetting(handler))
        yield


@contextlib.contextmanager
def _forgetting(handler: Any) -> Iterator[None]:
    count, stream, handler.stream = len(handler.records), handler.stream, io.StringIO()
    try:
        yield
    finally:
        handler.stream = stream
        del handler.records[count:]


def _call_handlers(real: Any, logger: logging.Logger, record: logging.LogRecord) -> None:
    if not (_current and is_simulating_thread() and active.scheduler and active.scheduler.detailed):
        real(logger, record)
        return
    output = _current[-1]
    with contextlib.suppress(Exception):  # its handlers will say what is wrong with it
        raised = record.exc_info and record.exc_info[1]
        text = f"{record.name}: {record.getMessage()}" + (f" ({raised!r})" if raised else "")
        output.note(text, record.levelname)
    was_logging, output.is_logging = output.is_logging, True
    try:
        real(logger, record)
    finally:
        output.is_logging = was_logging


@register("logging")
def _patches() -> list[Patch]:
    return [intercept(logging.Logger, "callHandlers", _call_handlers)]
