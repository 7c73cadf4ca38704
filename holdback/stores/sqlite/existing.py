"""Keeps tasks from changing a real database, where a connection cannot be moved to a copy.

SQLite is asked which databases a connection has, and which of them a statement writes to, so
links, URIs, triggers and ATTACH need no rules of their own.
"""

import os
import re
import sqlite3
from typing import Any

from holdback.adapter import Task, escape

_execute = sqlite3.Cursor.execute
# What may come before a statement's first word.
PREAMBLE = r"(?:[\s;]+|--[^\n]*|/\*.*?\*/)*"
# These write without a write transaction. Their first operand need not name the database.
_REWRITES = ("Vacuum", "IncrVacuum", "Checkpoint", "SqlExec")
_ASKS_ONLY = -1


def attached(connection: sqlite3.Connection) -> dict[int, str]:
    """Each database's real path, by its number. One in memory has an empty path."""
    rows = _execute(sqlite3.Cursor(connection), "PRAGMA database_list")
    return {number: os.fsdecode(path) for number, _, path in rows.fetchall()}


def refuse(task: Task, verb: str, path: str) -> None:
    remedy = (
        "A connection from before the run cannot be moved to the run's copy while it has a "
        "transaction, a blob, a temporary table or an attached database. Connect in boot."
    )
    escape(task, f"{verb} the existing database {path or 'in memory'}", remedy)


def refuse_writes(
    task: Task, connection: sqlite3.Connection, existing: dict[int, str], sql: str, parameters: Any
) -> None:
    """Raises what the statement would raise, if it does not compile."""
    statement = re.sub(PREAMBLE, "", sql, count=1, flags=re.DOTALL)
    if not statement or statement[:7].upper() == "EXPLAIN":
        return
    program = _execute(sqlite3.Cursor(connection), f"EXPLAIN {statement}", parameters).fetchall()
    for _, name, number, mode, journal, *_ in program:
        opcode = os.fsdecode(name)
        if opcode in _REWRITES:
            refuse(task, "writes to", next(iter(existing.values())))
        changes_journal = opcode == "JournalMode" and journal != _ASKS_ONLY
        if number in existing and (changes_journal or (opcode == "Transaction" and mode)):
            refuse(task, "writes to", existing[number])
