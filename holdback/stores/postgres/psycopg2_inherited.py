"""A psycopg2 connection that the set-up left open, as in a pool.

Its state is in C, so each process gets its own, to which the inherited one passes everything.
"""

from typing import Any

import psycopg2
from psycopg2 import extensions

from holdback.adapter import Patch, Scheduler, Store, Task, current_task, forward
from holdback.stores.postgres.session import Session

_COPIED = ("cursor_factory", "isolation_level", "readonly", "deferrable", "autocommit")


class Inherited(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        # By the connection's id: its session, and what it asked for on connecting.
        self.opened: dict[int, tuple[Session, dict[str, Any]]] = {}
        self._own: dict[tuple[int, object], tuple[Any, Any]] = {}
        self._is_reading = False

    def stand_in(self, task: Task, connection: Any) -> Any:
        if self._is_reading:
            return connection
        if known := self._own.get((id(connection), task.process)):
            return known[1]
        session, asked = self.opened.get(id(connection), (None, {}))
        if session is None or not session.is_inherited_by(task):
            return connection
        self._is_reading = True
        try:
            fields = {name: getattr(connection, name) for name in _COPIED}
            casters = connection.string_types, connection.binary_types
        finally:
            self._is_reading = False
        with task.untraced:
            own = psycopg2.connect(**asked)
        for name, value in fields.items():
            setattr(own, name, value)
        own.string_types.update(casters[0])
        own.binary_types.update(casters[1])
        self._own[id(connection), task.process] = (connection, own)
        return own

    def drop_references(self) -> None:
        self._own.clear()


def _stand_in(connection: Any) -> Any:
    task = current_task()
    if task is None or not task.process.alive:
        return connection
    return task.scheduler.state(Inherited).stand_in(task, connection)


def patches() -> list[Patch]:
    members = {
        name: member
        for name, member in vars(extensions.connection).items()
        if name[0].islower() or name in ("__enter__", "__exit__")
    }
    return forward(extensions.connection, members, _stand_in)
