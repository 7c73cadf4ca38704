"""A process starts as a fork does: with another pid, and none of its parent's threads."""

import contextlib
import functools
import sys
from typing import Any

from holdback.core.scheduler import Task
from holdback.private import forks
from holdback.process.callers import is_programs
from holdback.process.memory.current import memory
from holdback.process.memory.owners import attributes


def _module_of(handler: Any) -> str:
    while isinstance(handler, functools.partial):
        handler = handler.func
    return str(getattr(handler, "__module__", ""))


def run_handlers(task: Task) -> None:
    """Libraries drop their pools of threads there. Only those whose memory is the process's run."""
    seen = memory.heap.census.seen if memory.heap else {}

    def applies(handler: Any) -> bool:
        return is_programs(handler) and id(attributes(sys.modules.get(_module_of(handler)))) in seen

    for handler in filter(applies, forks.child_handlers()):
        with task.untraced, contextlib.suppress(Exception):  # as the interpreter does
            handler()
