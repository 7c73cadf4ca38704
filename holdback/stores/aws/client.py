"""Routes a task's AWS calls to the simulated S3, and keeps its clients away from real AWS."""

import sys
import weakref
from typing import Any

import botocore.session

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
    is_trusted,
    refuse_outside_tasks,
    register,
    simulate,
    unnoticed,
)
from holdback.private import botocore as private

_CALL = "S3 call"


class _NoNetwork:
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
        adaptive = (self.client.meta.config.retries or {}).get("mode") == "adaptive"
        return not adaptive and self._look() == self._fingerprint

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
        return real(session, *args, **kwargs)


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
        private.set_http_session(kept.client, _NoNetwork())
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


def _api_call(real: Any, client: Any, operation: str, params: dict[str, Any]) -> Any:
    task = current_task()
    if task is None:
        refuse_outside_tasks("boto3", "self.bucket.keys(), self.bucket.read(key)")
        return real(client, operation, params)
    service = client.meta.service_model.service_name
    if service != "s3":
        escape(task, f"calls the AWS service {service} ({operation})")
    task.stop_if_dead()
    return _call_s3(task, real, client, operation, params)


def _call_s3(task: Task, real: Any, client: Any, operation: str, params: dict[str, Any]) -> Any:
    s3 = _s3()
    scheduler = task.scheduler
    store = scheduler.state(s3.store.Buckets)
    plain = not scheduler.detailed and s3.fast.serves(store, operation, params)
    # The fast path would skip the points in botocore, if it has any.
    if plain and is_trusted("botocore") and _is_stock(client.meta.events):
        request = s3.fast.FastRequest(store, client, operation, params)
        return request.call(task, bool(scheduler.state(_Clients).budgets))
    call = _Call(store, client, operation, params)
    outer, task.data[_CALL] = task.data.get(_CALL), call
    try:
        # botocore draws an id for each call, which the fast path has no use for.
        with unnoticed():
            return real(client, operation, params)
    except Exception as error:
        if call.request is not None and call.request.faulted:
            injected(error)
        raise
    finally:
        task.data[_CALL] = outer


class _Call:
    def __init__(self, store: Any, client: Any, operation: str, params: dict[str, Any]) -> None:
        self.arguments = (store, client, operation, params)
        self.request: Any = None


def _send(task: Task, _: Any, endpoint: Any, prepared: Any) -> Any:
    call = task.data[_CALL]
    call.request = _s3().full.FullRequest(*call.arguments)
    call.request.load(prepared)
    return call.request.send(task)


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
        simulate(*private.SIGN, lambda _, real, *a, **k: private.sign_with_dummy(real, *a, **k)),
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
