"""Drivers that do their I/O in native code or on a loop of their own, and so are refused."""

import functools
import sys
from typing import Any

from holdback.adapter import Patch, refuse, register

_USE_BOTO3, _USE_PSYCOPG = "Use boto3, which is.", "Use psycopg or asyncpg, which are."
_USE_SQLITE3 = "Use the sqlite3 module, which is."
_FAKE_IT = "Replace it with a fake in the test, or write an adapter for it."
# Each with its way in.
# "*" is every public method, for a connection that was opened before the run.
NATIVE_DRIVERS = (
    ("adbc_driver_manager", "AdbcStatement.*", _USE_PSYCOPG),
    ("apsw", "Connection.*", _USE_SQLITE3),
    ("apsw", "Cursor.*", _USE_SQLITE3),
    ("pysqlite3", "Connection.*", _USE_SQLITE3),
    ("pysqlite3", "Cursor.*", _USE_SQLITE3),
    ("duckdb", "DuckDBPyConnection.*", _FAKE_IT),
    ("MySQLdb._mysql", "connection.*", _FAKE_IT),
    ("pyodbc", "Connection.*", _FAKE_IT),
    ("pyodbc", "Cursor.*", _FAKE_IT),
    ("adbc_driver_manager", "AdbcDatabase.__init__", _USE_PSYCOPG),
    ("apsw", "Connection.__init__", _USE_SQLITE3),
    ("pysqlite3", "connect", _USE_SQLITE3),
    ("duckdb", "connect", _FAKE_IT),
    ("MySQLdb", "connect", _FAKE_IT),
    ("pyodbc", "connect", _FAKE_IT),
    ("pycurl", "Curl.perform", _FAKE_IT),
    ("grpc", "insecure_channel", _FAKE_IT),
    ("grpc", "secure_channel", _FAKE_IT),
    ("pyarrow.fs", "S3FileSystem.__init__", _USE_BOTO3),
    ("awscrt.s3", "S3Client.__init__", _USE_BOTO3),
    ("obstore.store", "S3Store.__new__", _USE_BOTO3),
    ("multiprocessing.process", "BaseProcess.start", "Make each process a node."),
    ("OpenSSL.SSL", "Connection.do_handshake", "Use the ssl module, which is."),
    ("zmq", "Context.socket", _FAKE_IT),
    ("pycares", "Channel.__init__", "Resolve names with the socket module, which is."),
)


def _refuse_driver(module: str, entry: str, remedy: str) -> list[Patch]:
    owner: Any = sys.modules[module]
    *classes, name = entry.split(".")
    for cls in classes:
        owner = getattr(owner, cls, None)
    if owner is None:
        return []
    public = (each for each, value in vars(owner).items() if each[0] != "_" and callable(value))
    names = list(public) if name == "*" else [name] * hasattr(owner, name)
    what = f"uses {module}.{'.'.join(classes) or name}"
    return [refuse(owner, each, what, remedy) for each in names]


def without_the_extra() -> list[Patch]:
    remedy = "Install holdback with its `postgres` extra, and use world.postgres."
    entries = (("psycopg2", "connect"), ("psycopg2.extensions", "cursor.*"))
    return [patch for entry in entries for patch in _refuse_driver(*entry, remedy)]


for _driver in NATIVE_DRIVERS:
    register(_driver[0])(functools.partial(_refuse_driver, *_driver))
