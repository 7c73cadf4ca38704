"""Makes pg_dump's output, which is for psql and for another cluster's roles, fit to load."""

import re
from collections.abc import Iterator

_COPY = re.compile(r"(?ms)^(COPY [^\n]* FROM stdin;)\r?\n(.*?)^\\\.\r?$")
_FOR_PSQL = re.compile(r"(?m)^\\(?:un)?restrict .*$|^\\connect .*$")
_NOT_FOR_THIS_SERVER = re.compile(
    r"(?m)^(?:ALTER [^\n]* OWNER TO |GRANT |REVOKE |ALTER DEFAULT PRIVILEGES "
    r"|SET SESSION AUTHORIZATION |SET transaction_timeout |CREATE SCHEMA public\b"
    r"|(?:CREATE|ALTER|DROP) DATABASE )[^\n]*?;\r?$"
)


def pieces(schema: str) -> Iterator[tuple[str, str | None]]:
    """Each is SQL, with its rows if it is a COPY."""
    is_dump = "PostgreSQL database dump" in schema[:200]

    def cleaned(sql: str) -> str:
        sql = _FOR_PSQL.sub("", sql)
        return _NOT_FOR_THIS_SERVER.sub("", sql) if is_dump else sql

    position = 0
    for match in _COPY.finditer(schema):
        yield cleaned(schema[position : match.start()]), None
        yield match[1], match[2]
        position = match.end()
    yield cleaned(schema[position:]), None
