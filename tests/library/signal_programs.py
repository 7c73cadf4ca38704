"""Small programs that use signals. As a script, this runs each for real, in a child of its own."""

import _thread
import asyncio
import atexit
import os
import queue
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from signal import ITIMER_REAL, SIG_BLOCK, SIG_UNBLOCK, SIGALRM, SIGINT, SIGTERM, SIGUSR1, SIGUSR2

BRIEF, LONG = 0.02, 100
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def attempt(function, *args):
    try:
        return function(*args)
    except (Exception, KeyboardInterrupt) as error:
        return type(error).__name__


def in_a_thread(function, *args):
    with ThreadPoolExecutor() as pool:
        return pool.submit(attempt, function, *args).result()


def to_self(number):
    os.kill(os.getpid(), number)


def expire(*_):
    raise TimeoutError


@program
def handlers_are_set_and_given_back(log):
    for number in (SIGINT, SIGTERM, signal.SIGPIPE, SIGALRM):
        log(signal.signal(number, expire), signal.getsignal(number) is expire)
        log(attempt(signal.raise_signal, number), attempt(to_self, number))
        signal.signal(number, signal.SIG_IGN)
        log(attempt(signal.raise_signal, number), signal.getsignal(number))


@program
def bad_arguments(log):
    for number, handler in [(signal.SIGKILL, expire), (0, expire), (999, expire), (SIGTERM, None)]:
        log(attempt(signal.signal, number, handler))
    log(attempt(signal.alarm, 0.5), attempt(signal.setitimer, ITIMER_REAL, -1))
    log(attempt(signal.setitimer, 9, 1), attempt(signal.setitimer, ITIMER_REAL, float("inf")))
    log(attempt(signal.pthread_sigmask, 99, []), attempt(signal.pthread_sigmask, SIG_BLOCK, [0]))
    log(attempt(signal.raise_signal, 999), attempt(signal.sigtimedwait, [SIGUSR1], -1))
    log(in_a_thread(signal.signal, SIGTERM, expire), in_a_thread(signal.set_wakeup_fd, -1))


@program
def an_alarm_replaces_the_last(log):
    log(signal.alarm(LONG), in_a_thread(signal.alarm, 2 * LONG), signal.alarm(0), signal.alarm(0))
    signal.setitimer(ITIMER_REAL, LONG, 7)
    log([round(each) for each in signal.getitimer(ITIMER_REAL)], signal.alarm(0))


@program
def an_alarm_ends_every_kind_of_wait(log):
    signal.signal(SIGALRM, expire)
    lock, thread = threading.Lock(), threading.Thread(target=time.sleep, args=[LONG], daemon=True)
    lock.acquire()
    thread.start()
    waits = [lock.acquire, threading.Event().wait, queue.Queue().get, queue.SimpleQueue().get]
    waits += [thread.join, signal.pause, lambda: time.sleep(LONG)]
    for wait in (*waits, lambda: asyncio.run(asyncio.sleep(LONG))):
        log(attempt(lambda wait=wait: (signal.setitimer(ITIMER_REAL, BRIEF), wait())))


@program
def waits_go_on_after_a_handler(log):
    rings, lock = [], threading.Lock()
    thread = threading.Thread(target=time.sleep, args=[LONG], daemon=True)
    thread.start()
    lock.acquire()
    signal.signal(SIGALRM, lambda *_: rings.append(threading.current_thread().name))
    signal.setitimer(ITIMER_REAL, BRIEF / 4, BRIEF / 4)
    for wait in (time.sleep, thread.join, lambda t: lock.acquire(True, t), threading.Event().wait):
        began = time.monotonic()
        log(wait(BRIEF), time.monotonic() - began > BRIEF * 0.99)
    signal.alarm(0)
    log(set(rings))


@program
def a_handler_wakes_the_wait_that_it_broke_off(log):
    stop = threading.Event()
    signal.signal(SIGTERM, lambda number, frame: (time.sleep(BRIEF), stop.set(), log(number)))
    threading.Timer(BRIEF, to_self, [SIGTERM]).start()
    log(stop.wait(LONG))


