"""Routes a task's AWS calls to the simulated services, and keeps its clients away from real AWS."""

import contextlib
import sys
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import botocore.session
from botocore.exceptions import NoRegionError

from holdback.adapter import (
    Escape,
    Patch,
    Scheduler,
    Store,
    Task,
    acting_as,
    current_scheduler,
    current_task,
    escape,
    injected,
    intercept,
    is_for_checks,
    is_trusted,
    refuse_outside_tasks,
    register,
    simulate,
    unnoticed,
)
from holdback.private import botocore as private


class NoNetwork:
    """The transport of a client made in a simulation, should it outlive that."""

    def send(self, request: Any) -> None:
        raise Escape("This client was made inside a simulation, which is over. Make a new one.")

    def close(self) -> None:
        pass


_stock: weakref.WeakKeyDictionary[Any, tuple[object, bool]] = weakref.WeakKeyDictionary()


def _is_stock(events: Any) -> bool:
    """Whether the program has registered no handlers of its own."""
    version = private.handlers_version(events)
    known = _stock.get(events)
    if known is None or known[0] is not version:
        known = _stock[events] = (version, private.has_only_stock_handlers(events))
    return known[1]


def _is_adaptive(client: Any) -> bool:
    return bool((client.meta.config.retries or {}).get("mode") == "adaptive")


class _Kept:
    """Making a client takes as long as a whole run, so untouched ones are used again."""

    def __init__(self, key: object, client: Any) -> None:
        self.key, self.client = key, client
        self._fingerprint = self._look()
        self.references = 0

    def _look(self) -> list[int]:
        meta = self.client.meta
        parts = [private.handlers_version(meta.events), *vars(meta.config).values()]
        return [*map(id, parts), len(vars(self.client)), len(vars(meta))]

    def is_untouched(self) -> bool:
        # Adaptive mode keeps a rate limiter, which has no reset.
        return not _is_adaptive(self.client) and self._look() == self._fingerprint

    def is_dropped(self) -> bool:
        return sys.getrefcount(self.client) <= self.references


_spare: dict[object, list[_Kept]] = {}
_MOST_KINDS, _MOST_SPARE = 32, 1000


