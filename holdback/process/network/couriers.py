"""A courier is a task that carries one sender's data, so that holding it stops nobody else."""

import sys
from collections.abc import Callable
from typing import NamedTuple

from holdback.core import frames
from holdback.core.scheduler import Process, Task


class Sender(NamedTuple):
    """Whose steps a courier's count as."""

    process: Process
    name: str
    lane: int
    origin: frames.Source | None

    @classmethod
    def of(cls, task: Task) -> "Sender":
        if not task.scheduler.detailed:
            return cls(task.process, task.name, task.lane, None)
        origin = frames.own_source(sys._getframe()) or task.origin
        return cls(task.process, task.name, task.lane, origin)

    def lend_to(self, courier: Task) -> None:
        courier.name, courier.lane, courier.origin = self.name, self.lane, self.origin


def send_courier(task: Task, sender: Sender, errand: Callable[[Task], object]) -> Task:
    courier = task.scheduler.spawn(sender.process, "network", lambda: errand(courier))
    sender.lend_to(courier)
    courier.untraced.depth = min(1, task.untraced.depth)
    return courier
