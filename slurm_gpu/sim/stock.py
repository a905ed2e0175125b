"""Stock Slurm: fair-share priorities, a strict main pass at each change, and backfill on a timer."""

import math
from collections.abc import Sequence
from itertools import islice

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.model import State
from slurm_gpu.policy.free import Allocation, Host, Shape
from slurm_gpu.sim.backfill import Timeline
from slurm_gpu.sim.engine import Engine
from slurm_gpu.sim.pool import Pool
from slurm_gpu.sim.scenario import Scenario
from slurm_gpu.sim.slurm_queue import FairTree, Pending
from slurm_gpu.sim.task import Task
from slurm_gpu.sim.workload import Workload

# The backfill timer has nothing to do with the daemon's, so on average they are half a period apart.
_BACKFILL_PHASE = 0.5


def next_tick(now: float, period: float, phase: float = 0.0) -> float:
    """The first tick of a timer after `now`."""
    return (math.floor(now / period - phase + 1e-6) + 1 + phase) * period


class StockSlurm(Engine):
    def __init__(self, workload: Workload, hosts: Sequence[Host], scenario: Scenario) -> None:
        super().__init__(workload, hosts, scenario)
        self.site = scenario.site
        self.fair_tree = FairTree({job.user for job in self.jobs}, self.site)
        self.pending = {pool: Pending() for pool in self.pools.values()}
        self.open_nodes = dict.fromkeys(self.pools.values(), -1)  # those not reserved for a hand-over
        self._pass_due: dict[Pool, None] = {}
        self._backfill_due: dict[Pool, None] = {}
        self._recalls: dict[Pool, float] = {}

    def adjust(self, settings: SchedulerSettings) -> SchedulerSettings:
        return settings._replace(owner="none", admission="all")  # Slurm keeps its own account of usage

    def arrived(self, task: Task) -> None:
        self.enqueue(task)

    def enqueue(self, task: Task) -> None:
        self.pending[task.pool].add(task)
        self.call_pass(task.pool)

    def finished(self, task: Task) -> None:
        self.call_pass(task.pool)

    def call_pass(self, pool: Pool) -> None:
        if self.pending[pool].by_user:
            if not self._pass_due:
                self.at(next_tick(self.now, self.site.pass_seconds), self._main_passes)
            self._pass_due[pool] = None

    def start(self, task: Task, allocation: Allocation) -> None:
        super().start(task, allocation)
        self.fair_tree.charge(task.spec.user, task.gpus, self.now)

    def stop(self, task: Task, state: State) -> None:
        super().stop(task, state)
        self.fair_tree.charge(task.spec.user, -task.gpus, self.now)

    def _main_passes(self) -> None:
        due, self._pass_due = self._pass_due, {}
        for pool in due:
            if self._could_start_any(pool):
                self._main_pass(pool)
                if self._could_start_any(pool):
                    self._call_backfill(pool)

    def _could_start_any(self, pool: Pool) -> bool:
        nodes = self.open_nodes[pool]
        return pool.free.total > 0 and any(pool.place(shape, nodes) for shape in self.pending[pool].limits)

    def _main_pass(self, pool: Pool) -> None:
        """The first job that does not fit blocks its partition."""
        pending, started = self.pending[pool], []
        for task in pending.in_order(self.fair_tree.priorities(self.now)):
            allocation = pool.place(task.shape, self.open_nodes[pool])
            if allocation is None:
                break
            self.start(task, allocation)
            started.append(task)
        for task in started:
            pending.remove(task)

    def _call_backfill(self, pool: Pool) -> None:
        if not self._backfill_due:
            self.at(next_tick(self.now, self.site.backfill_seconds, _BACKFILL_PHASE), self._backfill_all)
        self._backfill_due[pool] = None

    def _backfill_all(self) -> None:
        due, self._backfill_due = self._backfill_due, {}
        for pool in due:
            if self._could_start_any(pool):
                self._backfill(pool)
                if self._could_start_any(pool):  # only the order holds a job back, and fair-share may change that
                    self._recall_at_new_priorities(pool)

    def _recall_at_new_priorities(self, pool: Pool) -> None:
        time = next_tick(self.now, self.site.fairshare_seconds)
        if self._recalls.get(pool) != time:
            self._recalls[pool] = time
            self.at(time, self.call_pass, pool)

    def _backfill(self, pool: Pool) -> None:
        pending, timeline = self.pending[pool], Timeline(pool, self.now, self.site)
        hopeful = {shape: min(limits) for shape, limits in pending.limits.items()}
        stuck: set[tuple[Shape, float]] = set()
        started = []

        def place(shape: Shape, limit: float) -> Allocation | None:
            return pool.place(shape, self.open_nodes[pool] & timeline.unreserved(self.now, limit))

        for task in islice(pending.in_order(self.fair_tree.priorities(self.now)), self.site.backfill_depth):
            kind = task.shape, task.spec.time_limit or math.inf
            if kind in stuck:
                continue
            if allocation := place(*kind):
                self.start(task, allocation)
                started.append(task)
                timeline.forget_running()
            elif not timeline.reserve(*kind):
                stuck.add(kind)
                continue
            hopeful = {shape: limit for shape, limit in hopeful.items() if place(shape, limit)}
            if not hopeful:
                break
        for task in started:
            pending.remove(task)