class _Clients(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        self.lent: list[_Kept] = []
        self.budgets: dict[int, Any] = {}

    def find(self, key: object) -> _Kept | None:
        # Code that makes a client for each request has let go of the last ones.
        for kept in self.lent[-4:] if not self.budgets else ():
            if kept.key == key and kept.is_dropped() and kept.is_untouched():
                return kept
        if not _spare.get(key):
            return None
        self.lent.append(_spare[key].pop())
        return self.lent[-1]

    def close(self) -> None:
        for budget in self.budgets.values():
            private.refill(budget)
        if len(_spare) > _MOST_KINDS:
            _spare.clear()
        for kept in self.lent:
            if kept.is_untouched() and len(_spare.setdefault(kept.key, [])) < _MOST_SPARE:
                _spare[kept.key].append(kept)


def _new_client(scheduler: Scheduler, real: Any, session: Any, args: Any, kwargs: Any) -> Any:
    with scheduler.as_server(), unnoticed():
        private.share_service_models(session)
        try:
            return real(session, *args, **kwargs)
        except NoRegionError:  # the test's environment need not be the service's
            return real(session, *args[:1], **kwargs | {"region_name": private.default_region()})


def _create_client(real: Any, session: Any, *args: Any, **kwargs: Any) -> Any:
    scheduler, task = current_scheduler(), current_task()
    if scheduler is None:
        return real(session, *args, **kwargs)
    if task is None or task.untraced:
        # One made by an import is the module's for good, in later tests too.
        return _new_client(scheduler, real, session, args, kwargs)
    clients, config = scheduler.state(_Clients), kwargs.get("config")
    options = repr((args, kwargs | {"config": config and private.config_key(config)}))
    key = (options, private.session_key(session))
    reusable = _is_stock(private.session_events(session))
    kept = clients.find(key) if reusable else None
    if kept is None:
        kept = _Kept(key, _new_client(scheduler, real, session, args, kwargs))
        private.set_http_session(kept.client, NoNetwork())
        kept.references = sys.getrefcount(kept.client)
        clients.lent += [kept] * reusable
    return kept.client


def _credentials(real: Any, session: Any) -> Any:
    # Looking for real ones may read files, run programs and call the metadata service.
    return real(session) if current_scheduler() is None else private.DUMMY_CREDENTIALS


def _spend(task: Task, real: Any, budget: Any, amount: int) -> Any:
    budgets = task.scheduler.state(_Clients).budgets
    if id(budget) not in budgets:
        budgets[id(budget)] = budget
        private.refill(budget)
    return real(budget, amount)


def _for_a_check(scheduler: Scheduler, real: Any, client: Any, operation: str, params: Any) -> Any:
    def ask() -> Any:
        with calling(current_task(), client, operation, params):
            return real(client, operation, params)

    state = scheduler.state(sys.modules["holdback.stores.aws.services"].Services)
    with scheduler.as_server():
        return state.answer(client.meta.service_model.service_name, operation, params, ask)


def _api_call(real: Any, client: Any, operation: str, params: dict[str, Any]) -> Any:
    task, scheduler = current_task(), current_scheduler()
    is_a_check = task is None or task.is_set_up or task.process.is_the_test
    if scheduler is not None and is_a_check and is_for_checks(client):
        return _for_a_check(scheduler, real, client, operation, params)
    if task is not None and client.meta.service_model.service_name == "s3":
        task.stop_if_dead()
        s3, scheduler = _s3(), task.scheduler
        store = scheduler.state(s3.store.Buckets)
        plain = not scheduler.detailed and s3.fast.serves(store, operation, params)
        # The fast path would skip the points in botocore, if it has any, and its rate limiter.
        if (
            plain
            and is_trusted("botocore")
            and _is_stock(client.meta.events)
            and not _is_adaptive(client)
        ):
            request = s3.fast.FastRequest(store, client, operation, params)
            return request.call(task, bool(scheduler.state(_Clients).budgets))
    # botocore draws an id for each call, which the fast path has no use for.
    with calling(task, client, operation, params), unnoticed():
        return real(client, operation, params)


@dataclass
class _Call:
    make: Callable[[], Any]
    request: Any = None


_call: ContextVar[_Call] = ContextVar("holdback AWS call")


@contextlib.contextmanager
def calling(
    task: Task | None, client: Any, operation: str, params: dict[str, Any]
) -> Iterator[None]:
    """Around botocore's own call, with its retries."""
    if task is None:
        refuse_outside_tasks("boto3", 'self.bucket.read(key), or the client of world.aws("sqs")')
        yield
        return
    task.stop_if_dead()
    service, scheduler = client.meta.service_model.service_name, task.scheduler
    if service == "s3":
        kind, state = _s3().full.FullRequest, scheduler.state(_s3().store.Buckets)
    else:
        services = sys.modules.get("holdback.stores.aws.services")
        state = services and scheduler.state(services.Services)
        if (kind := state and state.enabled.get(service)) is None:
            remedy = f'Turn it on with self.world.aws("{service}").'
            escape(task, f"calls the AWS service {service} ({operation})", remedy)
    call = _Call(lambda: kind(state, client, operation, params))
    outer = _call.set(call)
    try:
        yield
    except Exception as error:
        if call.request is not None and call.request.faulted:
            injected(error)
        raise
    finally:
        with contextlib.suppress(ValueError):  # a dead process's coroutine is closed from outside
            _call.reset(outer)


def attempt(prepared: Any) -> Any:
    call = _call.get()
    call.request = call.make()
    call.request.load(prepared)
    return call.request


def _send(task: Task, _: Any, endpoint: Any, prepared: Any) -> Any:
    request = attempt(prepared)
    return (
        request.apply() if is_for_checks(request.client) and task.untraced else request.send(task)
    )


def _sign(
    task: Task, real: Any, signer: Any, operation: str, request: Any, *args: Any, **kwargs: Any
) -> Any:
    """Nothing checks a request's signature, but a program may look at a URL's."""
    is_plain = not args and kwargs.keys() <= {"request_context"}
    sign = private.leave_unsigned if is_plain else private.sign_with_dummy
    return sign(real, signer, operation, request, *args, **kwargs)


def _s3() -> Any:
    """The rest of this package. It imports moto, which is slow, so it waits for first use."""
    if "holdback.stores.aws.fast" not in sys.modules:
        with acting_as(None):
            import holdback.stores.aws.fast  # noqa: F401
    return sys.modules["holdback.stores.aws"]


def patches() -> list[Patch]:
    return [
        intercept(*private.API_CALL, _api_call),
        simulate(*private.SEND, _send),
        simulate(*private.SIGN, _sign),
        simulate(*private.SPEND_RETRY_BUDGET, _spend),
        # Most of what a new session costs, spent on checking botocore's own handlers.
        simulate(*private.CHECK_HANDLER, lambda *_: None),
        intercept(botocore.session.Session, "create_client", _create_client),
        intercept(botocore.session.Session, "get_credentials", _credentials),
    ]


@register("moto.core.botocore_stubber")
def _past_mock_aws() -> list[Patch]:
    stubber = sys.modules["moto.core.botocore_stubber"].BotocoreStubber
    return [simulate(stubber, "__call__", lambda *_, **__: None)]


@register("boto3.s3.transfer")
def _no_native_transfers() -> list[Patch]:
    return [simulate(sys.modules["boto3.s3.transfer"], "_should_use_crt", lambda *_: False)]
