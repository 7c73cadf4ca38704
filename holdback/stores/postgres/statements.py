"""What a statement reads and writes, from PostgreSQL's own parser. In doubt, it is ``unknown``."""

import functools
import json
import re
from dataclasses import dataclass
from typing import Any

from pglast.parser import ParseError, parse_sql_json, scan

from holdback.stores.postgres.builtin_functions import SELF_CONTAINED

ADVISORY_LOCKS = "advisory locks"
NOTIFICATIONS = "notification channels"

_Node = dict[str, Any]

_CHANGE_ROWS = {"InsertStmt", "UpdateStmt", "DeleteStmt", "MergeStmt"}
_NOTIFY = {"ListenStmt", "UnlistenStmt", "NotifyStmt"}
_SETTINGS = {"VariableSetStmt", "VariableShowStmt"}
# Their parse tree shows all that they use.
_TRANSPARENT = {
    *_CHANGE_ROWS,
    *_NOTIFY,
    *_SETTINGS,
    *("SelectStmt", "CopyStmt", "LockStmt", "TruncateStmt", "ExplainStmt", "TransactionStmt"),
    *("DeclareCursorStmt", "ClosePortalStmt", "DeallocateStmt"),
}
_ROUTINE = {*_SETTINGS, "CreateStmt", "IndexStmt"}
_MAINTENANCE = {"VacuumStmt", "ReindexStmt", "ClusterStmt"}
_COMMITS = {"TRANS_STMT_COMMIT", "TRANS_STMT_COMMIT_PREPARED"}
_ENDS = {"TRANS_STMT_COMMIT", "TRANS_STMT_ROLLBACK", "TRANS_STMT_PREPARE"}
# These publish or free what earlier statements took, which their own text does not show.
_SETTLE_EARLIER_WORK = {
    "TRANS_STMT_ROLLBACK_TO",
    "TRANS_STMT_PREPARE",
    "TRANS_STMT_COMMIT_PREPARED",
    "TRANS_STMT_ROLLBACK_PREPARED",
}
_ADVISORY = re.compile(r"pg_(try_)?advisory_(xact_)?(un)?lock(_shared|_all)?")
# By its text, since stored examples count the statements that are steps.
_UNSEEN = re.compile(r"(BEGIN|START TRANSACTION|DEALLOCATE)\b[^;]*$", re.IGNORECASE)

_SERVER_WIDE = {
    *("CreatedbStmt", "DropdbStmt", "AlterDatabaseStmt", "AlterDatabaseSetStmt"),
    *("AlterDatabaseRefreshCollStmt", "AlterSystemStmt"),
    *("CreateRoleStmt", "AlterRoleStmt", "AlterRoleSetStmt", "DropRoleStmt"),
    *("CreateTableSpaceStmt", "DropTableSpaceStmt", "AlterTableSpaceOptionsStmt"),
    *("CreateSubscriptionStmt", "AlterSubscriptionStmt", "DropSubscriptionStmt"),
}
_SHARED_OBJECTS = {"OBJECT_DATABASE", "OBJECT_ROLE", "OBJECT_TABLESPACE", "OBJECT_SUBSCRIPTION"}
_SERVER_WIDE_WORDS = re.compile(
    r"\b(?:CREATE|ALTER|DROP) "
    r"(?:DATABASE|ROLE|USER(?! MAPPING)|GROUP|TABLESPACE|SYSTEM|SUBSCRIPTION)\b"
    r"(?! ASCII_(?:44|59))"  # before a comma or semicolon it is a column: ALTER TABLE a DROP role
)


@dataclass(frozen=True)
class Analysis:
    """Of all the statements in one text. No name is in both ``reads`` and ``writes``."""

    reads: frozenset[str] = frozenset()
    # Locking a row or a table counts as writing it.
    writes: frozenset[str] = frozenset()
    # It may use anything, besides what ``reads`` and ``writes`` name.
    unknown: bool = False
    # The names that it may call, for the catalog to look up.
    functions: frozenset[str] = frozenset()
    commits: bool = False
    ends_transaction: bool = False
    # No other session can tell that it ran, so it is not a step.
    is_unseen: bool = False
    is_routine: bool = False
    # It changes the catalog with no event trigger, or even when it fails.
    alters_unnoticed: bool = False
    # The command, if there is one, that would reach beyond the run's own database.
    server_wide_command: str | None = None


def is_system_relation(name: str) -> bool:
    """Such as pg_locks, whose rows change with whatever any session does."""
    return name.startswith("pg_")


@functools.lru_cache(maxsize=4096)
def analyse(sql: str) -> Analysis:
    is_unseen = bool(_UNSEEN.match(sql))
    sql = sql.encode(errors="replace").decode()
    uses = _Uses()
    try:
        statements = _parse(sql)
        for kind, node, _ in statements:
            uses.visit_node(kind, node, frozenset(), locked=False)
    except (ParseError, RecursionError):
        return Analysis(
            unknown=True,
            is_unseen=is_unseen,
            alters_unnoticed=True,
            server_wide_command=_server_wide_words(sql),
        )
    controls = {node["kind"] for kind, node, _ in statements if kind == "TransactionStmt"}
    return Analysis(
        reads=frozenset(uses.reads - uses.writes),
        writes=frozenset(uses.writes),
        unknown=uses.unknown
        or bool(controls & _SETTLE_EARLIER_WORK)
        or any(map(is_system_relation, uses.reads | uses.writes)),
        functions=frozenset(uses.functions),
        commits=bool(controls & _COMMITS),
        ends_transaction=bool(controls & _ENDS),
        is_unseen=is_unseen,
        is_routine=all(kind in _ROUTINE for kind, _, _ in statements),
        alters_unnoticed=any(
            kind in _MAINTENANCE or "'concurrent': True" in str(node)
            for kind, node, _ in statements
        ),
        server_wide_command=next(filter(None, (_server_wide(*each) for each in statements)), None),
    )


