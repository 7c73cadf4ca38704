"""The server: a throwaway cluster, or the one that HOLDBACK_POSTGRES_URL names."""

import atexit
import functools
import glob
import os
import pwd
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from psycopg import pq
from psycopg.conninfo import make_conninfo

from holdback.adapter import UsageError, scratch_parent

URL_VARIABLE = "HOLDBACK_POSTGRES_URL"
_SETTINGS = (
    "listen_addresses= fsync=off synchronous_commit=off full_page_writes=off autovacuum=off "
    "wal_level=minimal max_wal_senders=0 max_wal_size=64MB min_wal_size=32MB jit=off "
    "shared_buffers=32MB max_connections=200 dynamic_shared_memory_type=mmap "
    "max_prepared_transactions=100"
)
# Outlives this process just long enough to clean up, however that ends: its input then closes.
_GUARDIAN = """
bin=$1 folder=$2; shift 2
trap 'rm -rf "$folder"' EXIT
"$bin/initdb" -D "$folder/data" -U holdback -A trust -E UTF8 --no-locale --no-sync || exit 1
"$bin/postgres" -D "$folder/data" -k "$folder" -p 5432 "$@" &
server=$!
read -r _
kill -QUIT $server
wait $server
"""


class ServerMissing(UsageError):
    pass


def find_binaries() -> str | None:
    candidates = [os.path.dirname(os.path.realpath(shutil.which("initdb") or "/"))]
    if shutil.which("pg_config"):
        asked = subprocess.run(
            ["pg_config", "--bindir"], capture_output=True, text=True, check=False
        )
        candidates.append(asked.stdout.strip())
    debian = glob.glob("/usr/lib/postgresql/[0-9]*/bin")
    candidates += sorted(debian, key=lambda path: -float(Path(path).parent.name))
    for folder in candidates:
        if all(os.access(os.path.join(folder, name), os.X_OK) for name in ("initdb", "postgres")):
            return folder
    return None


def is_available() -> bool:
    return bool(os.environ.get(URL_VARIABLE) or find_binaries())


def connect(conninfo: str) -> Any:
    connection = pq.PGconn.connect(conninfo.encode())
    if connection.status != pq.ConnStatus.OK:
        raise UsageError(
            f"Cannot connect to PostgreSQL: {connection.get_error_message()}\n"
            f"If {URL_VARIABLE} is set, it must name a superuser on a server that allows "
            "connections without TLS."
        )
    return connection


class SqlError(UsageError):
    pass


def run(connection: Any, sql: str) -> list[list[str | None]]:
    result = connection.exec_(sql.encode())
    if result.status == pq.ExecStatus.FATAL_ERROR:
        raise SqlError(result.get_error_message())
    values = (
        [result.get_value(r, c) for c in range(result.nfields)] for r in range(result.ntuples)
    )
    return [[value if value is None else value.decode() for value in row] for row in values]


class Server:
    def __init__(self, url: str | None) -> None:
        # Only the processes of a cluster of our own may be sent signals.
        self.is_ours = not url
        self._databases: set[str] = set()
        self._guardian: subprocess.Popen[bytes] | None = None
        self._admin: Any = None
        self._roles = ""
        self._pid = os.getpid()
        atexit.register(self.stop)
        self._conninfo = url or self._start()
        self._admin = connect(self.conninfo())
        if run(self._admin, "SHOW is_superuser") != [["on"]]:
            raise UsageError(
                f"{URL_VARIABLE} must name a superuser: holdback replaces now() in the database "
                "that it creates, and has the server report lock waits. Or unset it, to use a "
                "throwaway cluster."
            )
        # The schema is loaded by a superuser, for its extensions, and then given to the owner.
        suffix = "" if self.is_ours else f"_{os.urandom(4).hex()}"
        self.owner, self.loader = f"holdback_owner{suffix}", f"holdback_loader{suffix}"
        run(self._admin, f"CREATE ROLE {self.owner}; CREATE ROLE {self.loader} SUPERUSER")
        self._roles = f"{self.owner}, {self.loader}"
        if self._admin.server_version >= 150000:
            run(self._admin, f"GRANT SET ON PARAMETER deadlock_timeout TO {self.owner}")

    def _start(self) -> str:
        binaries = find_binaries()
        if binaries is None:
            raise ServerMissing(
                "world.postgres needs a PostgreSQL server. Install one, with `apt-get install "
                f"postgresql` or `brew install postgresql`, or set {URL_VARIABLE}."
            )
        folder = tempfile.mkdtemp(prefix="holdback-pg-", dir=scratch_parent())
        identity: dict[str, Any] = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            user = pwd.getpwnam("nobody")
            os.chown(folder, user.pw_uid, user.pw_gid)
            identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        settings = [word for each in _SETTINGS.split() for word in ("-c", each)]
        conninfo = make_conninfo(
            host=folder, hostaddr="", port=5432, user="holdback", dbname="postgres"
        )
        with tempfile.TemporaryFile() as log:
            self._guardian = subprocess.Popen(
                ["/bin/sh", "-c", _GUARDIAN, "holdback", binaries, folder, *settings],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd="/",
                env={
                    name: value for name, value in os.environ.items() if not name.startswith("PG")
                },
                start_new_session=True,
                **identity,
            )
            deadline = time.monotonic() + 120
            while pq.PGconn.ping(f"{conninfo} sslmode=disable".encode()) != pq.Ping.OK:
                if self._guardian.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise UsageError(
                        f"PostgreSQL in {binaries} did not start; fix that, or set {URL_VARIABLE}. "
                        f"It said:\n{log.read().decode(errors='replace')}"
                    )
                time.sleep(0.02)
        return conninfo

    def conninfo(self, database: str | None = None, options: str = "") -> str:
        # Messages are relayed from the raw socket, so it must not be encrypted.
        plain = {"sslmode": "disable", "gssencmode": "disable", "client_encoding": "UTF8"}
        return make_conninfo(self._conninfo, dbname=database, options=options, **plain)

    def create_database(self, template: str = "template0") -> str:
        name = f"holdback_{os.urandom(8).hex()}"
        self._databases.add(name)
        run(
            self._admin,
            f"CREATE DATABASE {name} TEMPLATE {template} OWNER {self.owner} ENCODING 'UTF8'",
        )
        return name

    def drop_database(self, name: str) -> None:
        run(self._admin, f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
        self._databases.discard(name)

    def stop(self) -> None:
        if os.getpid() != self._pid:  # a forked child
            return
        if self._guardian is not None:
            self._guardian.communicate()
        else:
            for name in list(self._databases):
                self.drop_database(name)
            if self._roles:
                run(self._admin, f"DROP OWNED BY {self._roles}; DROP ROLE {self._roles}")


@functools.cache
def _server(url: str | None) -> Server:
    return Server(url)


def server() -> Server:
    return _server(os.environ.get(URL_VARIABLE))
