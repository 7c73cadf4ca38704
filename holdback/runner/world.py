"""The world as users have it, with a convenience for each store that comes with holdback."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from holdback.core.context import acting_as, active
from holdback.engine import world
from holdback.errors import UsageError
from holdback.process.memory.current import memory
from holdback.stores import POSTGRES_EXTRA
from holdback.stores.http.mocks import note_mocks

# Each costs an import of its library, so it waits for first use.
if TYPE_CHECKING:
    from holdback.stores.aws.store import Bucket
    from holdback.stores.http.service import HttpService
    from holdback.stores.postgres.database import Database
    from holdback.stores.redis.server import Redis


class World(world.World):
    def bucket(self, name: str) -> Bucket:
        """Creates the bucket, and returns a view of it for checks."""
        from holdback.stores.aws.store import Bucket

        return self.use(Bucket(name))

    def http(self, url: str, app: Any) -> HttpService:
        """An outside service: a WSGI or ASGI application that answers at that URL."""
        from holdback.stores.http.service import HttpService

        return self.use(HttpService(url, app))

    def finish(self) -> None:
        note_mocks(self.scheduler)

    def aws(self, service: str) -> Any:
        """Turns on that service of moto's, and returns a boto3 client for checks."""
        importlib.import_module("boto3")  # by itself and first, because that applies the patches
        from holdback.stores.aws.enabling import enable

        return enable(self.scheduler, service)

    def redis(self, url: str | None = None) -> Redis:
        """A Redis server at that URL. The result has ``url``, and ``client`` for checks."""
        _require("redis", ("redis", "fakeredis"))
        from holdback.stores.redis.server import Redis

        return self.use(Redis(url))

    def postgres(
        self, schema_sql: str = "", setup: Callable[[], object] | None = None, url: Any = None
    ) -> Database:
        """A database on a real server. Every run starts from what the schema and ``setup`` left."""
        _require("postgres", POSTGRES_EXTRA)
        from holdback.stores.postgres.database import Database
        from holdback.stores.postgres.sockets import open_port

        with acting_as(None):
            database = self.use(Database(schema_sql, url, setup, memory.session_token))
            open_port(database)
        if setup is not None and not database.is_set_up:
            self.once(setup, database.keep_as_start)
            if active.task is not None:  # a plain test's body, which goes straight on
                self.finish_set_up()
        return database


def _require(extra: str, modules: Iterable[str]) -> None:
    try:
        # By themselves and first, because that applies the patches, which import the rest.
        for module in modules:
            importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"world.{extra} needs {error.name}: install holdback with its `{extra}` extra."
        ) from error


def has_postgres() -> bool:
    """Whether ``world.postgres`` has its packages and a server to work with."""
    if not all(map(importlib.util.find_spec, POSTGRES_EXTRA)):
        return False
    from holdback.stores.postgres.server import is_available

    return is_available()
