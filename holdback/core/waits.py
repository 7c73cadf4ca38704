"""The wait-for graph, and the errors that describe tasks which cannot go on."""

from holdback.core import frames
from holdback.core.scheduler import Task
from holdback.core.trace import distinct_labels
from holdback.errors import Deadlock, HoldbackError, NeverFinishes, Spinning

# A task, what it waits for, the task in its way, and why that one is in the way.
Edge = tuple[Task, str, Task, str]


def edges_from(task: Task) -> list[Edge]:
    wait = task.waiting
    if wait is None or wait.blockers is None:
        return []
    return [(task, wait.what, other, why) for other, why in wait.blockers()]


def find_cycle(starts: list[Task]) -> list[Edge] | None:
    """A cycle of waits that no timeout will end."""
    explored: set[Task] = set()
    for start in starts:
        path: list[Edge] = []
        depth = {start: 0}
        stack = [iter(_lasting_edges(start))]
        while stack:
            edge = next(stack[-1], None)
            if edge is None:
                stack.pop()
                explored.add(depth.popitem()[0])
                del path[-1:]
            elif edge[2] in depth:
                return [*path[depth[edge[2]] :], edge]
            elif edge[2] not in explored:
                path.append(edge)
                depth[edge[2]] = len(path)
                stack.append(iter(_lasting_edges(edge[2])))
    return None


def _lasting_edges(task: Task) -> list[Edge]:
    return [] if task.waiting is None or task.waiting.timed else edges_from(task)


def labels(tasks: list[Task]) -> dict[Task, str]:
    """As the report has them, so that tasks of one name can be told apart."""
    known = distinct_labels(tasks[0].scheduler.trace)
    return {task: known.get((task.lane, task.name), task.label) for task in tasks}


def _describe(task: Task, edges: list[Edge], names: dict[Task, str]) -> str:
    what = f"waits for {task.waiting.what}" if task.waiting else "is running"
    lines = [f"  {names[task]} {what}"]
    lines += [
        f"    behind {'itself' if other is task else names[other]}, which {why}"
        for _, _, other, why in edges
    ]
    return "\n".join([*lines, frames.format_stack(task.stack(), "      at ")]).rstrip()


def _located(error: HoldbackError, task: Task) -> HoldbackError:
    return error.with_traceback(frames.traceback_of(task.stack()))


def deadlock(cycle: list[Edge]) -> HoldbackError:
    title = "a task waits for itself" if len(cycle) == 1 else f"{len(cycle)} tasks wait in a cycle"
    names = labels([edge[0] for edge in cycle])
    parties = "\n".join(_describe(edge[0], [edge], names) for edge in cycle)
    return _located(Deadlock(f"{title}:\n{parties}"), cycle[-1][0])


def unfinished(tasks: list[Task], limit: str, can_move: bool) -> HoldbackError:
    """Explains tasks that outlast the ``limit``, with everything that they wait behind."""
    involved = list(dict.fromkeys(tasks))
    for task in involved:
        involved += {e[2]: None for e in edges_from(task) if e[2] not in involved}
    names, first = labels(involved), tasks[0]
    parties = "\n".join(_describe(task, edges_from(task), names) for task in involved[:8])
    for task in involved:
        if task in task.scheduler.idleness.parked:
            title = f"{names[task]} spins: it still polls without sleeping after {limit}"
            return _located(Spinning(f"{title}:\n{parties}"), task)
    if not can_move:
        title = f"{names[first]} never finishes: nothing is left that could wake it"
        return _located(Deadlock(f"{title}:\n{parties}"), first)
    title = f"{names[first]} never finishes: it is still running after {limit}"
    return _located(NeverFinishes(f"{title}:\n{parties}"), first)
