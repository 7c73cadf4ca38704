"""asyncio: a loop for each node, on simulated time."""

import asyncio
import time

import boto3
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule

from holdback import Simulation, advance, call, crash, hold, release, search
from tests.benchmarks.programs import AsyncHost
from tests.helpers import machine, put, results, simulate


class AsyncAlarms(Simulation):
    faults, pause = ("stall",), 0

    def __init__(self):
        super().__init__()
        self.bucket = self.world.bucket("cells")
        self.node = self.world.node("n1", lambda node: AsyncHost(boto3.client("s3"), True).start())
        self.last = {}

    def ask(self, cell, at, request):
        async def client(host):
            await asyncio.sleep(self.pause)
            await request(host)

        if cell not in self.last or self.last[cell][0].done:
            self.last[cell] = self.node.call(client), at

    @rule(cell=st.sampled_from("abc"), at=st.integers(600, 610))
    def set_alarm(self, cell, at):
        self.ask(cell, at, lambda host: host.set_alarm(cell, at))

    @rule(cell=st.sampled_from("abc"))
    def delete_alarm(self, cell):
        self.ask(cell, None, lambda host: host.delete_alarm(cell))

    @invariant()
    def alarm_has_entry(self):
        for cell, (asked, at) in self.last.items():
            if asked.returned and at:
                assert any(int(key.split("/")[1]) <= at for key in self.bucket.keys(f"{cell}/"))


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("pause", [0, 1])
def test_the_alarm_race_is_found_also_when_the_client_first_waits(pause, seed):
    failure = search(type("M", (AsyncAlarms,), {"pause": pause}), runs=1000, seed=seed).failure
    assert failure.promise == "alarm_has_entry"
    rules = [step.rule for step in failure.steps if isinstance(step, call)]
    assert rules == ["set_alarm", "delete_alarm", "set_alarm"]


def test_a_timeout_counts_simulated_time_while_a_thread_is_held():
    async def run(_):
        began = time.time()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(put, "k"), 30)
        return round(time.time() - began, 5)

    assert results(machine(run=run), [hold("n1: PUT k"), call("run"), advance(60)]) == [30]


def test_each_node_has_its_own_loop_and_a_task_can_be_held():
    order = []

    async def run(node):
        order.append(node.name)
        return id(asyncio.get_running_loop())

    steps = [hold("n1: start run"), call("run"), call("run_2"), release("n1: start run")]
    assert len(set(results(machine(run=run, nodes=("n1", "n2")), steps))) == 2
    assert order == ["n2", "n1"]


def test_a_crashed_coroutine_cleans_nothing_up():
    async def run(_):
        try:
            await asyncio.sleep(10)
        finally:
            put("cleaned")

    M = machine(run=run)
    M.replay([call("run"), crash("n1")])
    assert (M.last.bucket.keys(), M.calls[0].returned) == ([], False)


def test_an_error_in_a_task_that_nobody_awaits_fails_the_run():
    async def divide():
        return 1 / 0

    async def run(_):
        return bool(asyncio.create_task(divide()))

    with pytest.raises(ZeroDivisionError):
        simulate(run)


def test_asyncio_run_waits_for_a_thread_that_its_coroutine_gave_up_on():
    async def impatient():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(time.sleep, 50), 1)

    assert simulate(lambda _: -time.time() + (asyncio.run(impatient()) or time.time())) == 50


class Divides(asyncio.Protocol):
    def data_received(self, data):
        return 1 / 0


async def divide_for_a_client(reader, writer):
    return 1 / 0


@pytest.mark.parametrize(
    "serve",
    [
        lambda: asyncio.get_running_loop().create_server(Divides, port=7000),
        lambda: asyncio.start_server(divide_for_a_client, port=7000),
    ],
)
def test_an_error_in_a_servers_callback_fails_the_run(serve):
    async def run(_):
        server = await serve()
        _, writer = await asyncio.open_connection("localhost", 7000)
        writer.write(b"hi")
        await asyncio.sleep(1)
        server.close()

    with pytest.raises(ZeroDivisionError):
        simulate(run)
