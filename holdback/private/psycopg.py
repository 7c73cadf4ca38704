"""psycopg's internals: its connection attempt, and the protocol of its waiting generators."""

from typing import Any

from holdback.private.checks import checking, require

CONNECT = "_connect_attempt"
CHECK_OPEN = "_check_connection_ok"

with checking("psycopg"):
    from psycopg import AsyncConnection, Connection, errors, waiting
    from psycopg._preparing import PrepareManager

    READ, WRITE = int(waiting.Wait.R), int(waiting.Wait.W)
    WaitTimeout = errors._WaitTimeout
    require(Connection, CONNECT, CHECK_OPEN)
    require(AsyncConnection, CONNECT, CHECK_OPEN)
    require(PrepareManager, "clear")
    require(waiting, "wait", "wait_async")


def move_to(connection: Any, pgconn: Any) -> None:
    """Puts another session behind the connection, with no statements prepared."""
    old, prepared = connection.pgconn, PrepareManager()
    prepared.prepare_threshold = connection._prepared.prepare_threshold
    pgconn.notice_handler, pgconn.notify_handler = old.notice_handler, old.notify_handler
    connection.pgconn, connection._prepared = pgconn, prepared
