"""Where a program thinks that its database is."""

import os
import re
from typing import Any, NamedTuple

import psycopg
from psycopg.conninfo import conninfo_to_dict

from holdback.adapter import UsageError

_HERE = ("", "localhost", "127.0.0.1", "::1")


class Address(NamedTuple):
    host: str
    port: int
    name: str

    @classmethod
    def of(cls, asked: dict[str, Any]) -> "Address":
        """With libpq's defaults. A Unix socket counts as localhost."""

        def given(key: str, variable: str) -> str:
            return str(asked.get(key) or os.environ.get(variable, "")).partition(",")[0]

        host = given("host", "PGHOST").lower()
        return cls(
            "localhost" if host in _HERE or host.startswith("/") else host,
            int(given("port", "PGPORT") or 5432),
            given("dbname", "PGDATABASE") or given("user", "PGUSER"),
        )

    @classmethod
    def parse(cls, url: Any) -> "Address":
        text = url.render_as_string() if hasattr(url, "render_as_string") else url
        try:
            # SQLAlchemy names its driver in the scheme, and drivers have options of their own.
            plain = re.sub(r"^(postgres(?:ql)?)\+\w+:([^?]*).*", r"\1:\2", text)
            return cls.of(conninfo_to_dict(plain))
        except (psycopg.ProgrammingError, TypeError, ValueError):
            raise UsageError(
                'world.postgres takes a URL such as "postgresql://app@db:5432/shop" as its url.'
            ) from None

    def __str__(self) -> str:
        return f"{self.name or '(default)'} on {self.host}:{self.port}"
