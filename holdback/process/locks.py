"""Locks, and everything in ``threading`` and ``queue`` that is built from them.

The lock types themselves are patched, so a lock is the same object inside and outside a
simulation. Events, queues and the rest run their own code on top of them.
"""

import functools
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from holdback.core.patching import Patch, intercept, register, replace, simulate
from holdback.core.points import Kind
from holdback.core.scheduler import Process, Scheduler, Task, current_scheduler, current_task
from holdback.core.store import Store
from holdback.core.view import wake_all
from holdback.errors import UsageError
from holdback.private import stdlib
from holdback.private.stdlib import Lock, RLock
from holdback.process.callers import caller, points_on
from holdback.process.memory.current import memory

_OPERATION = "operation"
_TAKE = {Lock: Lock.acquire, RLock: RLock.acquire}
_LOCKED = Lock.locked
_GIVE = {Lock: Lock.release, RLock: RLock.release}
# In a task's data: how many items it has taken from queues.
TAKEN = "items taken"


@dataclass(slots=True)
class _Hold:
    lock: Any
    kind: type
    # None for the machine's own code.
    owner: Task | None
    # Taken by `with`, so that no other task will be the one to release it.
    scoped: bool
    taken_in: str
    depth: int = 1


class _Locks(Store):
    def __init__(self, scheduler: Scheduler) -> None:
        self.holds: dict[int, _Hold] = {}
        self.waiters: dict[int, list[Task]] = {}

    def take(self, hold: _Hold) -> None:
        self.holds[id(hold.lock)] = hold
        if hold.owner is not None and (hold.scoped or hold.taken_in):
            hold.owner.locks.append(hold.lock)
        if hold.owner is not None and _Locks not in hold.owner.process.data:
            process = hold.owner.process
            process.data[_Locks] = True
            process.on_death.append(lambda: self._free(process))

    def give(self, lock: Any, kind: type) -> None:
        hold = self.holds.pop(id(lock), None)
        if hold is not None and hold.owner is not None and lock in hold.owner.locks:
            hold.owner.locks.remove(lock)
        _GIVE[kind](lock)
        waiters = self.waiters.get(id(lock))
        while waiters:
            waiter = waiters.pop(0)
            if waiter.waiting is not None:
                waiter.wake()
                break

    def _free(self, process: Process | None) -> None:
        for hold in list(self.holds.values()):
            if hold.owner is not None and process in (None, hold.owner.process):
                self.give(hold.lock, hold.kind)

    def close(self) -> None:
        self._free(None)


def _own(task: Task, lock: Any, kind: type) -> Any:
    """For a lock from before the process began, the process's own copy of it."""
    views, process = memory.views, task.process
    if views is None or not views.is_private_lock(process, lock):
        return lock
    if (key := (_own, id(lock))) not in process.data:
        hold = task.scheduler.state(_Locks).holds.get(id(lock))
        owner = hold.owner if hold else None
        is_ours = owner is not None and owner.process is process
        copy = process.data[key] = (
            lock if is_ours else RLock() if kind is RLock else threading.Lock()
        )
        if kind is Lock and owner is None and _LOCKED(lock):
            _TAKE[Lock](copy)
    return process.data[key]


def _on_own_lock(task: Task, real: Any, lock: Any) -> Any:
    return real(_own(task, lock, type(lock)))


def _acquire(
    task: Task, lock: Any, kind: type, site: str | None, timeout: float | None, scoped: bool
) -> bool:
    locks = task.scheduler.state(_Locks)
    name = "Lock" if kind is Lock else "RLock"
    if site:
        task.reach(
            points_on("lock", f"{name}.acquire", site, task.scheduler.identify(lock), True)[0]
        )
    clock = task.scheduler.clock
    deadline = None if timeout is None else clock.now + timeout
    is_a_try = timeout == 0

    def blockers() -> Iterator[tuple[Task, str]]:
        hold = locks.holds.get(id(lock))
        if hold and hold.owner and (hold.scoped or hold.owner is not task):
            yield hold.owner, f"holds that {name}" + (hold.taken_in and f", from {hold.taken_in}")

    while True:
        hold = locks.holds.get(id(lock))
        if hold is None:
            # If this waits, it is for a real thread, which will not be long.
            if not _TAKE[kind](lock, False) and not _TAKE[kind](lock, True, 0.2):
                hold = locks.holds[id(lock)] = _Hold(lock, kind, None, False, "")
            else:
                locks.take(_Hold(lock, kind, task, scoped, site or ""))
                return True
        if kind is RLock and hold.owner is task:
            hold.depth += 1
            return True
        if timeout is not None and timeout <= 0:
            # Or a loop that tries until its deadline is past, as as_completed does, never ends.
            clock.drift += is_a_try and not task.untraced.depth
            return False
        what = f"the {name} in {site}" if site else task.data.get(_OPERATION, f"a {name}")
        woken = task.wait(what, locks.waiters.setdefault(id(lock), []), timeout, blockers)
        if deadline is not None:
            timeout = deadline - clock.now if woken else 0


