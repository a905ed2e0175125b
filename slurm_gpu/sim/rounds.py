"""Blox's round rules: all happens on a grid of rounds, and preemption costs nothing."""

import math

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.policy.free import Allocation
from slurm_gpu.sim.backlog import Ranked
from slurm_gpu.sim.engine import Engine
from slurm_gpu.sim.ideal import Ideal
from slurm_gpu.sim.pool import Pool
from slurm_gpu.sim.task import Task


class Rounds(Ideal):
    def adjust(self, settings: SchedulerSettings) -> SchedulerSettings:
        return super().adjust(settings)._replace(restart_seconds=0.0, min_run_seconds=0.0)

    def noticed(self, time: float) -> float:
        length = self.settings.round_seconds
        return math.ceil(time / length - 1e-9) * length

    def start(self, task: Task, allocation: Allocation) -> None:
        """Every running job is ranked afresh each round, so none needs a timer."""
        Engine.start(self, task, allocation)
        if task.job.request.terms:
            self._exposed[task.pool][task] = math.inf

    def next_change(self, pool: Pool) -> float:
        return self.noticed(self.now + self.settings.round_seconds)

    def make_room(self, best: Ranked, victims: list[Ranked], evicted: list[Task]) -> Allocation | None:
        """Evict from the back of the order until the job fits. If it never does, the evictions stand."""
        task = best[3]
        if self.scenario.skip_blocked:  # those behind it go on running, so evicting them would be for nothing
            return super().make_room(best, victims, evicted)
        while victims and best < victims[-1]:
            evicted.append(victims.pop()[3])
            self.evict(evicted[-1])
            if allocation := task.pool.place(task.shape):
                return allocation
        return None
