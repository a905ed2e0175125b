"""Where each job stands and why: the one source of `queue`, `explain` and what is published for job owners."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from slurm_gpu.daemon.memory import Memory
from slurm_gpu.model import Job, Line, Snapshot, State
from slurm_gpu.policy.admission import admitted_lines
from slurm_gpu.policy.front import in_order
from slurm_gpu.slurm.reading import SET_BY_ADMIN, Reading
from slurm_gpu.slurm.records import Facts, Row
from slurm_gpu.text import span

Entry = dict[str, Any]


class Describer:
    def __init__(self, memory: Memory, reading: Reading, snapshot: Snapshot) -> None:
        self.memory, self.reading, self.snapshot = memory, reading, snapshot
        self.ledger, self.now = memory.ledger, snapshot.time
        self._promoted: set[str] = set()

    def places(self) -> Iterator[tuple[Job, int | None]]:
        """Waiting jobs in order with their place in their pool, then the other pending jobs, then those that ran."""
        lanes: dict[tuple[str, str], list[Line]] = defaultdict(list)
        admitted = admitted_lines(self.snapshot, self.memory.scheduler.admission, self.ledger)
        for line in admitted:
            lanes[line[0].request.pool, line[0].request.gpu_type].append(line)
        for lane in sorted(lanes):
            for place, (standing, job) in enumerate(in_order(lanes[lane], self.memory.scheduler.ordering, self.now), 1):
                if not standing.unpromoted:
                    self._promoted.add(job.id)
                yield job, place
        if admitted is not self.snapshot.waiting:
            inside = {job.id for line in admitted for job in line}
            outside = (job for line in self.snapshot.waiting for job in line if job.id not in inside)
            yield from ((job._replace(reason="AdmissionLimit"), None) for job in outside)
        yield from ((job, None) for line in self.snapshot.blocked for job in line)
        yield from ((job, None) for job in self.snapshot.started)

    def brief(self, job: Job, place: int | None) -> Entry:
        request = job.request
        waited = self.now - job.eligible if place else None
        held = sum(slot.gpus for slot in job.run.slots) if job.run else 0
        gpus = held or request.gpus
        return {
            "job_id": job.id,
            "name": job.name,
            "user": request.user,
            "account": request.account,
            "partition": request.partition,
            "state": job.state.value,
            "reason": job.reason,
            "gpus": int(gpus) if gpus == int(gpus) else gpus,
            "gpu_type": request.gpu_type or "any",
            "place": place,
            "site_factor": self.memory.actions.values.get(job.id, 0),
            "waited_s": waited and round(waited),
            "attained_gpu_seconds": round(self.ledger.job_service(job, self.now), 1),
            "owner_gpu_seconds": round(self.ledger.owner_service(request, self.now), 1),
        }

    def full(self, job: Job, place: int | None, facts: Facts, row: Row) -> Entry:
        entry = self.brief(job, place)
        preemptions = self.memory.actions.preemptions.get(job.id, [])
        why_not = self.reading.interpreter.terms(facts, job.id, row[6])[1] or self._why_safe(job)
        return entry | {
            "policy": self.ledger.settings.policy,
            "owner": self.ledger.owner_of(job.request),
            "why": [self._standing(job, entry), self.memory.scheduler.ordering.explain(job, self.now)],
            "first_submit": int(self.ledger.arrival(job)),
            "allocated_s": round(self.ledger.job_seconds(job, self.now)),
            "lost_to_restarts_s": round(self._lost(job)),
            "restarts": job.restarts,
            "preemptible": not why_not,
            "not_preemptible_because": why_not or None,
            "preemptions": [asdict(preemption) for preemption in preemptions],
        }

    def _standing(self, job: Job, entry: Entry) -> str:
        if job.state is not State.PENDING:
            return f"It is {job.reason.lower()}."
        if not job.request.managed:
            return "Its partition is not managed, so Slurm alone orders it."
        if job.reason == SET_BY_ADMIN:
            return "Somebody else has set its priority or SiteFactor, so it is left alone."
        if job.reason == "AdmissionLimit":
            return "Earlier jobs fill the admission limit, so it is not raised; Slurm may still start it."
        if entry["place"] is None:
            return f"It cannot start yet ({job.reason}), so it is not ranked and earns no promotion."
        text = f"It is number {entry['place']} for {entry['gpu_type']} GPUs in {job.request.pool}, and "
        text += f"is raised by {entry['site_factor']:,}." if entry["site_factor"] else "is not raised at present."
        if job.id in self._promoted:
            text += f" Having waited {span(entry['waited_s'])}, it is promoted."
        return text

    def _why_safe(self, job: Job) -> str:
        if job.state is State.ENDED:
            return "it has ended"
        if not self.ledger.settings.preempt:
            return "this site or its policy evicts nobody"
        return "" if self.ledger.can_be_evicted(job) else "it is at its cap, was promoted, or is not managed"

    def _lost(self, job: Job) -> float:
        """An estimate: the configured cost of a restart, but never more than the run that followed it."""
        record = self.ledger.records.get(job.id)
        later = [record.runs[start] for start in sorted(record.runs)[1:]] if record else []
        return sum(min(self.ledger.settings.restart_seconds, (run.end or self.now) - run.begin) for run in later)