def _release(task: Task, lock: Any, kind: type, site: str | None) -> None:
    locks = task.scheduler.state(_Locks)
    hold = locks.holds.get(id(lock))
    if not task.process.alive:
        if hold is not None and hold.owner is task:
            locks.give(lock, kind)
        return
    if kind is RLock:
        if hold is None or hold.owner is not task:
            raise RuntimeError("cannot release un-acquired lock")
        if hold.depth > 1:
            hold.depth -= 1
            return
    if site is None:
        locks.give(lock, kind)
        return
    verb = "Lock.release" if kind is Lock else "RLock.release"
    before, after = points_on("sync", verb, site, task.scheduler.identify(lock), True)
    task.reach(before)
    locks.give(lock, kind)
    task.reach(after)


def _patience(blocking: bool, timeout: float) -> float | None:
    if timeout != -1:
        _TAKE[Lock](threading.Lock(), blocking, timeout)  # a free lock only checks its arguments
    return 0 if not blocking else None if timeout == -1 else timeout


def _acquire_outside_tasks(lock: Any, blocking: bool, timeout: float) -> bool:
    scheduler = current_scheduler()
    if scheduler is None:
        return bool(_TAKE[Lock](lock, blocking, timeout))
    locks = scheduler.state(_Locks)
    hold = locks.holds.get(id(lock))
    if hold is not None and hold.owner is not None:
        if _patience(blocking, timeout) is not None:
            return False
        raise UsageError(
            f"The machine's {scheduler.phase} waits for a lock that {hold.owner.label} holds, and "
            "no task runs meanwhile. Read the state without the lock, or from node.call(...)."
        )
    taken = bool(_TAKE[Lock](lock, blocking, timeout))
    if taken:
        locks.take(_Hold(lock, Lock, None, False, ""))
    return taken


def _lock_patches(kind: type) -> list[Patch]:
    take, give = _TAKE[kind], _GIVE[kind]

    def acquirer(scoped: bool) -> Any:
        def acquire(lock: Any, blocking: bool = True, timeout: float = -1) -> bool:
            task = current_task()
            if task is not None:
                site, lock = caller(), _own(task, lock, kind)
                if site is None and timeout == -1:
                    # Most locks are a library's own, and free.
                    locks = task.scheduler.state(_Locks)
                    if id(lock) not in locks.holds and take(lock, False):
                        locks.take(_Hold(lock, kind, task, scoped, ""))
                        return True
                return _acquire(task, lock, kind, site, _patience(blocking, timeout), scoped)
            if kind is Lock:
                return _acquire_outside_tasks(lock, blocking, timeout)
            return bool(take(lock, blocking, timeout))

        return lambda _: acquire

    def release(lock: Any, *_: Any) -> None:
        task = current_task()
        if task is not None:
            _release(task, _own(task, lock, kind), kind, caller())
        elif kind is Lock and (scheduler := current_scheduler()) is not None:
            scheduler.state(_Locks).give(lock, kind)
        else:
            give(lock)

    methods = dict.fromkeys(("acquire", "acquire_lock"), acquirer(False))
    methods |= dict.fromkeys(("release", "release_lock", "__exit__"), lambda _: release)
    methods["__enter__"] = acquirer(True)
    return [replace(kind, name, make) for name, make in methods.items() if hasattr(kind, name)]


def _is_owned(task: Task, _: Any, lock: Any) -> bool:
    hold = task.scheduler.state(_Locks).holds.get(id(_own(task, lock, RLock)))
    return hold is not None and hold.owner is task


def _release_fully(task: Task, _: Any, lock: Any) -> _Hold:
    if not _is_owned(task, None, lock):
        raise RuntimeError("cannot release un-acquired lock")
    locks = task.scheduler.state(_Locks)
    hold = locks.holds[id(_own(task, lock, RLock))]
    locks.give(hold.lock, RLock)
    return hold


def _restore(task: Task, _: Any, lock: Any, saved: _Hold) -> None:
    _acquire(task, saved.lock, RLock, None, None, True)
    task.scheduler.state(_Locks).holds[id(saved.lock)] = saved


