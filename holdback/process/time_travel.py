"""time-machine, which cannot be started, moved or stopped while the clock is patched.

It casts the clock's functions to their C structures and overwrites their method tables. During a
simulation those are holdback's, with other signatures, and the interpreter would crash.
"""

import sys
from typing import Any, NoReturn

from holdback.core.patching import Patch, intercept, register
from holdback.core.scheduler import current_scheduler
from holdback.errors import UsageError


def _refuse(*_: Any, **__: Any) -> NoReturn:
    error = UsageError(
        "time-machine cannot change the time during a simulation, which has a clock of its own. "
        "Use the steps advance(seconds) and skew(node, seconds), or time.sleep in a task."
    )
    if (scheduler := current_scheduler()) is not None:
        scheduler.fail(error)
    raise error


@register("time_machine")
def _patches() -> list[Patch]:
    module = sys.modules["time_machine"]
    traveller = getattr(module, "Traveller", None) or module.Coordinates  # its name before 3.0
    return [
        *(intercept(module.travel, name, _refuse) for name in ("start", "stop")),
        *(intercept(traveller, name, _refuse) for name in ("shift", "move_to")),
    ]
