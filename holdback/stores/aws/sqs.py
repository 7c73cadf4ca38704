"""SQS: long polls in simulated time, and a standard queue's duplicates and loose order."""

import json
from typing import Any

from botocore.awsrequest import AWSResponse

from holdback.adapter import SECOND, Regions, Scheduler, Store, Table, Task, regions
from holdback.private import moto_services
from holdback.stores.aws.services import ServiceRequest, Services

_LONGEST_POLL = 20


class _Queues(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        # By queue: the message that was last delivered, of which a server may still have a copy.
        self.delivered: dict[str, Any] = {}


class SqsRequest(ServiceRequest):
    @classmethod
    def prepare(cls, state: Services) -> None:
        def tables() -> dict[str, Table]:
            return {
                f"SQS {name}": (["body", "state", "received"], moto_services.rows_of(queue))
                for backend in state.account.backends("sqs")
                for name, queue in backend.queues.items()
            }

        state.tables.append(tables)

    @property
    def _queue(self) -> Any:
        return self.state.account.backend("sqs", self.region).queues.get(self.subject)

    def about(self) -> str:
        queue = self.params.get("QueueUrl") or self.params.get("QueueName", "")
        return str(queue).rpartition("/")[2]

    def touches(self) -> tuple[Regions, Regions]:
        touched = (regions.key(self.store, self.subject),)
        return ((), touched) if self.writes else (touched, ())

    def load(self, prepared: Any) -> None:
        super().load(prepared)
        queue = self._queue
        if self.operation == "ReceiveMessage" and queue is not None and not queue.fifo_queue:
            if self.subject in self.state.scheduler.state(_Queues).delivered:
                self.faults += ("duplicate",)

    def _receive(self) -> AWSResponse:
        queue, scheduler = self._queue, self.state.scheduler
        delivered = scheduler.state(_Queues).delivered
        if self.fault == "duplicate":
            self.fault = ""
            moto_services.offer_again(queue, delivered[self.subject])
        elif not queue.fifo_queue and len(queue.messages) > 1 and (seed := scheduler.draw_seed()):
            moto_services.shuffle(queue, seed)
        reply = self.serve(json.dumps(json.loads(self.body) | {"WaitTimeSeconds": 0}).encode())
        if received := self._messages(reply):
            delivered[self.subject] = moto_services.message(queue, received[-1]["MessageId"])
        return reply

    def _messages(self, reply: AWSResponse) -> Any:
        is_receipt = self.operation == "ReceiveMessage" and reply.status_code == 200
        return json.loads(reply.content).get("Messages") if is_receipt else None

    def apply(self) -> AWSResponse:
        is_valid = self._queue and 0 <= self.params.get("WaitTimeSeconds", 0) <= _LONGEST_POLL
        return (
            self._receive() if self.operation == "ReceiveMessage" and is_valid else super().apply()
        )

    def perform(self, task: Task) -> AWSResponse:
        scheduler, reply, queue = task.scheduler, super().perform(task), self._queue
        if self.operation != "ReceiveMessage" or reply.status_code != 200:
            return reply
        seconds = self.params.get("WaitTimeSeconds", int(queue.receive_message_wait_time_seconds))
        deadline = scheduler.clock.elapsed + seconds * SECOND
        while not self._messages(reply) and (left := deadline - scheduler.clock.elapsed) > 0:
            with scheduler.as_server():
                soonest = moto_services.seconds_until_one_shows(queue)
            is_woken = task.wait(
                f"a message in {self.subject}", self.state.waiters, min(left / SECOND, soonest)
            )
            if is_woken or soonest <= left / SECOND:
                reply = super().perform(task)
        return reply

    def describe(self, reply: AWSResponse) -> str:
        if self.operation == "ReceiveMessage" and reply.status_code == 200:
            count = len(self._messages(reply) or ())
            return f"{count} message{'s' * (count != 1)}"
        return super().describe(reply)

    def changed(self, reply: AWSResponse) -> bool:
        is_empty = self.operation == "ReceiveMessage" and not self._messages(reply)
        return super().changed(reply) and not is_empty
