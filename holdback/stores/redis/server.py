"""A run's Redis: its connections, their commands as steps, and the client that checks use."""

import copy
import functools
from typing import Any
from urllib.parse import urlsplit

import fakeredis

from holdback.adapter import (
    SECOND,
    Link,
    Regions,
    Request,
    Scheduler,
    Store,
    Table,
    Task,
    UsageError,
    acting_as,
    current_task,
    escape,
    for_checks,
    listen,
    regions,
    wake_all,
)
from holdback.private import fakeredis as private
from holdback.stores.redis import commands, resp

STORE = "Redis"
_PUSHED = {b"message", b"pmessage", b"smessage"}
_PUSHED |= {kind + verb for kind in (b"", b"p", b"s") for verb in (b"subscribe", b"unsubscribe")}
_SUBSCRIBING = {verb.decode().upper() for verb in _PUSHED}
_CHANGES_NOTHING = ("nil", "0", "0 items")


class Redis(Store):
    def __init__(self, url: str | None) -> None:
        #: For any client, in a task. It leads nowhere outside the simulation.
        self.url = "redis://redis.test:6379/0" if url is None else url
        self._parts = urlsplit(self.url if isinstance(self.url, str) else "")
        if self._parts.scheme not in ("redis", "rediss"):
            raise UsageError(
                f'world.redis takes a URL such as "redis://cache:6379/0", not {url!r}.'
            )
        # The sessions that wait in a blocking command, the longest first.
        self.blocked: list[_Session] = []
        # What checks have read since the last command.
        self.known: dict[str, Any] = {}

    def attach(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        with scheduler.as_server():
            self.server = private.FakeServer()
        place = (self._parts.hostname or "localhost", self._parts.port or 6379)
        self.space = (STORE, *place)
        listen(scheduler, *place, lambda link: _Session(self, link))

    @functools.cached_property
    def client(self) -> Any:
        """A redis-py client for checks. Its commands are not steps, and never fail."""
        number = self._parts.path.strip("/") or "0"
        client = _ForChecks(server=self.server, db=int(number))
        client.store = self
        return for_checks(client)

    def note_change(self) -> None:
        """Serves those that wait, as the server does after each command."""
        self.known.clear()
        for session in self.blocked[:]:
            session.try_again()

    def snapshot(self) -> dict[str, Table]:
        now = self.scheduler.clock.wall() / SECOND
        private.set_time(self.server, now)
        rows: list[list[object]] = [
            [f"{number}:" * bool(number) + key.decode(errors="replace"), _shown(value), _expiry(at)]
            for number, key, value, at in private.contents(self.server)
        ]
        return {f"{STORE} at {self.space[1]}": (["key", "value", "expires"], rows)}


def _shown(value: Any) -> object:
    if isinstance(value, bytes | list):
        return value
    members = value.items() if hasattr(value, "items") else value
    return sorted(members, key=repr) if hasattr(members, "__iter__") else f"{len(value)} entries"


def _expiry(at: float | None) -> str:
    return (
        "" if at is None else f"{int(at // 3600 % 24):02}:{int(at // 60 % 60):02}:{at % 60:06.3f}"
    )


class _ForChecks(fakeredis.FakeRedis):
    store: Redis

    def execute_command(self, *args: Any, **options: Any) -> Any:
        task = current_task()
        if task is not None and not (task.is_set_up or task.process.is_the_test):
            escape(task, "uses the client that is for checks", "Connect to its `url` instead.")
        store, verb = self.store, str(args[0]).upper()
        question = repr((args, options, store.scheduler.clock.wall() * 1000 // SECOND))
        if question in store.known:
            return copy.deepcopy(store.known[question])
        with store.scheduler.as_server():
            result = super().execute_command(*args, **options)  # type: ignore[no-untyped-call]
            if commands.only_reads(verb):
                store.known[question] = copy.deepcopy(result)
            else:
                store.note_change()
            return result

    def pipeline(self, *args: Any, **options: Any) -> Any:
        self.store.known = _Forgetful()  # its commands do not come by here
        return super().pipeline(*args, **options)


class _Forgetful(dict[str, Any]):
    def __setitem__(self, question: str, answer: Any) -> None:
        pass


class _Command(Request[Any]):
    store, errors = STORE, ("dropped",)

    def __init__(
        self, session: "_Session", verb: str, command: list[bytes], uses: list[commands.Use]
    ) -> None:
        self._session, self._command, self._uses = session, command, uses
        keys = dict.fromkeys(key for use in uses for key in (use.keys or ())[: use.sure])
        subject = b", ".join(list(keys)[:3]).decode(errors="replace")
        super().__init__(verb, None, any(use.writes for use in uses), subject)
        self.is_routine = verb in commands.ROUTINE
        if session.store.scheduler.detailed:
            rest = [each for each in command[1:] if each not in keys]
            self.detail = {"parameters": " ".join(resp.summary(each) for each in rest)}

    def touches(self) -> tuple[Regions, Regions]:
        space = self._session.store.space
        touched: tuple[list[Any], list[Any]] = ([], [])
        for keys, writes, _ in self._uses:
            named = (regions.key(space, key.decode("latin-1")) for key in keys or ())
            touched[writes].extend([regions.whole(space)] if keys is None else named)
        return tuple(touched[0]), tuple(touched[1])

    def apply(self) -> Any:
        return self._session.run(self._command, None)

    def perform(self, task: Task) -> Any:
        with task.scheduler.as_server():
            return self._session.run(self._command, task)

    def describe(self, reply: Any) -> str:
        return resp.summary(reply[-1]) if reply and not self.is_routine else ""

    def changed(self, reply: Any) -> bool:
        is_change = self.writes and self.describe(reply) not in _CHANGES_NOTHING
        if is_change:
            self._session.link.made_progress()
        return is_change

    def failure(self, error: str) -> Any:
        self._session.link.drop()
        return []


class _Session:
    def __init__(self, store: Redis, link: Link) -> None:
        self.store, self.link = store, link
        self._buffer = bytearray()
        self._queued: list[commands.Use] = []
        self._is_closed = False
        # While a command runs: its answers so far, and the task that may wait in it.
        self._answers: list[Any] | None = None
        self._task: Task | None = None
        # While it is blocked: how to try again, and what that has found.
        self._attempt: private.Attempt | None = None
        self._found: Any = None
        # Messages that came while an answer was on its way, and must not overtake it.
        self._behind: list[bytes] | None = None
        with store.scheduler.as_server():
            self._connection = private.Connection(store.server, self._reply, self._block)

    def _encoded(self, value: Any, may_be_pushed: bool) -> bytes:
        version = self._connection.protocol
        is_pushed = may_be_pushed and version == 3 and isinstance(value, list)
        return resp.encode(value, version, b">" if is_pushed and value[0] in _PUSHED else b"*")

    def _reply(self, value: Any) -> None:
        if self._answers is not None:
            self._answers.append(value)
        elif self._behind is not None:
            self._behind.append(self._encoded(value, True))
        elif not self._is_closed:
            self.link.write(self._encoded(value, True))

    def receive(self, task: Task, data: bytes) -> None:
        self._buffer += data
        for command in resp.take_commands(self._buffer):
            if self._is_closed:
                return
            verb, self._behind = command[0].upper().decode("latin-1"), []
            answers = self._answer(task, verb, command)
            behind, self._behind = self._behind, None
            if not self._is_closed:
                encoded = [self._encoded(each, verb in _SUBSCRIBING) for each in answers]
                self.link.write(b"".join(encoded + behind))

    def _answer(self, task: Task, verb: str, command: list[bytes]) -> Any:
        if verb in ("AUTH", "QUIT"):  # any password will do
            return [private.SimpleString(b"OK")]
        if verb == "HELLO":
            command = command[:2]
        if verb == "MULTI":
            self._queued = []
        elif verb == "EXEC":
            return _Command(self, verb, command, self._queued).send(task)
        elif self._connection.is_queueing and verb not in commands.UNSEEN:
            self._queued.append(commands.use_of(verb, command))
        elif verb not in commands.UNSEEN:
            return _Command(self, verb, command, [commands.use_of(verb, command)]).send(task)
        with task.scheduler.as_server():
            return self.run(command, None)

    def run(self, command: list[bytes], task: Task | None) -> list[Any]:
        """Without a task, it lands after its client has gone, and does not wait."""
        answers: list[Any] = []
        self._answers, self._task = answers, task
        try:
            self._connection.run(command)
        finally:
            self._answers = None
        if not commands.only_reads(command[0].upper().decode("latin-1")):
            self.store.note_change()
        return answers

    def _block(self, timeout: float | None, attempt: private.Attempt) -> Any:
        task, clock = self._task, self.store.scheduler.clock
        if task is None:
            return None
        self._attempt, self._found, began = attempt, None, clock.elapsed
        self.store.blocked.append(self)
        with acting_as(task):
            while self._found is None and not self.link.has_left:
                left = None if timeout is None else timeout - (clock.elapsed - began) / SECOND
                if not task.wait("something to take from Redis", self.link.waiters, left):
                    break
        self._unblock()
        if isinstance(self._found, private.SimpleError):
            raise self._found
        return self._found

    def _unblock(self) -> None:
        if self in self.store.blocked:
            self.store.blocked.remove(self)

    def try_again(self) -> None:
        if self._attempt is not None and not self.link.has_left:
            try:
                self._found = self._connection.retry(self._attempt)
            except private.SimpleError as error:
                self._found = error
            if self._found is not None:
                self._unblock()
                wake_all(self.link.waiters)

    def close(self) -> None:
        """Its connection stays, for a command that lands late."""
        self._is_closed = True
        self._unblock()
        self._connection.unsubscribe_from_all()
