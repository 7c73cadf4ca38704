"""Opening a connection."""

import os
from sqlite3 import Connection
from typing import Any

from holdback.adapter import (
    acting_as,
    current_scheduler,
    current_task,
    is_real,
    wake_all,
)
from holdback.stores.sqlite import locations
from holdback.stores.sqlite.connections import Databases, WeakConnection, thread_of
from holdback.stores.sqlite.functions import Unsimulated


def connect(real: Any, *args: Any, **kwargs: Any) -> Any:
    if current_scheduler() is not None and len(args) < 6:
        kwargs.setdefault("factory", WeakConnection)
    return real(*args, **kwargs)


_PARAMETERS = ("database", "timeout", "detect_types", "isolation_level", "check_same_thread")
_MORE_PARAMETERS = ("factory", "cached_statements", "uri")


def initialize(real: Any, connection: Connection, *args: Any, **kwargs: Any) -> None:
    scheduler, task = current_scheduler(), current_task()
    if scheduler is None or isinstance(connection, Unsimulated):
        real(connection, *args, **kwargs)
        return
    options = dict(zip(_PARAMETERS + _MORE_PARAMETERS, args, strict=False)) | kwargs
    database = options.pop("database")
    name, state = locations.Name.parse(database), scheduler.state(Databases)
    if task is not None:
        task.stop_if_dead()
    is_shared = not name.path and name.has("cache", "shared")
    is_new = is_shared and not any(e.adopted and not e.path for e in state.connections.values())
    if is_new and (copy := state.copies.of_uri(os.fsdecode(database))):
        name = locations.Name(copy, None)
        database = copy
    elif name.path:
        # The machine's connection or a module's may outlive the run, so it is to the real file.
        is_lasting = task is None or bool(task.untraced)
        is_there = is_lasting and _has_content(name.located(writes=False).path)
        name = name.located(writes=not (name.only_reads or is_there))
        database = str(name)
        if is_real(name.path) and is_lasting and (is_there or task is not None):
            real(connection, database, **options)
            return
    path = name.path
    real(connection, database, **options | {"timeout": 0, "check_same_thread": False})
    tracked = state.add(connection, path, options.get("timeout", 5.0))
    if tracked.is_real:
        tracked.existing = {0: path}
    elif path:
        state.paths[path] = tracked.name
    elif (
        name.has("cache", "shared")
        and (uri := os.fsdecode(database).partition("?")[0]) not in state.shared
    ):
        # A connection from before the run may be keeping it alive.
        state.shared.add(uri)
        keeper = Unsimulated(database, uri=True)
        state.add(keeper, "", 0).keep_original(keeper)
        state.keepers.append(keeper)
    if task is not None:
        tracked.maker = task.process
        if options.get("check_same_thread", True):
            tracked.thread = (thread_of(task),)

        def on_death() -> None:
            tracked.release()
            wake_all(state.waiters)

        task.process.on_death.append(on_death)


def _has_content(path: str) -> bool:
    with acting_as(None):
        return os.path.isfile(path) and os.path.getsize(path) > 0
