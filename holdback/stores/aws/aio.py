"""aiobotocore: the same requests, made beside the loop."""

import asyncio
import copy
import inspect
import sys
from typing import Any

from holdback.adapter import Patch, Task, beside_loop, current_task, intercept, simulate
from holdback.private import botocore as private
from holdback.stores.aws import client


class _Response:
    """As much of aiohttp's as aiobotocore uses."""

    def __init__(self, raw: Any, url: str) -> None:
        self._raw, self.url, self.content = raw, url, self

    async def read(self, size: int = -1) -> bytes:
        try:
            return bytes(self._raw.read(size))
        except private.BrokenStream as error:
            raise sys.modules["aiohttp"].ClientConnectionError() from error

    def at_eof(self) -> bool:
        return bool(self._raw.tell() == len(self._raw.getvalue()))

    def close(self) -> None:
        pass

    release = close

    async def __aenter__(self) -> "_Response":
        return self

    async def __aexit__(self, *_: object) -> None:
        pass


async def _api_call(real: Any, own: Any, operation: str, params: dict[str, Any]) -> Any:
    with client.calling(current_task(), own, operation, params):
        return await real(own, operation, params)


async def _send(task: Task, _: Any, endpoint: Any, prepared: Any) -> Any:
    if inspect.iscoroutinefunction(getattr(prepared.body, "read", None)):
        stream = prepared.body
        prepared = copy.copy(prepared)  # a retry rewinds the original's stream
        prepared.body = b"".join([chunk async for chunk in _chunks(stream)])
    request = client.attempt(prepared)
    # It goes on when the task that awaits it is cancelled, as a request on its way does.
    reply = await asyncio.shield(beside_loop(request.send))
    response = sys.modules["aiobotocore.awsrequest"].AioAWSResponse
    return response(reply.url, reply.status_code, reply.headers, _Response(reply.raw, reply.url))


async def _chunks(body: Any) -> Any:
    while chunk := await body.read(1 << 20):
        yield chunk


async def _credentials(real: Any, session: Any) -> Any:
    if current_task() is None:
        return await real(session)
    return sys.modules["aiobotocore.credentials"].AioCredentials("holdback", "holdback")


async def _create_client(task: Task, real: Any, session: Any, *args: Any, **kwargs: Any) -> Any:
    private.share_service_models(session)
    with task.untraced:
        return await real(session, *args, **kwargs)


def patches() -> list[Patch]:
    session = sys.modules["aiobotocore.session"].AioSession
    return [
        intercept(sys.modules["aiobotocore.client"].AioBaseClient, private.API_CALL[1], _api_call),
        simulate(sys.modules["aiobotocore.endpoint"].AioEndpoint, private.SEND[1], _send),
        intercept(session, "get_credentials", _credentials),
        simulate(session, "_create_client", _create_client),
    ]
