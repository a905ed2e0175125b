"""Admission: which waiting jobs the ordering gets to see. The others are not raised and evict nobody."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.model import Job, Line, Snapshot, State
from slurm_gpu.policy.ledger import Ledger


class Admission:
    """Accepts all. A pool's jobs are offered in order of arrival, until one is refused."""

    def __init__(self, settings: SchedulerSettings) -> None:
        self.settings = settings

    @property
    def accepts_all(self) -> bool:
        return type(self).admits is Admission.admits

    def admits(self, job: Job, admitted_gpus: float, pool_gpus: float) -> bool:
        """`admitted_gpus` is what the pool's admitted, unfinished jobs ask for."""
        return True


class LoadBased(Admission):
    """The test comes before the job is added, so the last one may overshoot and no job is too wide to get in."""

    @property
    def accepts_all(self) -> bool:
        return not self.settings.admission_factor

    def admits(self, job: Job, admitted_gpus: float, pool_gpus: float) -> bool:
        return self.accepts_all or admitted_gpus <= self.settings.admission_factor * pool_gpus


def admitted_lines(snapshot: Snapshot, admission: Admission, ledger: Ledger) -> Sequence[Line]:
    """The admitted start of each line.

    A job that names a GPU type is measured against that type alone, so that a full type does not shut out an idle one.
    """
    if admission.accepts_all:
        return snapshot.waiting
    capacity: dict[tuple[str, str], float] = defaultdict(float)
    demand: dict[tuple[str, str], float] = defaultdict(float)

    def add(totals: dict[tuple[str, str], float], pool: str, gpu_type: str, gpus: float) -> None:
        for kind in {"", gpu_type}:
            totals[pool, kind] += gpus

    for node in snapshot.nodes:
        for gpu_type, gpus in node.gpus.items():
            add(capacity, node.pool, gpu_type, gpus)
    for job in snapshot.started:
        if job.run and job.state is not State.ENDED:
            for slot in job.run.slots:
                add(demand, job.request.pool, slot.gpu_type, slot.gpus)

    lines = snapshot.waiting
    taken = [0] * len(lines)
    # A job that has run was admitted then, so it comes first and is not asked again.
    heap = [(line[0].id not in ledger.records, line[0].submit, index) for index, line in enumerate(lines)]
    heapq.heapify(heap)
    closed = set()
    while heap:
        is_new, _, index = heapq.heappop(heap)
        job = lines[index][taken[index]]
        pool, gpu_type = kind = job.request.pool, job.request.gpu_type
        if is_new and (kind in closed or not admission.admits(job, demand[kind], capacity[kind])):
            closed.add(kind)
            continue
        # What is asked of one type beyond what there is of it takes nothing from jobs that accept any.
        counted = min(job.request.gpus, max(0.0, capacity[kind] - demand[kind])) if gpu_type else 0.0
        demand[kind] += job.request.gpus
        demand[pool, ""] += counted
        taken[index] += 1
        if taken[index] < len(lines[index]):
            heapq.heappush(heap, (True, lines[index][taken[index]].submit, index))
    return [list(islice(line, count)) for line, count in zip(lines, taken, strict=True) if count]
