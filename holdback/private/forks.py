"""The functions that ``os.register_at_fork`` has been given for a child."""

import functools
import gc
import os
from collections.abc import Callable


@functools.cache
def child_handlers() -> list[Callable[[], object]]:
    """The interpreter's own list, found as the one that comes to hold a new handler."""

    def marker() -> None:
        pass

    gc.unfreeze()
    os.register_at_fork(after_in_child=marker)
    found = next(each for each in gc.get_referrers(marker) if type(each) is list)
    found.remove(marker)
    return found
