"""The public seam for adapters. holdback's own adapters are written against it too."""

from holdback.core.clock import EPOCH, SECOND
from holdback.core.context import acting_as, current_scheduler, current_task, is_simulating_thread
from holdback.core.frames import Source, is_ours, is_program, program_source
from holdback.core.injected import injected, is_injected
from holdback.core.patching import (
    Patch,
    apply_registered,
    intercept,
    register,
    replace,
    simulate,
    simulate_function,
)
from holdback.core.requests import Request
from holdback.core.scheduler import Scheduler
from holdback.core.steps import fail, land_late, lose_reply
from holdback.core.task import Process, Task, wake_all
from holdback.core.traps import IN_FLIGHT
from holdback.core.watchdog import waiting_for_real

# A table for the step-through page: its column names, then its rows.
Table = tuple[list[str], list[list[object]]]

__all__ = [
    "EPOCH",
    "IN_FLIGHT",
    "SECOND",
    "Patch",
    "Process",
    "Request",
    "Scheduler",
    "Source",
    "Table",
    "Task",
    "acting_as",
    "apply_registered",
    "current_scheduler",
    "current_task",
    "fail",
    "injected",
    "intercept",
    "is_injected",
    "is_ours",
    "is_program",
    "is_simulating_thread",
    "land_late",
    "lose_reply",
    "program_source",
    "register",
    "replace",
    "simulate",
    "simulate_function",
    "waiting_for_real",
    "wake_all",
]
