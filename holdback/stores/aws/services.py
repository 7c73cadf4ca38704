"""Any service but S3: a run's own account in moto, and each request to it as a step."""

import copy
import json
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from botocore.awsrequest import AWSResponse

from holdback.adapter import Regions, Scheduler, Store, Table, Task, UsageError, regions, wake_all
from holdback.private import moto_services
from holdback.stores.aws.request import AwsRequest, Raw, body_of, headers_of

_READING = ("Get", "List", "Describe", "Query", "Scan", "BatchGet", "TransactGet", "Head", "Lookup")
# The first of these parameters that a request has is what it is about.
_SUBJECTS = ("Name", "Id", "Arn", "Url")
# Their answers are plain data, which only a write or time can change.
_REMEMBERED = ("dynamodb", "sqs")
_FAULTS = {"500": (500, "InternalFailure"), "503": (503, "ServiceUnavailable")}


class Services(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.account = moto_services.Account()
        # Those that are turned on, each with the class of its requests.
        self.enabled: dict[str, type[ServiceRequest]] = {}
        # Tasks in a long poll. Any service may put a message in a queue.
        self.waiters: list[Task] = []
        self.tables: list[Callable[[], dict[str, Table]]] = []
        # What checks have read since the last write.
        self.known: dict[str, Any] = {}

    def answer(self, service: str, operation: str, params: Any, ask: Callable[[], Any]) -> Any:
        """For a check, which asks the same after every step."""
        if service not in _REMEMBERED or not operation.startswith(_READING):
            return ask()
        question = repr((service, operation, params, self.scheduler.clock.elapsed))
        if question not in self.known:
            self.known[question] = ask()
        return copy.deepcopy(self.known[question])

    def snapshot(self) -> dict[str, Table]:
        with self.scheduler.as_server():
            return {name: table for each in self.tables for name, table in each().items()}


class ServiceRequest(AwsRequest[AWSResponse]):
    def __init__(
        self, state: Services, client: Any, operation: str, params: dict[str, Any]
    ) -> None:
        self.state, self.params = state, params
        self.service, self.region = client.meta.service_model.service_name, client.meta.region_name
        self.store = str(client.meta.service_model.service_id)
        super().__init__(client, operation, not operation.startswith(_READING), self.about())

    @classmethod
    def prepare(cls, state: Services) -> None:
        """When its service is turned on."""

    def about(self) -> str:
        named = (v for k, v in self.params.items() if k.endswith(_SUBJECTS) and isinstance(v, str))
        return next(named, "").rpartition("/")[2].rpartition(":")[2]

    def touches(self) -> tuple[Regions, Regions]:
        touched = (regions.whole(self.store),)
        return ((), touched) if self.writes else (touched, ())

    def load(self, prepared: Any) -> None:
        self._method, self._url = prepared.method, prepared.url
        self._headers, self.body = headers_of(prepared), body_of(prepared)

    def serve(self, body: bytes) -> AWSResponse:
        host = f"{self.client.meta.service_model.endpoint_prefix}.{self.region}.amazonaws.com"
        own = urlsplit(self._url).hostname or ""
        hosts = (own, host) if own.endswith(".amazonaws.com") and ".ddb." not in own else (host,)
        answers = (
            self.state.account.serve(each, self._method, self._url, self._headers, body)
            for each in hosts
        )
        answer = next(filter(None, answers), None)
        if answer is None:
            raise UsageError(f"moto cannot answer {self.operation} for the service {self.service}.")
        if self.writes:
            self.state.known.clear()
        if self.writes and self.operation != "ReceiveMessage":
            wake_all(self.state.waiters)
        return self.reply(*answer)

    def reply(self, status: int, headers: dict[str, str], body: bytes) -> AWSResponse:
        return AWSResponse(self._url, status, headers, Raw(body))

    def json_reply(self, content: Any, status: int = 200) -> AWSResponse:
        return self.reply(status, {}, json.dumps(content).encode())

    def apply(self) -> AWSResponse:
        return self.serve(self.body)

    def status(self, reply: AWSResponse) -> int:
        return int(reply.status_code)

    def describe(self, reply: AWSResponse) -> str:
        if reply.status_code >= 400 and reply.content.startswith(b"{"):
            kind = json.loads(reply.content).get("__type", reply.status_code)
            return str(kind).rpartition("#")[2]
        return str(reply.status_code)

    def error_reply(self, error: str) -> AWSResponse:
        status, code = _FAULTS[error]
        if "json" in self.client.meta.service_model.protocol:
            return self.json_reply({"__type": code, "message": code}, status)
        content = f"<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>"
        return self.reply(status, {}, content.encode())
