"""The papers' event-driven model: a scheduler that sees every change at once and starts jobs itself."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.model import State
from slurm_gpu.policy.free import Allocation, Host, Shape
from slurm_gpu.policy.ordering import FairShare
from slurm_gpu.policy.registry import find_ordering
from slurm_gpu.sim.backlog import Backlog, Ranked, ranked
from slurm_gpu.sim.engine import Engine
from slurm_gpu.sim.pool import Pool
from slurm_gpu.sim.scenario import Scenario
from slurm_gpu.sim.task import Task
from slurm_gpu.sim.workload import Workload


class Ideal(Engine):
    def __init__(self, workload: Workload, hosts: Sequence[Host], scenario: Scenario) -> None:
        super().__init__(workload, hosts, scenario)
        pools = self.pools.values()
        self.backlogs = {pool: Backlog(self.ordering) for pool in pools}
        self._unadmitted: dict[Pool, deque[Task]] = {pool: deque() for pool in pools}
        self._admitted_gpus = dict.fromkeys(pools, 0)
        self._next_look = dict.fromkeys(pools, math.inf)
        # Running jobs that may be evicted, each with a rank that it is no worse than.
        self._exposed: dict[Pool, dict[Task, float]] = {pool: {} for pool in pools}
        self._changed: dict[Pool, None] = {}
        self.sticky = next(iter(pools)).placement.sticky if scenario.sticky is None else scenario.sticky

    def adjust(self, settings: SchedulerSettings) -> SchedulerSettings:
        if find_ordering(self.scenario.policy) is FairShare:
            half_life = self.scenario.site.fairshare_half_life
            settings = settings._replace(owner="user", half_life_seconds=half_life, gpu_weights={})
        return settings._replace(preemptible_discount=0.0)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"sticky": self.sticky, "skip_blocked": self.scenario.skip_blocked}

    def arrived(self, task: Task) -> None:
        self._unadmitted[task.pool].append(task)
        self._changed[task.pool] = None

    def finished(self, task: Task) -> None:
        self._admitted_gpus[task.pool] -= task.spec.gpus
        self._changed[task.pool] = None

    def react(self) -> None:
        for pool in self._changed:
            line = self._unadmitted[pool]
            while line and self.scheduler.admission.admits(line[0].job, self._admitted_gpus[pool], pool.free.capacity):
                self._admitted_gpus[pool] += line[0].spec.gpus
                self.admit(line.popleft())
            self.schedule(pool)
        self._changed.clear()

    def admit(self, task: Task) -> None:
        self.backlogs[task.pool].add(task, self.now)

    def schedule(self, pool: Pool) -> None:
        backlog = self.backlogs[pool]
        if backlog.heaps:
            self._walk(pool, backlog)
        if not self.sticky:
            self._place_afresh(pool)
        if backlog.heaps and self.settings.preempt:
            self.look_again(pool, self.next_change(pool))

    def start(self, task: Task, allocation: Allocation) -> None:
        super().start(task, allocation)
        if task.job.request.terms:
            self.at(self.safe_until(task), self._expose, task, task.preemptions)

    def safe_until(self, task: Task) -> float:
        """A restarted job also gets a round of real work, or two jobs could swap for ever and do none."""
        worked = task.working_from + self.settings.round_seconds if task.preemptions else 0.0
        return max(task.placed + self.settings.min_run_seconds, worked)

    def stop(self, task: Task, state: State) -> None:
        super().stop(task, state)
        self._exposed[task.pool].pop(task, None)

    def _expose(self, task: Task, preemptions: int) -> None:
        """The job has had its minimum run time, or has just been demoted."""
        if task.allocation and task.preemptions == preemptions:
            steady_for = self.ordering.seconds_to_demotion(task.job, self.now)
            self._exposed[task.pool][task] = self.ordering.rank(task.job, self.now) if steady_for else math.inf
            if 0 < steady_for < math.inf:
                self.at(self.now + steady_for + 1e-3, self._expose, task, preemptions)
            self._changed[task.pool] = None

    def next_change(self, pool: Pool) -> float:
        """When to look again, though no job comes or goes."""
        return self.now + self.settings.round_seconds if math.inf in self._exposed[pool].values() else math.inf

    def look_again(self, pool: Pool, time: float) -> None:
        if time < self._next_look[pool]:
            self._next_look[pool] = time
            self.at(time, self._look, pool)

    def _look(self, pool: Pool) -> None:
        if self._next_look[pool] == self.now:
            self._next_look[pool] = math.inf
            self._changed[pool] = None

    def _walk(self, pool: Pool, backlog: Backlog) -> None:
        now, skip, preempt = self.now, self.scenario.skip_blocked, self.settings.preempt
        blocked: set[Shape] = set()
        victims: list[Ranked] | None = None
        while best := backlog.best(now, blocked, pool.free.total if skip and not preempt else pool.free.capacity):
            task = best[3]
            allocation = pool.place(task.shape)
            evicted: list[Task] = []
            if allocation is None and preempt:
                victims = self._evictable(pool, best[0]) if victims is None else victims
                allocation = self.make_room(best, victims, evicted)
            if allocation:
                backlog.take(task.shape, now)
                self.start(task, allocation)
            for victim in evicted:
                backlog.add(victim, now)
            if not allocation:
                if not skip:
                    break
                blocked.add(task.shape)

    def _evictable(self, pool: Pool, best_waiting: float) -> list[Ranked]:
        """Best first."""
        now, rank, turn, exposed = self.now, self.ordering.rank, self.ordering.turn, self._exposed[pool]
        victims = [
            (rank(task.job, now), turn(task.job), task.index, task)
            for task, bound in exposed.items()
            if bound >= best_waiting
        ]
        victims.sort()
        return victims

    def make_room(self, best: Ranked, victims: list[Ranked], evicted: list[Task]) -> Allocation | None:
        """Try victims from the back of the order until the job fits, and evict only those that are then in its way."""
        rank, _, _, task = best
        free, allocation, tried = task.pool.free, None, 0
        while allocation is None and tried < len(victims) and self.ordering.outranks(rank, victims[-1 - tried][0]):
            tried += 1
            free.release(victims[-tried][3].allocation)
            allocation = task.pool.place(task.shape)
        needed = dict(allocation or ())
        for entry in victims[len(victims) - tried :]:
            victim = entry[3]
            free.take(victim.allocation)
            if any(gpus & needed.get(node, 0) for node, gpus in victim.allocation):
                victims.remove(entry)
                self.evict(victim)
                evicted.append(victim)
        return allocation

    def _place_afresh(self, pool: Pool) -> None:
        """Moving is free. If the running jobs do not all fit this way, they stay where they are."""
        order = [entry[3] for entry in sorted(ranked(task, self.ordering, self.now) for task in pool.running)]
        order.sort(key=lambda task: pool.placement.pick_order(task.shape))
        for task in order:
            pool.free.release(task.allocation)
        moves: list[tuple[Task, Allocation]] = []
        for task in order:
            allocation = pool.place(task.shape)
            if allocation is None:
                for _, taken in moves:
                    pool.free.release(taken)
                for unmoved in order:
                    pool.free.take(unmoved.allocation)
                return
            pool.free.take(allocation)
            moves.append((task, allocation))
        for task, allocation in moves:
            if allocation != task.allocation:
                self.vacate(task)
                self.occupy(task, allocation, max(self.now, task.working_from))
