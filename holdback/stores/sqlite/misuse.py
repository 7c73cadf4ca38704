"""Errors that sqlite3 raises for misuse, where simulating it would otherwise lose them."""

from sqlite3 import Connection, Cursor
from typing import Any

from holdback.adapter import Patch, Task, register, simulate
from holdback.stores.sqlite import client  # noqa: F401  (its patches go under these)
from holdback.stores.sqlite.connections import Databases

_execute = Cursor.execute
# Statements check their thread themselves.
_OF_CONNECTION = """cursor commit rollback close set_trace_callback set_authorizer
    set_progress_handler create_function create_aggregate create_window_function create_collation
    setlimit getlimit blobopen serialize deserialize backup"""
_OF_CURSOR = "close fetchone fetchmany fetchall"


def _check_thread(task: Task, connection: Connection) -> None:
    tracked = task.scheduler.state(Databases).find(connection)
    if tracked is not None and task.process.alive:
        tracked.check_thread(task)


def _of_connection(task: Task, real: Any, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
    _check_thread(task, connection)
    return real(connection, *args, **kwargs)


def _of_cursor(task: Task, real: Any, cursor: Cursor, /, *args: Any, **kwargs: Any) -> Any:
    _check_thread(task, cursor.connection)
    return real(cursor, *args, **kwargs)


def _execute_script(_: Task, real: Any, cursor: Cursor, script: str, /) -> Any:
    _execute(cursor, "")  # raises for a closed cursor, which the script itself does not run on
    return real(cursor, script)


@register("sqlite3")
def _patches() -> list[Patch]:
    methods = (name for name in _OF_CONNECTION.split() if hasattr(Connection, name))
    return [
        *(simulate(Connection, name, _of_connection) for name in methods),
        *(simulate(Cursor, name, _of_cursor) for name in _OF_CURSOR.split()),
        simulate(Cursor, "executescript", _execute_script),
    ]
