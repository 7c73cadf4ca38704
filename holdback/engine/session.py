"""The span during which patches are in place: one search, one replay or one test."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from holdback.core import patching
from holdback.core.context import active, is_simulating_thread
from holdback.core.garbage import collector
from holdback.core.watchdog import Watchdog
from holdback.errors import UsageError
from holdback.private import cpython, stdlib
from holdback.process import files, hashes
from holdback.process.accesses.current import accesses
from holdback.process.imports import EarlyBindings
from holdback.process.memory.current import memory
from holdback.process.memory.oracles import Scope

# Patches are process-wide, so simulations on several real threads take turns.
_turn = threading.Lock()
_early_bindings = EarlyBindings()


@contextlib.contextmanager
def session(machine: Any, readers: list[Scope] | None = None) -> Iterator[None]:
    """With ``readers``, the oracles that they name stay as the last run left them."""
    if is_simulating_thread():
        if active.scheduler is not None:
            raise UsageError(
                "A simulation cannot start inside another; move it out of the machine."
            )
        yield
        return
    with _turn, contextlib.ExitStack() as undo:
        early = undo.enter_context(_early_bindings.session())
        undo.enter_context(accesses.session())
        undo.enter_context(collector.in_charge())
        watchdog = Watchdog(machine.stuck_after)
        watchdog.start()
        undo.callback(watchdog.stop)
        undo.callback(files.remove_root)
        undo.callback(stdlib.set_running_loop, stdlib.get_running_loop())
        stdlib.set_running_loop(None)
        undo.callback(setattr, active, "thread", 0)
        active.thread = cpython.real_get_ident()
        undo.callback(patching.revert_all)
        patching.apply_registered()
        for patch in early:
            patching.apply(patch)
        undo.enter_context(hashes.session())
        undo.enter_context(memory.session(readers))
        yield
