"""A pool's waiting jobs in the papers' models, kept so that finding the best costs little however many wait."""

import heapq
from collections import deque
from collections.abc import Container

from slurm_gpu.policy.free import Shape
from slurm_gpu.policy.ordering import Ordering
from slurm_gpu.sim.task import Task

# Rank, turn and place in arrival order, which is unique; then the job.
Ranked = tuple[float, float, int, Task]


def ranked(task: Task, ordering: Ordering, now: float) -> Ranked:
    return ordering.rank(task.job, now), ordering.turn(task.job), task.index, task


class Backlog:
    """A heap for each shape, of the first job of each line. It is ranked afresh only if ranks can have changed."""

    def __init__(self, ordering: Ordering) -> None:
        self.ordering = ordering
        self.heaps: dict[Shape, list[Ranked]] = {}
        self._lines: dict[tuple[Shape, int], deque[Task]] = {}
        self._ranked_at: dict[Shape, float] = {}

    def add(self, task: Task, now: float) -> None:
        line = self._lines.setdefault((task.shape, task.line), deque())
        line.append(task)
        if len(line) == 1:
            heapq.heappush(self.heaps.setdefault(task.shape, []), ranked(task, self.ordering, now))

    def best(self, now: float, passed_over: Container[Shape], most_gpus: int) -> Ranked | None:
        best = None
        for shape, heap in self.heaps.items():
            if shape.gpus > most_gpus or shape in passed_over:
                continue
            if not self.ordering.steady and self._ranked_at.get(shape) != now:
                heap[:] = sorted([ranked(entry[3], self.ordering, now) for entry in heap])
                self._ranked_at[shape] = now
            if best is None or heap[0] < best:
                best = heap[0]
        return best

    def take(self, shape: Shape, now: float) -> None:
        """Remove the best job of this shape."""
        heap = self.heaps[shape]
        key = shape, heapq.heappop(heap)[3].line
        line = self._lines[key]
        line.popleft()
        if line:
            heapq.heappush(heap, ranked(line[0], self.ordering, now))
        else:
            del self._lines[key]
            if not heap:
                del self.heaps[shape]