@program
def blocked_signals_wait(log):
    signal.signal(SIGUSR1, expire)
    log(signal.pthread_sigmask(SIG_BLOCK, [SIGUSR1, SIGUSR2, signal.SIGKILL]))
    log(sorted(in_a_thread(signal.pthread_sigmask, SIG_BLOCK, [])))
    for number in (SIGUSR1, SIGUSR1, SIGUSR2):
        to_self(number)
    log(sorted(signal.sigpending()), signal.sigwaitinfo([SIGUSR2]).si_pid == os.getpid())
    log(signal.sigtimedwait([SIGUSR2], BRIEF))
    log(attempt(signal.pthread_sigmask, SIG_UNBLOCK, [SIGUSR1]), signal.sigpending())


@program
def a_thread_waits_for_signals(log):
    signal.pthread_sigmask(SIG_BLOCK, [SIGTERM])
    for send in (lambda _, number: to_self(number), signal.pthread_kill):
        thread = threading.Thread(target=lambda: log(signal.sigwait([SIGTERM])))
        thread.start()
        send(thread.ident, SIGTERM)
        thread.join()


@program
def a_thread_interrupts_the_main_one(log):
    def poll(start):
        start()
        while True:
            time.sleep(BRIEF)

    log(attempt(poll, threading.Timer(BRIEF, _thread.interrupt_main).start))
    main = threading.main_thread().ident
    log(attempt(poll, threading.Timer(BRIEF, signal.pthread_kill, [main, SIGINT]).start))


@program
def a_loop_hears_signals(log):
    async def main():
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        for arguments in [(signal.SIGKILL, print), (999, print), ("1", print), (SIGTERM, main)]:
            log(attempt(loop.add_signal_handler, *arguments))
        loop.add_signal_handler(SIGTERM, stop.set)
        loop.add_signal_handler(SIGINT, stop.set)
        log(await asyncio.to_thread(attempt, loop.add_signal_handler, SIGUSR1, print))
        threading.Timer(BRIEF, to_self, [SIGTERM]).start()
        log(await stop.wait(), [loop.remove_signal_handler(SIGTERM) for _ in "ab"])

    asyncio.run(main())
    log(signal.getsignal(SIGTERM), signal.getsignal(SIGINT))


@program
def a_plain_handler_does_not_wake_a_loop(log):
    async def main():
        stop, began = asyncio.Event(), time.monotonic()
        signal.signal(SIGALRM, lambda *_: stop.set())
        signal.setitimer(ITIMER_REAL, 0.2)
        asyncio.get_running_loop().call_later(0.4, int)
        await stop.wait()
        log(time.monotonic() - began > 0.39)

    asyncio.run(main())


@program
def sigint_cancels_what_asyncio_runs(log):
    async def main():
        try:
            threading.Timer(BRIEF, to_self, [SIGINT]).start()
            await asyncio.sleep(LONG)
        except asyncio.CancelledError:
            log("cancelled")
            raise

    log(attempt(asyncio.run, main()))


@program
def default_actions(log):
    try:
        for number in (signal.SIGCHLD, signal.SIGWINCH, signal.SIGPIPE, SIGTERM):
            to_self(number)
            log(number)
    finally:
        log("cleaned up")


@program
def an_alarm_with_no_handler_kills(log):
    log(signal.setitimer(ITIMER_REAL, BRIEF))
    time.sleep(LONG)
    log("awake")


@program
def sys_exit_in_a_handler_is_an_orderly_end(log):
    def after_main():
        threading.main_thread().join()
        log("thread")

    pool = ThreadPoolExecutor()
    pool.submit(int).result()
    threading.Thread(target=after_main).start()
    threading.Thread(target=time.sleep, args=[LONG], daemon=True).start()
    atexit.register(log, "at exit")
    atexit.unregister(atexit.register(lambda: log("never")))
    signal.signal(SIGALRM, lambda *_: sys.exit(0))
    try:
        signal.setitimer(ITIMER_REAL, BRIEF)
        time.sleep(LONG)
    finally:
        log("cleaned up")


def transcript(function, write):
    function(lambda *values: write(f"{function.__name__}: {values}"))
    write(f"{function.__name__}: returns")


if __name__ == "__main__":
    signal.signal(SIGINT, signal.default_int_handler)
    for each in PROGRAMS:
        if not os.fork():
            transcript(each, lambda line: os.write(1, f"{line}\n".encode()))
            sys.exit()
    for _ in PROGRAMS:
        os.wait()
