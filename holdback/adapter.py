"""The one seam for stores. holdback's own use nothing else of it."""

from collections.abc import Callable

from holdback.core import regions, scheduler
from holdback.core.clock import EPOCH, SECOND
from holdback.core.context import acting_as
from holdback.core.frames import is_trusted
from holdback.core.injected import injected
from holdback.core.patching import Patch, forward, intercept, register, replace, simulate
from holdback.core.points import Point
from holdback.core.regions import Regions
from holdback.core.requests import Request
from holdback.core.store import Store, Table
from holdback.core.view import Process, Scheduler, Task, wake_all
from holdback.errors import Escape, Stuck, UsageError
from holdback.process.clock import wall_time
from holdback.process.entropy import random_bytes, unnoticed
from holdback.process.event_loop import beside_loop
from holdback.process.files import (
    is_copied,
    is_real,
    may_change,
    native_path,
    note_written,
    scratch_parent,
    store_folder,
    world_path,
)
from holdback.process.guards import escape, refuse, refuse_outside_tasks
from holdback.process.imports import rebind_methods_of
from holdback.process.memory.owners import for_checks, is_for_checks, leave_shared
from holdback.process.network.services import Link, Session, listen, watch_relay
from holdback.process.threads import is_own_thread
from holdback.process.unseen import Unseen

current_task: Callable[[], Task | None] = scheduler.current_task
current_scheduler: Callable[[], Scheduler | None] = scheduler.current_scheduler

__all__ = [
    "EPOCH",
    "SECOND",
    "Escape",
    "Link",
    "Patch",
    "Point",
    "Process",
    "Regions",
    "Request",
    "Scheduler",
    "Session",
    "Store",
    "Stuck",
    "Table",
    "Task",
    "Unseen",
    "UsageError",
    "acting_as",
    "beside_loop",
    "current_scheduler",
    "current_task",
    "escape",
    "for_checks",
    "forward",
    "injected",
    "intercept",
    "is_copied",
    "is_for_checks",
    "is_own_thread",
    "is_real",
    "is_trusted",
    "leave_shared",
    "listen",
    "may_change",
    "native_path",
    "note_written",
    "random_bytes",
    "rebind_methods_of",
    "refuse",
    "refuse_outside_tasks",
    "regions",
    "register",
    "replace",
    "scratch_parent",
    "simulate",
    "store_folder",
    "unnoticed",
    "wake_all",
    "wall_time",
    "watch_relay",
    "world_path",
]
