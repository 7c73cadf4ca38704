"""psycopg's internals: its connection attempt, and the protocol of its waiting generators."""

from psycopg import errors
from psycopg.waiting import Wait

CONNECT = "_connect_attempt"
CHECK_OPEN = "_check_connection_ok"
READ, WRITE = int(Wait.R), int(Wait.W)
WaitTimeout = errors._WaitTimeout
