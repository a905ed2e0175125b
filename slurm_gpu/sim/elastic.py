"""The papers' models for an ordering that resizes jobs."""

from collections import defaultdict
from collections.abc import Sequence

from slurm_gpu.policy.free import Host
from slurm_gpu.policy.optimus import Elastic, Stretchable
from slurm_gpu.sim.ideal import Ideal
from slurm_gpu.sim.pool import Pool
from slurm_gpu.sim.rounds import Rounds
from slurm_gpu.sim.scenario import Scenario
from slurm_gpu.sim.speedups import speeds_for
from slurm_gpu.sim.task import Task
from slurm_gpu.sim.workload import Workload


class ElasticIdeal(Ideal):
    """Resizing a running job costs it a restart, and a job keeps its size for the minimum run time."""

    def __init__(self, workload: Workload, hosts: Sequence[Host], scenario: Scenario) -> None:
        super().__init__(workload, hosts, scenario._replace(preempt_share=1.0))
        self._admitted: dict[Pool, dict[Task, Sequence[float]]] = defaultdict(dict)
        self._curves: dict[tuple[str, int], Sequence[float]] = {}

    def admit(self, task: Task) -> None:
        key = task.spec.model, task.spec.gpus
        if key not in self._curves:
            self._curves[key] = speeds_for(*key, self.scenario.speedups or {})
        self._admitted[task.pool][task] = self._curves[key]

    def finished(self, task: Task) -> None:
        del self._admitted[task.pool][task]
        super().finished(task)

    def pace(self, task: Task) -> float:
        return super().pace(task) * self._admitted[task.pool][task][task.gpus - 1]

    def schedule(self, pool: Pool) -> None:
        assert isinstance(self.ordering, Elastic)
        speeds = self._admitted[pool]
        movable = [task for task in speeds if not task.allocation or self.safe_until(task) <= self.now + 1e-6]
        counts = self.ordering.allot(
            [Stretchable(task.work_left(self.now), speeds[task]) for task in movable],
            pool.free.total + sum(task.gpus for task in movable if task.allocation),
        )
        changes = [(gpus, task) for gpus, task in zip(counts, movable, strict=True) if gpus != _held(task)]
        for _, task in changes:
            if task.allocation:
                self.evict(task)
        for gpus, task in sorted(changes, key=lambda change: change[0]):
            if gpus:
                self._start_on(task, gpus)
        if len(speeds) > 1:
            self.look_again(pool, self.noticed(self.now + self.settings.round_seconds))

    def _start_on(self, task: Task, gpus: int) -> None:
        """On as many as can be placed, up to `gpus`."""
        for fewer in range(min(gpus, task.pool.free.total), 0, -1):
            shape = task.pool.shape_of(task.spec._replace(gpus=fewer, nodes=0))
            if shape and (allocation := task.pool.place(shape)):
                task.shape = shape
                self.start(task, allocation)
                return


class ElasticRounds(ElasticIdeal, Rounds):
    """Sizes are set afresh each round, at no cost."""


def _held(task: Task) -> int:
    return task.gpus if task.allocation else 0
