"""DynamoDB, with what AWS may do and moto never does: stale reads, and unprocessed items."""

import copy
import json
from typing import Any

from botocore.awsrequest import AWSResponse

from holdback.adapter import SECOND, Regions, Scheduler, Store, Table, Task, regions
from holdback.private import moto_services
from holdback.stores.aws.services import ServiceRequest, Services

_PLAIN_READS = ("GetItem", "Query", "Scan", "BatchGetItem")
_BATCHES = {"BatchWriteItem": "UnprocessedItems", "BatchGetItem": "UnprocessedKeys"}
# AWS says that copies usually agree within a second.
_LAG = SECOND
# A table's name, and an item or its key; None for any item.
Item = tuple[str, dict[str, Any] | None]


class _History(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        # By table and hash key: when it was last written, and what was there before.
        self.earlier: dict[Any, dict[Any, tuple[int, Any]]] = {}


def _items(params: dict[str, Any]) -> list[Item]:
    if "TableName" in params:
        return [(params["TableName"], params.get("Key") or params.get("Item"))]
    found = [
        item
        for each in params.get("TransactItems", ())
        for op in each.values()
        for item in _items(op)
    ]
    for table, asked in params.get("RequestItems", {}).items():
        if isinstance(asked, dict):
            found += [(table, key) for key in asked["Keys"]]
        else:
            found += [
                (table, op.get("Key") or op.get("Item")) for each in asked for op in each.values()
            ]
    return found


class DynamoRequest(ServiceRequest):
    @classmethod
    def prepare(cls, state: Services) -> None:
        def tables() -> dict[str, Table]:
            return {
                f"DynamoDB {table.name}": (
                    ["item"],
                    [[json.dumps(each)] for each in moto_services.items_of(table)],
                )
                for backend in state.account.backends("dynamodb")
                for table in backend.tables.values()
            }

        state.tables.append(tables)

    def _table(self, name: str) -> Any:
        return self.state.account.backend("dynamodb", self.region).tables.get(
            name.rpartition("/")[2]
        )

    def _key(self, name: str, item: dict[str, Any] | None) -> str | None:
        table = self._table(name)
        if table is None or item is None:
            return None
        values = (
            item.get(each, {"": ""}) for each in (table.hash_key_attr, table.range_key_attr) if each
        )
        return "/".join(str(next(iter(each.values()), "")) for each in values)

    def about(self) -> str:
        return str(self.params.get("TableName", ""))

    def load(self, prepared: Any) -> None:
        """boto3's resources turn the parameters into their typed form only on the way here."""
        super().load(prepared)
        self.params = json.loads(self.body)
        self._items = _items(self.params)
        self._keys = [(name, self._key(name, item)) for name, item in self._items]
        names = [name if key is None else f"{name}/{key}" for name, key in self._keys]
        self.subject = ", ".join(list(dict.fromkeys(names))[:3])
        asks = [self.params, *self.params.get("RequestItems", {}).values()]
        is_consistent = any(isinstance(each, dict) and each.get("ConsistentRead") for each in asks)
        if self.operation in _PLAIN_READS and not is_consistent and self._recent():
            self.faults += ("stale_read",)
        if self.operation in _BATCHES and len(self._items) > 1:
            self.errors += ("partial",)

    def touches(self) -> tuple[Regions, Regions]:
        touched = tuple(
            regions.whole((self.store, name))
            if key is None
            else regions.key((self.store, name), key)
            for name, key in self._keys
        ) or (regions.whole(self.store),)
        return ((), touched) if self.writes else (touched, ())

    def _recent(self) -> list[tuple[Any, Any, Any]]:
        """For each write that a copy may not have yet: the table, the hash key, the old value."""
        history, now = (
            self.state.scheduler.state(_History).earlier,
            self.state.scheduler.clock.elapsed,
        )
        found = []
        for name, item in self._items:
            table = self._table(name)
            own = None if table is None or item is None else moto_services.hash_key(table, item)
            written = history.get(table, {})
            for key in written if own is None else [own] * (own in written):
                at, old = written[key]
                found += [(table, key, old)] * (now - at <= _LAG)
        return found

    def apply(self) -> AWSResponse:
        return self._serve_noting(self.body)

    def _serve_noting(self, body: bytes, is_set_up: bool = False) -> AWSResponse:
        before = []
        for name, item in self._items if self.writes and not is_set_up else ():
            table = self._table(name)
            key = None if table is None or item is None else moto_services.hash_key(table, item)
            if key is not None:
                before.append((table, key, copy.deepcopy(table.items.get(key))))
        reply, scheduler = self.serve(body), self.state.scheduler
        for table, key, old in before if reply.status_code == 200 else ():
            scheduler.state(_History).earlier.setdefault(table, {})[key] = (
                scheduler.clock.elapsed,
                old,
            )
        return reply

    def perform(self, task: Task) -> AWSResponse:
        with task.scheduler.as_server():
            if self.fault != "stale_read":
                return self._serve_noting(self.body, task.is_set_up)
            with moto_services.as_before(self._recent()):
                return self.serve(self.body)

    def error_reply(self, error: str) -> AWSResponse:
        """A batch that is throttled succeeds for only some of its items."""
        if error != "partial":
            return super().error_reply(error)
        self.faulted, asked = False, dict(self.params["RequestItems"])
        name, last = asked.popitem()
        entries = last["Keys"] if isinstance(last, dict) else last
        kept, left = (
            last | {"Keys": e} if isinstance(last, dict) else e
            for e in (entries[:-1], entries[-1:])
        )
        asked |= {name: kept} if len(entries) > 1 else {}
        with self.state.scheduler.as_server():
            reply = self._serve_noting(json.dumps(self.params | {"RequestItems": asked}).encode())
        if reply.status_code != 200:
            return reply
        return self.json_reply(json.loads(reply.content) | {_BATCHES[self.operation]: {name: left}})
