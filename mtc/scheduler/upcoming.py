"""Names new kernels that a worker can compile side by side with its own."""

from __future__ import annotations

import itertools

from mtc.model.messages import Kind
from mtc.model.task import Task
from mtc.scheduler.graph import Graph

_MOST_LOOKED_AT = 256  # Batches, from the oldest.


class Upcoming:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._named: set[tuple[Kind, str]] = set()

    def beside(self, first: Task, kind: Kind, cores: int) -> tuple[Task, ...]:
        """If a bundle begins with a new kernel: that, and one more for each further core."""
        if first.family != "kernel" or (kind, first.identity) in self._named:
            return ()
        tasks, graph = {first.identity: first}, self._graph
        for entry in itertools.islice(graph.entries.values(), _MOST_LOOKED_AT):
            task = entry.batch.task
            is_new = task.family == "kernel" and (kind, task.identity) not in self._named
            if is_new and len(tasks) < cores and kind in graph.lanes[entry.lane].kinds:
                tasks[task.identity] = task
        self._named.update((kind, identity) for identity in tasks)
        return tuple(tasks.values()) if len(tasks) > 1 else ()
