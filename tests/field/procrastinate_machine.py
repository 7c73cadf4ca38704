"""procrastinate: a worker that has been told to stop does so."""

import asyncio

import procrastinate
from hypothesis import settings
from hypothesis.stateful import precondition, rule
from procrastinate.schema import SchemaManager
from procrastinate.worker import Worker

from holdback import Simulation, call, eventually, hold, release

SCHEMA = SchemaManager.get_schema()


class Service:
    async def open(self, dsn):
        self.app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=dsn))
        self.job = self.app.task(name="job")(self.work)
        await self.app.open_async()
        return self

    async def work(self):
        await asyncio.sleep(1)

    async def run(self, started):
        started.append(Worker(self.app, install_signal_handlers=False))
        self.running = asyncio.create_task(started[0].run())
        await asyncio.sleep(0)
        started.append(self.running)


@settings(stateful_step_count=8)
class Stops(Simulation):
    faults = ()

    def __init__(self):
        super().__init__()
        dsn = self.world.postgres(SCHEMA).dsn
        self.node = self.world.node("n1", lambda node: Service().open(dsn))
        self.started, self.start_call, self.stop_call = [], None, None

    @precondition(lambda self: self.start_call is None)
    @rule()
    def start(self):
        self.start_call = self.node.call(lambda service: service.run(self.started))

    @precondition(lambda self: self.start_call and self.start_call.done)
    @rule()
    def stop(self):
        self.stop_call = self.node.call(lambda _: self.started[0].stop())

    @eventually(within=60)
    def the_worker_stops(self):
        assert self.stop_call is None or self.started[1].done()


class StopsAsAJobArrives(Stops):
    """Before Python 3.12, asyncio.wait_for drops a cancellation that comes with the result."""

    steps = [
        *(hold("n1: resume _monitor_side_tasks"), call("start")),
        *(hold("n1: resume defer"), call("defer"), release("n1: resume _monitor_side_tasks")),
        *(call("stop"), release("n1: resume defer")),
    ]

    @rule()
    def defer(self):
        self.node.call(lambda service: service.job.defer_async())
