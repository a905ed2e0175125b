"""Slurm with the daemon beside it: each round runs the daemon's own plan, and applies it with the daemon's levers."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.model import Eviction, Job, Node, Snapshot, Write
from slurm_gpu.policy.free import Allocation, Host
from slurm_gpu.policy.ladder import blending_ladder, leading_ladder
from slurm_gpu.sim.pool import Pool
from slurm_gpu.sim.scenario import Scenario
from slurm_gpu.sim.stock import StockSlurm, next_tick
from slurm_gpu.sim.task import Task
from slurm_gpu.sim.workload import Workload

# As in the daemon: how long a job has to start on the GPUs freed for it, and for how long, doubling each time,
# one that did not then evicts nobody.
_START_WITHIN, _FIRST_BACK_OFF, _LONGEST_BACK_OFF = 45.0, 60.0, 3600.0


@dataclass
class Handover:
    task: Task
    victims: tuple[Task, ...]
    node_names: tuple[str, ...]
    reserved: int  # the nodes on which nothing may start for now
    warned: float
    requeued: list[Task] | None = None  # None during the grace time


class WithDaemon(StockSlurm):
    def __init__(self, workload: Workload, hosts: Sequence[Host], scenario: Scenario) -> None:
        super().__init__(workload, hosts, scenario)
        weight = self.site.fairshare_weight
        # The very top rung is for a job whose victims are leaving.
        *self.ladder, self._top_rung = (
            blending_ladder(weight) if self.settings.mode == "blend" else leading_ladder(weight)
        )
        self._lines: dict[int, deque[Job]] = defaultdict(deque)
        self._values: dict[str, int] = {}
        self._handovers: dict[str, Handover] = {}
        self._back_offs: dict[str, tuple[float, float]] = {}  # since when, and for how long
        self._changed: set[Pool] = set()
        self._next_round = math.inf
        self._last_full_round = -math.inf
        self._positions = {host.name: node for pool in self.pools.values() for node, host in enumerate(pool.hosts)}
        self._nodes: dict[Pool, tuple[list[int], list[Node]]] = {}

    def adjust(self, settings: SchedulerSettings) -> SchedulerSettings:
        return settings

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"mode": "blend" if self.settings.mode == "blend" else "lead"}

    def enqueue(self, task: Task) -> None:
        super().enqueue(task)
        self._lines[task.line].append(task.job)
        self._note_change(task.pool)

    def finished(self, task: Task) -> None:
        super().finished(task)
        self._back_offs.pop(task.job.id, None)
        for handover in self._handovers.values():
            if task in handover.victims and not any(victim.allocation for victim in handover.victims):
                self._requeue(handover)
        self._note_change(task.pool)

    def start(self, task: Task, allocation: Allocation) -> None:
        line = self._lines[task.line]
        line.remove(task.job)
        if not line:
            del self._lines[task.line]
        self._values.pop(task.job.id, None)
        super().start(task, allocation)
        self._note_change(task.pool)
        if handover := self._handovers.get(task.job.id):
            self._close(handover)
        if task.job.request.terms:
            self.at(self.now + self.settings.min_run_seconds, self._check_on, task, task.turn)

    def _check_on(self, task: Task, turn: int) -> None:
        """Now it can be evicted. The daemon credits it for that each round; ever rarer looks do nearly as well."""
        if turn == task.turn:
            self.scheduler.observe(task.job, self.now)
            self._note_change(task.pool)
            pause = max(self.now - task.placed, self.settings.round_seconds * self.site.quiet_rounds)
            self.at(self.now + min(pause, self.settings.half_life_seconds / 8), self._check_on, task, turn)

    def _note_change(self, pool: Pool) -> None:
        if self.pending[pool].by_user:
            self._changed.add(pool)
            self._call_round(next_tick(self.now, self.settings.round_seconds))

    def _call_round(self, time: float) -> None:
        if time < self._next_round:
            self._next_round = time
            self.at(time, self._round)

    def _round(self) -> None:
        if self._next_round != self.now:
            return
        self._next_round = math.inf
        quiet_seconds = self.settings.round_seconds * self.site.quiet_rounds
        waiting = [pool for pool, pending in self.pending.items() if pending.by_user]
        if self.now >= self._last_full_round + quiet_seconds - 1e-6:
            self._last_full_round, changed = self.now, waiting
        else:
            changed = [pool for pool in waiting if pool in self._changed]
        self._changed.clear()
        if changed:
            self._plan(changed if self.scheduler.admission.accepts_all else waiting)
        if waiting:
            due = self._last_full_round + quiet_seconds - self.settings.round_seconds / 2
            self._call_round(next_tick(max(self.now, due), self.settings.round_seconds))

    def _plan(self, pools: Sequence[Pool]) -> None:
        """Every waiting job is ordered, but nodes and running jobs are shown only for `pools`."""
        if not self.settings.preempt and self.scheduler.admission.accepts_all:
            pools = ()
        snapshot = Snapshot(
            self.now,
            list(self._lines.values()),
            [task.job for pool in pools for task in pool.running],
            [node for pool in pools for node in self._nodes_of(pool)],
        )
        passed_over = {job_id for job_id, (since, seconds) in self._back_offs.items() if self.now < since + seconds}
        handovers = {job_id: handover.node_names for job_id, handover in self._handovers.items()}
        plan = self.scheduler.plan(snapshot, self.ladder, self._values, handovers=handovers, passed_over=passed_over)
        for write in plan.writes:
            self._write(write)
        if len(plan.writes) == self.settings.writes_per_round:
            self._last_full_round = -math.inf
        for eviction in plan.evictions:
            self._warn(eviction)

    def _nodes_of(self, pool: Pool) -> list[Node]:
        if pool not in self._nodes:
            self._nodes[pool] = [-1] * len(pool.hosts), [Node(host.name, pool.name, {}, {}) for host in pool.hosts]
        known, nodes = self._nodes[pool]
        for index, free in enumerate(pool.free.on_node):
            if free != known[index]:
                known[index], host = free, pool.hosts[index]
                nodes[index] = Node(host.name, pool.name, {host.gpu_type: host.gpus}, {host.gpu_type: free.bit_count()})
        return nodes

    def _write(self, write: Write) -> None:
        task = self.active[write.job_id]
        factors = self.pending[task.pool].site_factors
        if write.value:
            factors[task] = self._values[write.job_id] = write.value
        else:
            del factors[task], self._values[write.job_id]
        self.call_pass(task.pool)

    def _warn(self, eviction: Eviction) -> None:
        task, victims = self.active[eviction.job.id], tuple(self.active[victim.id] for victim in eviction.victims)
        nodes = sum(1 << self._positions[name] for name in eviction.nodes)
        self._handovers[task.job.id] = handover = Handover(task, victims, eviction.nodes, nodes, self.now)
        self.open_nodes[task.pool] &= ~nodes
        grace = max(victim.job.request.terms.grace for victim in victims if victim.job.request.terms)
        self.at(self.now + grace, self._requeue, handover)

    def _requeue(self, handover: Handover) -> None:
        """A victim saved its work at the warning, so what it has done since is lost."""
        if handover.requeued is not None or self._handovers.get(handover.task.job.id) is not handover:
            return
        handover.requeued = [victim for victim in handover.victims if victim.allocation]
        for victim in handover.requeued:
            wasted = max(0.0, self.now - max(handover.warned, victim.working_from))
            self.evict(victim)
            victim.work += wasted * victim.pace
            victim.lost += wasted * victim.gpus
        self.pending[handover.task.pool].site_factors[handover.task] = self._top_rung
        self.at(self.now + self.site.handover_seconds, self._open, handover)
        self.at(self.now + _START_WITHIN, self._close, handover)

    def _open(self, handover: Handover) -> None:
        self.open_nodes[handover.task.pool] |= handover.reserved
        handover.reserved = 0
        self.call_pass(handover.task.pool)

    def _close(self, handover: Handover) -> None:
        """The job has started, there or elsewhere, or has had its chance."""
        task = handover.task
        if self._handovers.get(task.job.id) is not handover:
            return
        del self._handovers[task.job.id]
        self._open(handover)
        for victim in handover.requeued or ():
            self.at(self.now + self.site.requeue_seconds, self.enqueue, victim)
        if not task.allocation:
            _, seconds = self._back_offs.get(task.job.id, (0, _FIRST_BACK_OFF / 2))
            self._back_offs[task.job.id] = self.now, min(_LONGEST_BACK_OFF, 2 * seconds)
            self.pending[task.pool].site_factors[task] = self._values.setdefault(task.job.id, self.ladder[-1])
        self._note_change(task.pool)
