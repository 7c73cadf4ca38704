"""Redis behind its real protocol, held to a real server."""

import asyncio
import random
import shutil
import subprocess
import threading
import time

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule

from holdback import (
    Simulation,
    advance,
    call,
    crash,
    fail,
    hold,
    land_late,
    lose_reply,
    outage,
    release,
    search,
)
from tests.helpers import machine, results

redis = pytest.importorskip("redis")

URL, RUN = "redis://:secret@cache.test:6380/1", call("run")


def connect(_=None, **options):
    return redis.Redis.from_url(
        URL, retry=redis.retry.Retry(redis.backoff.NoBackoff(), 0), **options
    )


def with_redis(boot=connect, **operations):
    class M(machine(boot=boot, nodes=("n1", "n2"), **operations)):
        def __init__(self):
            super().__init__()
            self.redis = self.world.redis(URL)

        def teardown(self):
            M.left = {key: self.redis.client.dump(key) for key in self.redis.client.keys()}

    return M


COMMANDS = [
    *("SET k v", "SET k w NX", "GET k", "DEL k l", "INCR k", "INCR n", "EXISTS k n", "TYPE k"),
    *("RPUSH l a b", "LPOP l", "LRANGE l 0 -1", "RPOPLPUSH l k", "HSET h f 1", "HGETALL h"),
    *("SADD s a", "SMEMBERS s", "ZADD z 1.5 a", "ZSCORE z a", "ZRANGE z 0 -1 WITHSCORES"),
    *("EXPIRE k 1000", "PERSIST k", "MGET k n", "XADD x 1-1 f v", "XRANGE x - +", "GETSET k 7"),
]
SCRIPT = "redis.call('INCR', KEYS[1]); return {redis.call('GET', KEYS[1]), 1.9, ARGV[1]}"


def exercise(client, seed):
    chosen, seen = random.Random(seed), []
    for _ in range(150):
        commands = [chosen.choice(COMMANDS).split() for _ in range(chosen.choice((1, 1, 3)))]
        pipeline = client.pipeline(transaction=chosen.random() < 0.5)
        for command in commands:
            pipeline.execute_command(*command)
        if chosen.random() < 0.1:
            pipeline.eval(SCRIPT, 1, "n", "x")
        replies = pipeline.execute(raise_on_error=False)
        seen += [type(each) if isinstance(each, Exception) else each for each in replies]
    return seen


@pytest.mark.skipif(not shutil.which("redis-server"), reason="apt-get install redis-server")
@pytest.mark.parametrize("protocol", [2, 3])
def test_it_answers_as_a_real_server_does(protocol, tmp_path_factory):
    path = tmp_path_factory.mktemp("r") / "s"
    command = ["redis-server", "--port", "0", "--unixsocket", path, "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=path.parent) as server:
        try:
            while not path.exists():
                time.sleep(0.01)
            with redis.Redis(unix_socket_path=str(path), protocol=protocol) as client:
                real = exercise(client, protocol)
        finally:
            server.terminate()
    M = with_redis(run=lambda _: exercise(connect(protocol=protocol), protocol))
    assert results(M, [RUN]) == [real]


@pytest.mark.parametrize(
    "steps, error, is_written",
    [
        ([fail("n1: SET k"), RUN], redis.ConnectionError, False),
        ([outage(), RUN], redis.ConnectionError, False),
        ([lose_reply("n1: SET k"), RUN], redis.TimeoutError, True),
        ([land_late("n1: SET k"), RUN, advance(9), release("n1: SET k")], redis.TimeoutError, True),
        ([hold("n1: SET k"), RUN, crash("n1"), release("n1: SET k")], type(None), True),
    ],
)
def test_faults(steps, error, is_written):
    M = with_redis(lambda _: connect(socket_timeout=5), run=lambda client: client.set("k", 1))
    assert isinstance(results(M, steps)[0], error)
    assert bool(M.left) == is_written


def test_expiry_and_blocking_pops_count_simulated_time():
    def wait(client):
        began = time.time()
        client.set("k", 1, ex=100)
        first, second = (client.blpop("jobs", 200) for _ in range(2))
        return first, second, client.get("k"), round(time.time() - began)

    M = with_redis(
        lambda _: connect(socket_timeout=None), run=wait, push=lambda c: c.rpush("jobs", "a")
    )
    assert results(M, [RUN, advance(30), call("push_2")])[0] == ((b"jobs", b"a"), None, None, 230)


def test_a_dead_client_pops_nothing():
    M = with_redis(run=lambda client: client.blpop("jobs"), push=lambda c: c.rpush("jobs", "a"))
    M.replay([RUN, crash("n1"), call("push_2")])
    assert list(M.left) == [b"jobs"]


@pytest.mark.parametrize("protocol", [2, 3])
def test_an_async_client_hears_messages_and_reads_streams(protocol):
    async def listen(_):
        client = redis.asyncio.Redis.from_url(URL, protocol=protocol)
        async with client, client.pubsub(ignore_subscribe_messages=True) as channel:
            await channel.subscribe("news")
            entries = asyncio.ensure_future(client.xread({"log": "$"}, block=4000))
            return (await anext(channel.listen()))["data"], len(await entries)

    M = with_redis(run=listen, tell=lambda c: (c.publish("news", "hi"), c.xadd("log", {"a": 1}))[0])
    assert results(M, [RUN, call("tell_2")]) == [(b"hi", 1), 1]


def test_a_transaction_is_one_step_and_a_watch_notices_a_write():
    def double(client):
        with client.pipeline() as pipeline:
            pipeline.watch("n")
            pipeline.multi()
            return pipeline.set("n", 2).incr("m").execute()

    M = with_redis(run=double, write=lambda client: client.set("n", 1), raises=redis.WatchError)
    assert results(M, [RUN]) == [[True, 1]]
    assert isinstance(
        results(M, [hold("n1: EXEC n, m"), RUN, call("write_2")])[0], redis.WatchError
    )


def test_a_loop_that_polls_without_sleeping_is_no_alarm():
    def wait(client):
        threading.Timer(2, client.set, ("go", 1)).start()
        while not client.get("go"):
            pass
        return "done"

    assert results(with_redis(run=wait), [RUN]) == ["done"]


@settings(stateful_step_count=10)
class Locked(Simulation):
    """A lock that expires under its holder lets a second one in."""

    seconds = 10

    def __init__(self):
        super().__init__()
        self.redis, self.calls = self.world.redis(), []
        self.nodes = [self.world.node(n, lambda _: redis.from_url(self.redis.url)) for n in "ab"]

    @rule(n=st.integers(0, 1))
    def add(self, n):
        def add(client):
            lock = client.lock("lock", timeout=self.seconds)
            if is_taken := lock.acquire(blocking=False):
                client.set("n", int(client.get("n") or 0) + 1)
                lock.release()
            return is_taken

        self.calls.append(self.nodes[n].call(add, raises=redis.exceptions.LockError))

    @invariant()
    def nothing_is_lost(self):
        assert int(self.redis.client.get("n") or 0) >= sum(bool(c.result) for c in self.calls)


@pytest.mark.long
def test_an_expiring_lock_is_found():
    assert search(Locked, runs=500, seed=0).failure.promise == "nothing_is_lost"


def test_a_lock_that_never_expires_passes():
    M = type("Lasting", (Locked,), {"seconds": None, "faults": ("stall", "crash", "error")})
    assert search(M, runs=30, seed=0).failure is None
