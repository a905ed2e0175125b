"""The middle of a round, which the daemon, a dry run and the simulator share: charge, plan, limit."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.model import Job, Plan, Snapshot, State, Write
from slurm_gpu.policy.admission import admitted_lines
from slurm_gpu.policy.front import choose_front
from slurm_gpu.policy.ladder import assign_rungs, leading_ladder
from slurm_gpu.policy.ledger import Ledger
from slurm_gpu.policy.ordering import Ordering
from slurm_gpu.policy.preemption import choose_evictions
from slurm_gpu.policy.registry import find_admission


class Scheduler:
    def __init__(self, settings: SchedulerSettings, ordering: type[Ordering]) -> None:
        if not ordering.preempts:
            settings = settings._replace(preempt=False)
        self.settings = settings
        self.ledger = Ledger(settings)
        self.ordering = ordering(settings, self.ledger)
        self.admission = find_admission(settings.admission)(settings)

    def observe(self, job: Job, now: float) -> None:
        """Charge a job that has run. Call it at each change, or as often as you like."""
        if self.ledger.observe(job, now):
            self.ordering.learn(job, now)
        elif job.state is not State.ENDED:
            self.ordering.watch(job, now)

    def plan(
        self,
        snapshot: Snapshot,
        ladder: Sequence[int],
        current: Mapping[str, int],
        *,
        handovers: Mapping[str, Collection[str]] | None = None,
        passed_over: Collection[str] = (),
    ) -> Plan:
        """What to write and whom to evict. It changes nothing.

        `current` has the values that we have set. `handovers` has the nodes being cleared for each waiting job;
        those jobs, like this round's, stand on the top rung, above every pool. Jobs in `passed_over` evict nobody.
        """
        handovers = handovers or {}
        admitted = admitted_lines(snapshot, self.admission, self.ledger)
        front = choose_front(admitted, self.ordering, snapshot.time, self.settings.front_jobs)
        evictions = []
        if self.settings.preempt and ladder:
            busy = {node for nodes in handovers.values() for node in nodes}
            free_to_lead = [entry for entry in front if entry[1].request.pool not in snapshot.ceilings]
            evictions = choose_evictions(snapshot, free_to_lead, self.ordering, busy, {*passed_over, *handovers})
        leaders = [*handovers, *(eviction.job.id for eviction in evictions)]
        wanted = dict.fromkeys(leaders, ladder[-1]) if ladder else {}
        jobs = [job for _, job in front]
        for pool, order in _contests([job for job in jobs if job.id not in wanted]):
            wanted |= assign_rungs(order, _under(ladder[:-1], snapshot.ceilings.get(pool)), current)
        writes = _writes([*leaders, *(job.id for job in jobs)], wanted, current)[: self.settings.writes_per_round]
        raised = {**current, **{write.job_id: write.value for write in writes}}
        ready = tuple(eviction for eviction in evictions if raised.get(eviction.job.id) == ladder[-1])
        return Plan(tuple(jobs), tuple(writes), ready)

    def dump(self) -> dict[str, Any]:
        return {"ledger": self.ledger.dump(), "learned": self.ordering.dump()}


def _contests(jobs: Sequence[Job]) -> list[tuple[str, list[str]]]:
    """Jobs that could take each other's GPUs, in order. A job that takes any type joins its pool's types together."""
    mixed = {job.request.pool for job in jobs if not job.request.gpu_type}
    contests = defaultdict(list)
    for job in jobs:
        pool = job.request.pool
        contests[pool, "" if pool in mixed else job.request.gpu_type].append(job.id)
    return [(pool, order) for (pool, _), order in contests.items()]


def _under(ladder: Sequence[int], ceiling: int | None) -> Sequence[int]:
    if ceiling is None or not ladder or ceiling >= ladder[-1]:
        return ladder
    return leading_ladder(ladder[0] - 1, ceiling)


def _writes(order: Sequence[str], wanted: Mapping[str, int], current: Mapping[str, int]) -> list[Write]:
    """Only the changes. Clearing comes first, so that a small budget never lets the number of raised jobs grow."""
    cleared = [Write(job_id, 0, "no longer at the front") for job_id in current if job_id not in wanted]
    raised = [
        Write(job_id, wanted[job_id], f"place {place} at the front")
        for place, job_id in enumerate(dict.fromkeys(order), 1)
        if job_id in wanted and wanted[job_id] != current.get(job_id)
    ]
    return cleared + raised
