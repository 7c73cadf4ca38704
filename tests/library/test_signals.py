"""Signals: as in a real process, in simulated time, and never to a real one."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from holdback import Escape, advance, call, hold, lose_reply, release, restart
from holdback.adapter import current_task
from tests.helpers import ROOT, machine, put, python, results, simulate
from tests.library import signal_programs
from tests.library.signal_programs import PROGRAMS, attempt, expire, to_self, transcript


@pytest.fixture(scope="module")
def real_lines():
    done = python(ROOT, "-P", signal_programs.__file__)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@pytest.mark.parametrize("program", PROGRAMS)
def test_like_a_real_process(program, real_lines):
    def write(line):
        current_task().stop_if_dead()  # as any way out of the process does
        lines.append(line)

    lines = []
    simulate(lambda _: transcript(program, write))
    assert lines
    assert lines == [line for line in real_lines if line.startswith(f"{program.__name__}:")]


def test_the_real_process_is_untouched():
    def state():
        handlers = [signal.getsignal(each) for each in (signal.SIGALRM, signal.SIGUSR1)]
        timer = signal.getitimer(signal.ITIMER_PROF), signal.getitimer(signal.ITIMER_REAL)[1]
        return handlers, timer, signal.pthread_sigmask(signal.SIG_BLOCK, [])

    def run(_):
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.signal(signal.SIGUSR1, print)
        signal.setitimer(signal.ITIMER_REAL, 1000, 1000)
        signal.setitimer(signal.ITIMER_PROF, 1000)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    before = state()
    simulate(run)
    assert state() == before


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_to_a_real_process_is_refused(send):
    command = [sys.executable, "-c", "input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as child:
        with pytest.raises(Escape, match=r"test_signals\.py"):
            simulate(lambda _: send(child.pid, signal.SIGTERM))
        child.communicate(b"\n")
    assert child.returncode == 0


def test_stopping_a_node_is_refused():
    with pytest.raises(Escape, match="stopped by SIGSTOP"):
        simulate(lambda _: to_self(signal.SIGSTOP))


def with_timeout(seconds, work):
    def run(_):
        began, previous = time.monotonic(), signal.signal(signal.SIGALRM, expire)
        signal.alarm(seconds)
        try:
            return attempt(work), round(time.monotonic() - began)
        finally:
            signal.alarm(0)
            signal.signal(signal.SIGALRM, previous)

    return run


def test_calls_that_overlap_each_have_their_own_alarm():
    M = machine(
        short=with_timeout(5, signal.pause),
        long=with_timeout(9, threading.Event().wait),
        look=lambda _: signal.getsignal(signal.SIGALRM),
    )
    steps = [call("short"), call("long"), advance(20), call("look")]
    assert results(M, steps) == [("TimeoutError", 5), ("TimeoutError", 9), signal.SIG_DFL]


def test_an_alarm_ends_a_request_that_is_slow_or_gets_no_reply():
    M = machine(run=with_timeout(5, lambda: put("k")))
    assert results(M, [lose_reply("n1: PUT k"), call("run")]) == [("TimeoutError", 5)]
    steps = [hold("n1: PUT k"), call("run"), advance(7), release("n1: PUT k")]
    assert results(M, steps) == [("TimeoutError", 7)]


def test_handlers_and_alarms_outlast_a_call_but_not_a_life():
    rings = []

    def arm(node):
        signal.signal(signal.SIGALRM, lambda *_: rings.append(node.name))
        signal.alarm(5)

    M = machine(arm=arm, disarm=lambda _: signal.alarm(0), nodes=("n1", "n2"))
    M.replay([call("arm"), call("arm_2"), restart("n2"), advance(9)])
    assert rings == ["n1"]
    assert results(M, [call("arm"), advance(2), call("disarm")]) == [None, 3]
    assert rings == ["n1"]


def test_a_handler_from_before_the_run_is_inherited():
    previous = signal.signal(signal.SIGUSR1, expire)
    try:
        assert simulate(lambda _: attempt(to_self, signal.SIGUSR1)) == "TimeoutError"
    finally:
        signal.signal(signal.SIGUSR1, previous)


def two_nodes(set_up, number, serve=lambda _: time.sleep(100)):
    """n1 sends the signal to n2, which has a call in progress. Gives the boots and that call."""
    boots = []

    def boot(node):
        boots.append((node.name, os.getpid()))
        return set_up()

    M = machine(boot=boot, nodes=("n1", "n2"), send=lambda _: os.kill(boots[1][1], number), s=serve)
    M.replay([call("s_2"), call("send"), advance(200)])
    return [name for name, _ in boots], M.calls[0]


@pytest.mark.parametrize(
    ("handler", "number"),
    [
        (signal.SIG_DFL, signal.SIGTERM),
        (signal.SIG_IGN, signal.SIGKILL),
        (signal.SIG_DFL, signal.SIGINT),
        (lambda *_: sys.exit(0), signal.SIGTERM),
    ],
)
def test_a_node_that_another_ends_is_started_again(handler, number):
    boots, served = two_nodes(lambda: signal.signal(signal.SIGTERM, handler), number)
    assert (boots, served.done, served.returned) == (["n1", "n2", "n2"], True, False)


def test_a_handler_from_boot_raises_in_the_running_call():
    boots, served = two_nodes(
        lambda: signal.signal(signal.SIGTERM, expire),
        signal.SIGTERM,
        lambda _: attempt(time.sleep, 100),
    )
    assert (boots, served.result) == (["n1", "n2"], "TimeoutError")


def test_a_nodes_own_loop_hears_another_nodes_signal():
    async def set_up():
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        return stop

    boots, served = two_nodes(set_up, signal.SIGTERM, lambda stop: stop.wait())
    assert (boots, served.result) == (["n1", "n2"], True)


def test_a_dead_process_cannot_be_signalled():
    pids = []
    M = machine(
        boot=lambda _: pids.append(os.getpid()),
        run=lambda _: [attempt(os.kill, pids[0], each) for each in (0, signal.SIGTERM)],
    )
    assert results(M, [restart("n1"), call("run")]) == [["ProcessLookupError"] * 2]


def test_an_error_in_a_handler_fails_the_run():
    with pytest.raises(TimeoutError):
        simulate(lambda _: (signal.signal(signal.SIGALRM, expire), signal.alarm(1)))