def _depth(task: Task, _: Any, lock: Any) -> int:
    if not _is_owned(task, None, lock):
        return 0
    return task.scheduler.state(_Locks).holds[id(lock)].depth


def _operation(owner: str, name: str, writes: bool, real: Any) -> Any:
    kind: Kind = "lock" if name == "acquire" else "sync"
    verb, is_progress = f"{owner}.{name}", name in ("put", "get")
    # What a task does to plain memory just after a signal races with the task that it woke.
    has_after = writes and name not in ("acquire", "notify", "notify_all")

    @functools.wraps(real, assigned=["__name__"], updated=[])
    def method(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        task = current_task()
        if task is None or (site := caller()) is None:
            return real(instance, *args, **kwargs)
        if name == "release" and not task.process.alive:
            return None
        before, after = points_on(kind, verb, site, task.scheduler.identify(instance), writes)
        event = task.reach(before)
        task.data[_OPERATION] = before.text
        try:
            result = real(instance, *args, **kwargs)
        finally:
            task.data.pop(_OPERATION, None)
        if result is True or result is False:
            event.result = "True" if result else "False"
        if is_progress:
            task.data[TAKEN] = task.data.get(TAKEN, 0) + (name == "get")
            task.streak.reset()
        if has_after:
            task.reach(after)
        return result

    return method


def operations(cls: type, changes: str, reads: str = "", label: str = "") -> list[Patch]:
    """Makes points of these methods, when the tested program calls them."""
    aliases = {"__enter__": "acquire", "__exit__": "release"}
    patches, writing = [], changes.split()
    for method in (*writing, *reads.split()):
        name = aliases.get(method, method.removesuffix("_nowait"))
        wrap = functools.partial(_operation, label or cls.__name__, name, method in writing)
        patches.append(replace(cls, method, wrap))
    return patches


def _simple_get(real: Any, fifo: Any, block: bool = True, timeout: float | None = None) -> Any:
    task = current_task()
    if task is None:
        return real(fifo, block, timeout)
    if block and timeout is not None and not 0 <= timeout <= threading.TIMEOUT_MAX:
        return real(fifo, block, timeout)  # raises
    clock = task.scheduler.clock
    deadline = None if timeout is None else clock.now + timeout
    waiters = task.scheduler.state(_Locks).waiters.setdefault(id(fifo), [])
    while block and fifo.empty():
        left = None if deadline is None else deadline - clock.now
        if not task.wait(task.data.get(_OPERATION, "work"), waiters, left):
            break
    return real(fifo, False)


def _simple_put(real: Any, fifo: Any, item: Any, *_: Any, **__: Any) -> None:
    real(fifo, item)
    scheduler = current_scheduler()
    if scheduler is not None:
        wake_all(scheduler.state(_Locks).waiters.get(id(fifo), []))


@register("threading")
def _patches() -> list[Patch]:
    guard = "acquire release __enter__ __exit__"
    return [
        *_lock_patches(Lock),
        *_lock_patches(RLock),
        *(simulate(kind, "locked", _on_own_lock) for kind in _TAKE if hasattr(kind, "locked")),
        *operations(Lock, "", "locked", "Lock"),
        simulate(RLock, stdlib.RLOCK_IS_OWNED, _is_owned),
        simulate(RLock, stdlib.RLOCK_SAVE, _release_fully),
        simulate(RLock, stdlib.RLOCK_RESTORE, _restore),
        *(simulate(RLock, name, _depth) for name in [stdlib.RLOCK_DEPTH] if hasattr(RLock, name)),
        intercept(queue.SimpleQueue, "get", _simple_get),
        intercept(queue.SimpleQueue, "put", _simple_put),
        intercept(queue.SimpleQueue, "put_nowait", _simple_put),
        *operations(queue.SimpleQueue, "put put_nowait get get_nowait", "empty qsize", "Queue"),
        *operations(
            queue.Queue, "put put_nowait get get_nowait task_done join", "empty full qsize"
        ),
        *operations(threading.Event, "set clear wait", "is_set"),
        *operations(threading.Condition, "__enter__ __exit__ wait wait_for notify notify_all"),
        *operations(threading.Semaphore, guard),
        *operations(threading.BoundedSemaphore, "release", label="Semaphore"),
        *operations(threading.Barrier, "wait reset abort"),
        *operations(threading.Timer, "cancel"),
        *operations(Future, "set_result set_exception cancel", "done"),
    ]
