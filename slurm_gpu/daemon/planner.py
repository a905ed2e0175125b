"""Making a round's plan, and checking against Slurm what the policy had to assume."""

import logging
import time
from collections.abc import Mapping
from functools import cached_property

from slurm_gpu.daemon.actions import Stage
from slurm_gpu.daemon.memory import Memory
from slurm_gpu.daemon.room import handover_rungs
from slurm_gpu.model import Job, Plan, Snapshot, State
from slurm_gpu.policy.ladder import OUR_VALUES
from slurm_gpu.slurm import control
from slurm_gpu.slurm.backend import Backend
from slurm_gpu.slurm.limits import Limits
from slurm_gpu.slurm.reader import add_reservations
from slurm_gpu.slurm.reading import Reading
from slurm_gpu.slurm.records import Demand

_ATTEMPTS = 4
log = logging.getLogger(__name__)


class Planner:
    """For one reading. `foreign` (other people's SiteFactor values) and `demands` are kept up to date in place."""

    def __init__(
        self, memory: Memory, backend: Backend, reading: Reading, foreign: dict[str, int], demands: dict[str, Demand]
    ) -> None:
        self.memory, self.backend, self.reading, self.foreign, self.demands = memory, backend, reading, foreign, demands
        self.reconciled = False
        self.snapshot = self._snapshot()
        self.present = {row[0] for rows in reading.queue.values() for row in rows}

    def reconcile(self) -> bool:
        """Take Slurm's word for who has which SiteFactor. True if it differed from ours."""
        self.reconciled = True
        listed, values = control.read_site_factors(), self.memory.actions.values
        before = dict(values), dict(self.foreign)
        self.foreign.clear()
        self.foreign.update((number, value) for number, value in listed.items() if value and value not in OUR_VALUES)
        for rows in self.reading.queue.values():
            for row in rows:
                value = listed.get(row[1])
                if value in OUR_VALUES:
                    values[row[0]] = value
                elif value is not None and row[0] in values:
                    del values[row[0]]
        if before == (values, self.foreign):
            return False
        self.snapshot = self._snapshot()
        return True

    def plan(self, ladder: tuple[int, ...]) -> Plan:
        passed_over = self.memory.actions.backing_off(time.time())
        plan = self._plan(ladder, passed_over)
        # Somebody may have set a value of their own since we last looked, and a write would erase it.
        if any(write.value for write in plan.writes) and not self.reconciled and self.reconcile():
            plan = self._plan(ladder, passed_over)
        if not plan.evictions:
            return plan
        add_reservations(self.reading)
        read: set[str] = set()
        for _ in range(_ATTEMPTS):
            if unread := {eviction.job.id for eviction in plan.evictions} - read:
                self.demands.update((job_id, self.backend.read_demand(job_id)) for job_id in unread)
                read |= unread
                self.snapshot = self._snapshot()
            elif hindered := {e.job.id: why for e in plan.evictions if (why := self._hindrance(e.job, plan))}:
                for job_id, why in hindered.items():
                    log.info("job %s evicts nobody, because %s", job_id, why)
                    self.memory.actions.back_off(job_id, time.time())
                passed_over |= hindered.keys()
            else:
                return plan
            plan = self._plan(ladder, passed_over)
        # Out of attempts: only the jobs that have passed every check may evict. The rest get their turn next round.
        cleared = {e.job.id for e in plan.evictions if e.job.id in read and not self._hindrance(e.job, plan)}
        return self._plan(ladder, self.present - cleared)

    def _snapshot(self) -> Snapshot:
        return self.reading.snapshot(self.memory.actions.values, self.foreign, self.demands, self.memory.limited)

    def _plan(self, ladder: tuple[int, ...], passed_over: set[str]) -> Plan:
        actions = self.memory.actions
        under_way = {h.job_id: h.nodes for h in actions.handovers if h.stage is not Stage.CLOSING}
        # Slurm refuses to update a finished job; its value is cleared if it is ever requeued.
        over = {job.id for job in self.snapshot.started if job.state in (State.ENDED, State.COMPLETING)}
        current = {job_id: value for job_id, value in actions.values.items() if job_id not in over}
        kept = handover_rungs(ladder)
        rungs = ladder[: len(ladder) - len(kept)]
        for job_id in under_way.keys() & current.keys():
            if rungs and current[job_id] in kept:
                current[job_id] = rungs[-1]
        handovers = {job_id: nodes for job_id, nodes in under_way.items() if job_id in self.present}
        return self.memory.scheduler.plan(self.snapshot, rungs, current, handovers=handovers, passed_over=passed_over)

    def _hindrance(self, job: Job, plan: Plan) -> str:
        if limit := self._limits.in_the_way(job.request):
            return f"it would be over the limit {limit}"
        values = self.memory.actions.values
        written: Mapping[str, int] = {**values, **{write.job_id: write.value for write in plan.writes}}
        leaders = {e.job.id for e in plan.evictions} | {h.job_id for h in self.memory.actions.handovers}

        def priority(other: Job) -> tuple[int, int]:
            return other.request.tier, other.priority - values.get(other.id, 0) + written.get(other.id, 0)

        own = priority(job)
        for line in self.snapshot.waiting:
            rival = line[0].request
            if rival.pool == job.request.pool and rival.gpu_type in ("", job.request.gpu_type or rival.gpu_type):
                for other in line:
                    if other.id not in leaders and priority(other) > own:
                        return f"Slurm would start job {other.id} first"
        return ""

    @cached_property
    def _limits(self) -> Limits:
        return Limits(self.reading.site)
