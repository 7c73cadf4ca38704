"""``world.aws``: turns a service on, and makes the client that checks use."""

import functools
from typing import Any

import boto3
from botocore.config import Config

from holdback.adapter import Scheduler, UsageError, acting_as, for_checks
from holdback.private import botocore as private
from holdback.stores.aws import client
from holdback.stores.aws.dynamodb import DynamoRequest
from holdback.stores.aws.services import ServiceRequest, Services
from holdback.stores.aws.sqs import SqsRequest

_CAREFUL = {"dynamodb": DynamoRequest, "sqs": SqsRequest}


@functools.cache
def _client_for_checks(service: str, region: str) -> Any:
    session = boto3.Session(region_name=region)
    if service not in session.get_available_services():
        raise UsageError(f'AWS has no service {service!r}. Name one as boto3 does, such as "sqs".')
    made = session.client(service, config=Config(retries={"total_max_attempts": 1}))
    private.set_http_session(made, client.NoNetwork())
    return for_checks(made)


def enable(scheduler: Scheduler, service: str) -> Any:
    with acting_as(None):
        made = _client_for_checks(service, private.default_region())
    state = scheduler.state(Services)
    if service != "s3" and service not in state.enabled:
        state.enabled[service] = _CAREFUL.get(service, ServiceRequest)
        state.enabled[service].prepare(state)
    return made