def _parse(sql: str) -> list[tuple[str, _Node, str]]:
    """The kind, tree and text of each statement."""
    statements, encoded = [], sql.encode()
    for each in json.loads(parse_sql_json(sql)).get("stmts", []):
        [(kind, node)] = each["stmt"].items()
        text = encoded[each.get("stmt_location", 0) :][: each.get("stmt_len")]
        statements.append((kind, node, text.decode()))
    return statements


class _Uses:
    """Walks a tree. ``ctes`` are the WITH names in scope; ``locked`` is true under FOR UPDATE."""

    def __init__(self) -> None:
        self.reads: set[str] = set()
        self.writes: set[str] = set()
        self.functions: set[str] = set()
        self.unknown = False

    def visit(self, value: Any, ctes: frozenset[str], locked: bool) -> None:
        if isinstance(value, list):
            for item in value:
                self.visit(item, ctes, locked)
        elif isinstance(value, dict):
            for kind, node in value.items():
                if isinstance(node, dict):
                    self.visit_node(kind, node, ctes, locked)
                else:
                    self.visit(node, ctes, locked)

    def visit_node(self, kind: str, node: _Node, ctes: frozenset[str], locked: bool) -> None:
        """``kind`` is the node's type or, where only one type fits, the field that holds it."""
        if kind == "LockingClause":  # FOR UPDATE OF names aliases, not relations
            return
        if kind == "intoClause" or (kind[0].isupper() and kind.endswith("Stmt")):
            self._note_statement(kind, node)
        locked = locked or "lockingClause" in node or kind in ("LockStmt", "TruncateStmt")
        if "withClause" in node:
            ctes = self._visit_with(node["withClause"], ctes, locked)
            node = {field: value for field, value in node.items() if field != "withClause"}
        if kind == "RangeVar":
            if "schemaname" in node or node["relname"] not in ctes:
                (self.writes if locked else self.reads).add(node["relname"])
        elif kind == "FuncCall":
            self._note_call(node)
        elif kind in ("ColumnRef", "A_Indirection"):
            # `jobs.size` calls size(jobs) if there is no such column.
            fields = node.get("indirection") or node["fields"][1:]
            self.functions.update(each["String"]["sval"] for each in fields if "String" in each)
        self.visit(node, ctes, locked)

    def _visit_with(self, clause: _Node, ctes: frozenset[str], locked: bool) -> frozenset[str]:
        queries = [each["CommonTableExpr"] for each in clause["ctes"]]
        if clause.get("recursive"):
            ctes |= {query["ctename"] for query in queries}
        for query in queries:
            self.visit(query, ctes, locked)
            ctes |= {query["ctename"]}
        return ctes

    def _note_statement(self, kind: str, node: _Node) -> None:
        if kind not in _TRANSPARENT or node.get("behavior") == "DROP_CASCADE" or "filename" in node:
            self.unknown = True
        if kind in _NOTIFY:
            self.writes.add(NOTIFICATIONS)
        elif target := node.get("relation"):
            only_reads = kind == "CopyStmt" and not node.get("is_from")
            if "relname" in target:
                (self.reads if only_reads else self.writes).add(target["relname"])

    def _note_call(self, node: _Node) -> None:
        *schema, name = (part["String"]["sval"] for part in node["funcname"])
        self.functions.add(name)
        if schema not in ([], ["pg_catalog"]):
            self.unknown = True
        elif _ADVISORY.fullmatch(name):
            self.writes.add(ADVISORY_LOCKS)
        elif name == "pg_notify":
            self.writes.add(NOTIFICATIONS)
        elif name in ("nextval", "setval") and (sequence := _named_relation(node.get("args"))):
            self.writes.add(sequence)
        elif name not in SELF_CONTAINED:
            self.unknown = True


def _named_relation(arguments: list[_Node] | None) -> str | None:
    """The relation that the first argument names, if that is a literal."""
    argument = arguments[0] if arguments else {}
    if cast := argument.get("TypeCast"):
        if cast["typeName"]["names"][-1]["String"]["sval"] != "regclass":
            return None
        argument = cast["arg"]
    text = argument.get("A_Const", {}).get("sval", {}).get("sval", "")
    try:
        [(_, node, _)] = _parse(f"TABLE {text}")
        return str(node["fromClause"][0]["RangeVar"]["relname"])
    except (ParseError, ValueError, KeyError):
        return None


def _server_wide(kind: str, node: _Node, text: str) -> str | None:
    if kind == "DoStmt":  # its body is in another language
        options = (each["DefElem"] for each in node["args"])
        bodies = (each["arg"]["String"]["sval"] for each in options if each["defname"] == "as")
        return _server_wide_words(next(bodies, ""))
    if kind in _SERVER_WIDE or node.get("renameType", node.get("objectType")) in _SHARED_OBJECTS:
        return " ".join(_words(text)[:2])
    return None


def _server_wide_words(sql: str) -> str | None:
    match = _SERVER_WIDE_WORDS.search(" ".join(_words(sql)))
    return match[0] if match else None


def _words(sql: str) -> list[str]:
    """The names of its tokens, without comments. A keyword is its own name."""
    try:
        return [
            token.name.removesuffix("_P")
            for token in scan(sql)
            if token.name not in ("SQL_COMMENT", "C_COMMENT")
        ]
    except ParseError:  # there is no telling where its strings end, so all of it counts
        return re.findall(r"\w+", sql.upper())
