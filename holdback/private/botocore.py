"""botocore's client internals: where to patch, its retry loop's parts, and its event handlers."""

import os
from collections.abc import Iterator
from typing import Any

from holdback.private.checks import checking, require, require_fields

with checking("botocore", installed_by="boto3"):
    import botocore.session
    from botocore.client import BaseClient
    from botocore.config import Config
    from botocore.credentials import Credentials
    from botocore.endpoint import Endpoint
    from botocore.hooks import HierarchicalEmitter
    from botocore.loaders import Loader
    from botocore.retries.quota import RetryQuota
    from botocore.retries.standard import RetryQuotaChecker
    from botocore.signers import RequestSigner
    from urllib3.exceptions import ProtocolError

# Places to patch, as (owner, name).
API_CALL: tuple[Any, str] = (BaseClient, "_make_api_call")
SEND: tuple[Any, str] = (Endpoint, "_send")
SIGN: tuple[Any, str] = (RequestSigner, "sign")
CHECK_HANDLER: tuple[Any, str] = (HierarchicalEmitter, "_verify_accept_kwargs")
SPEND_RETRY_BUDGET: tuple[Any, str] = (RetryQuota, "acquire")

BrokenStream = ProtocolError
DUMMY_CREDENTIALS = Credentials("holdback", "holdback")
_STOCK = ("botocore.", "boto3.", "s3transfer.", "moto.")
_shared_loader_cache: dict[Any, Any] = {}


def sign_with_dummy(sign: Any, signer: Any, *args: Any, **kwargs: Any) -> Any:
    saved, signer._credentials = signer._credentials, DUMMY_CREDENTIALS
    try:
        return sign(signer, *args, **kwargs)
    finally:
        signer._credentials = saved


def leave_unsigned(sign: Any, signer: Any, *args: Any, **kwargs: Any) -> Any:
    """Its ``before-sign`` handlers still run."""
    signer._choose_signer = lambda *_: botocore.UNSIGNED
    try:
        return sign(signer, *args, **kwargs)
    finally:
        del signer._choose_signer


def default_region() -> str:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"


def refill(quota: Any) -> None:
    quota._available_capacity = quota._max_capacity


def _emitter(events: Any) -> Any:
    return getattr(events, "_emitter", events)


def handlers_version(events: Any) -> object:
    """An object that is replaced whenever a handler is added or removed."""
    return _emitter(events)._lookup_cache


def _handlers(node: dict[str, Any]) -> Iterator[Any]:
    for section in node["values"] or ():
        yield from section
    for child in node["children"].values():
        yield from _handlers(child)


def has_only_stock_handlers(events: Any) -> bool:
    for handler in _handlers(_emitter(events)._handlers._root):
        module = getattr(getattr(handler, "func", handler), "__module__", None) or ""
        if not module.startswith(_STOCK) or module == "botocore.stub":
            return False
    return True


def session_events(session: Any) -> Any:
    return session._events


def session_key(session: Any) -> object:
    """What a session passes on to its clients, apart from handlers and credentials."""
    default = session.get_default_client_config()
    return (
        repr(sorted(session._session_instance_vars.items())),
        session.user_agent_name,
        session.user_agent_extra,
        default and config_key(default),
        tuple([item for item in vars(os.environ)["_data"].items() if item[0][:4] == b"AWS_"]),
    )


def config_key(config: Any) -> str:
    return repr(sorted(config._user_provided_options.items()))


def share_service_models(session: botocore.session.Session) -> None:
    """Lets a new session skip parsing the JSON that others have parsed."""
    loader = session.get_component("data_loader")
    loader._cache = _shared_loader_cache.setdefault(frozenset(loader.search_paths), {})


def set_http_session(client: Any, http_session: object) -> None:
    client._endpoint.http_session = http_session


def endpoint_host(client: Any) -> str:
    return str(client._endpoint.host)


def needs_retry(
    client: Any, attempt: int, operation: Any, context: Any, response: Any, error: Any
) -> bool:
    """Asks the client's own retry handler, which also sleeps for the back-off."""
    request = {"context": context}
    return bool(client._endpoint._needs_retry(attempt, operation, request, response, error))


def after_call(client: Any, operation: Any, context: Any, http: Any, parsed: Any) -> None:
    """Refunds the retry budget, as a success does."""
    emitter = _emitter(client.meta.events)
    for handler in emitter._handlers.prefix_search(f"after-call.s3.{operation.name}"):
        if getattr(handler, "__name__", "") == "release_retry_quota":
            handler(context=context, http_response=http, parsed=parsed)


with checking("botocore", installed_by="boto3"):
    require(RequestSigner, "_choose_signer")
    for _place in (API_CALL, SEND, SIGN, CHECK_HANDLER, SPEND_RETRY_BUDGET):
        require(*_place)
    require_fields(BaseClient, "_endpoint")
    require_fields(Config, "_user_provided_options")
    require(Endpoint, "_needs_retry")
    require_fields(Endpoint, "http_session", "host")
    require_fields(HierarchicalEmitter, "_lookup_cache", "_handlers")
    require_fields(Loader, "_cache")
    require_fields(RequestSigner, "_credentials")
    require_fields(RetryQuota, "_available_capacity", "_max_capacity")
    require(RetryQuotaChecker, "release_retry_quota")
    require_fields(botocore.session.Session, "_events", "_session_instance_vars")
    has_only_stock_handlers(HierarchicalEmitter())
