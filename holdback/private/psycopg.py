"""psycopg's internals: its connection attempt, and the protocol of its waiting generators."""

from holdback.private.checks import checking, require

CONNECT = "_connect_attempt"
CHECK_OPEN = "_check_connection_ok"

with checking("psycopg"):
    from psycopg import AsyncConnection, Connection, errors, waiting

    READ, WRITE = int(waiting.Wait.R), int(waiting.Wait.W)
    WaitTimeout = errors._WaitTimeout
    require(Connection, CONNECT, CHECK_OPEN)
    require(AsyncConnection, CONNECT, CHECK_OPEN)
    require(waiting, "wait", "wait_async")
