"""The world as users have it, with a convenience for each store that comes with holdback."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING, Any

from holdback.engine import world
from holdback.errors import UsageError
from holdback.stores.http.mocks import note_mocks

# Each costs an import of its library, so it waits for first use.
if TYPE_CHECKING:
    from holdback.stores.aws.store import Bucket
    from holdback.stores.http.service import HttpService
    from holdback.stores.postgres.database import Database

_POSTGRES_EXTRA = ("psycopg", "pglast")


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

    def postgres(self, schema_sql: str = "") -> Database:
        """A database on a real server, in that state at the start of every run."""
        try:
            # By themselves and first, because that applies the patches, which import the rest.
            for module in _POSTGRES_EXTRA[::-1]:
                importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UsageError(
                f"world.postgres needs {error.name}: install holdback with its `postgres` extra."
            ) from error
        from holdback.stores.postgres.database import Database

        return self.use(Database(schema_sql))


def has_postgres() -> bool:
    """Whether ``world.postgres`` has its packages and a server to work with."""
    if not all(map(importlib.util.find_spec, _POSTGRES_EXTRA)):
        return False
    from holdback.stores.postgres.server import is_available

    return is_available()
