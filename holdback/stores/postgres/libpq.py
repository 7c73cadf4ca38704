"""For drivers on libpq, which does its own I/O: a real socket that ends at the session."""

import contextlib
import os
import select
import shlex
from collections.abc import Callable
from typing import Any

from holdback.adapter import Regions, Request, Task, acting_as, escape
from holdback.stores.postgres import wire
from holdback.stores.postgres.addresses import Address
from holdback.stores.postgres.database import STORE, Database, Databases
from holdback.stores.postgres.session import Session

RELAY_OPTIONS = {
    "hostaddr": "",
    "port": 5432,
    "user": "holdback",
    "sslmode": "disable",
    "gssencmode": "disable",
    "target_session_attrs": "any",
}


def database_for(task: Task, asked: dict[str, Any]) -> Database:
    address = Address.of(asked)
    database = task.scheduler.state(Databases).by_address.get(address)
    if database is None:
        remedy = "Give world.postgres that URL as its url, or pass the program its dsn."
        escape(task, f"connects to the PostgreSQL database {address}", remedy)
    return database


def settings_of(asked: dict[str, Any]) -> dict[str, str]:
    words = shlex.split(asked.get("options", ""))
    pairs = (word.removeprefix("-c").removeprefix("--").partition("=") for word in words)
    settings = {name.replace("-", "_"): value for name, _, value in pairs if name}
    named = ("application_name", "client_encoding")
    return settings | {name: asked[name] for name in named if name in asked}


def is_readable(socket: int) -> bool:
    with acting_as(None):
        poll = select.poll()
        poll.register(socket, select.POLLIN)
        return bool(poll.poll(0))


class Connect(Request[None]):
    store, faults, errors = STORE, ("error",), ("refused",)
    has_reply, is_routine = False, True

    def __init__(self, error: Callable[[str], Exception]) -> None:
        super().__init__("connect")
        self._error = error

    def touches(self) -> tuple[Regions, Regions]:
        return (), ()

    def apply(self) -> None:
        """Nobody else can see a connection that has done nothing yet."""

    def describe(self, reply: None) -> str:
        return ""

    def failure(self, error: str) -> Exception:
        return self._error("connection failed: Connection refused")


class SocketSession(Session):
    def __init__(self, database: Database, task: Task) -> None:
        """For the connection that the driver has just begun to make to the listener."""
        self.socket = task.scheduler.state(Databases).listener.accept()
        super().__init__(database, task)
        task.process.on_death.append(self.abandon)

    def greet(self, settings: dict[str, str]) -> None:
        """Once the driver has sent its start-up packet."""
        os.read(self.socket, 1 << 16)
        os.write(self.socket, wire.pack(self.start(settings)))
        os.set_blocking(self.socket, False)

    def move_bytes(self) -> None:
        if self.closed:
            return
        with contextlib.suppress(BlockingIOError, ConnectionResetError):
            while data := os.read(self.socket, 1 << 16):
                self.take(data)
                if len(data) < 1 << 16:
                    break
        if self.to_client:
            with contextlib.suppress(BlockingIOError, BrokenPipeError):
                del self.to_client[: os.write(self.socket, self.to_client)]

    def disconnect(self) -> None:
        os.close(self.socket)
