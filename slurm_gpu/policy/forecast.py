"""The histories of each kind of job, kept up to date from the ledger."""

import heapq
from collections.abc import Callable
from typing import Any

from slurm_gpu.model import Job, Request
from slurm_gpu.policy.ledger import Ledger, Record
from slurm_gpu.policy.survival import BANDS, EDGES, UNINFORMED, Hazards, History, band_of

Kind = tuple[str | float | None, ...]

# Broadest first. Each kind leans on the one before it, and the narrower forget faster.
SOURCES = (
    "all jobs",
    "jobs of this size and time limit",
    "its owner's jobs of this size",
    "its owner's jobs of this name, size and time limit",
)


class Forecast:
    KEEP: tuple[float, ...] = (0.998, 0.95, 0.9, 0.8)
    BROADER_WORTH_JOBS = 2.0
    MOST_KINDS = 2000

    def __init__(self, ledger: Ledger, changed: Callable[[Request], None]) -> None:
        self.ledger, self._changed = ledger, changed
        self.histories: dict[Kind, History] = {}  # the longest unused comes first
        self.jobs_ended = 0
        self.due: list[tuple[float, str]] = []  # a heap of when each running job outlives its band
        self._running: dict[str, Request] = {}

    def kinds(self, request: Request) -> tuple[Kind, ...]:
        owner, gpus, limit = self.ledger.owner_of(request) or request.user, request.gpus, request.time_limit
        return (), (gpus, limit), (owner, gpus), (owner, gpus, limit, request.family[:64])

    def hazards(self, request: Request) -> Hazards:
        hazards: Hazards = UNINFORMED
        for kind in self.kinds(request):
            if history := self.histories.get(kind):
                hazards = history.hazards(hazards, self.BROADER_WORTH_JOBS)
        return hazards

    def source(self, request: Request, band: int) -> str:
        """The narrowest kind that has seen jobs of this age."""
        known = (self.histories.get(kind) for kind in reversed(self.kinds(request)))
        found = (name for name, history in zip(SOURCES[::-1], known, strict=True) if history and history.reached[band])
        return next(found, "its age alone, as no job has yet run so long")

    def follow(self, job: Job, now: float) -> None:
        if job.id not in self._running and job.run and job.run.end is None:
            heapq.heappush(self.due, (now, job.id))
            self._running[job.id] = job.request

    def catch_up(self, now: float) -> None:
        """Count the bands that running jobs have outlived by now."""
        while self.due and self.due[0][0] <= now:
            _, job_id = heapq.heappop(self.due)
            record = self.ledger.records.get(job_id)
            if record and not record.ended:
                self._count(self._running[job_id], record, now, ended=False)
            if record and record.open_start is not None and record.studied < BANDS - 1:
                heapq.heappush(self.due, (now + max(1.0, EDGES[record.studied + 1] - record.seconds(now)), job_id))
            else:
                del self._running[job_id]

    def add_ended(self, job: Job, now: float) -> None:
        self.catch_up(now)
        self.jobs_ended += 1
        self._count(job.request, self.ledger.records[job.id], now, ended=True)

    def dump(self) -> dict[str, Any]:
        histories = [[kind, history.pack()] for kind, history in self.histories.items()]
        return {"jobs_ended": self.jobs_ended, "histories": histories}

    def restore(self, data: dict[str, Any]) -> None:
        self.jobs_ended = data["jobs_ended"]
        self.histories = {tuple(kind): History(packed) for kind, packed in data["histories"]}

    def _count(self, request: Request, record: Record, now: float, ended: bool) -> None:
        band = max(record.studied, band_of(record.seconds(now)))
        if band == record.studied and not ended:
            return
        for kind, keep in zip(self.kinds(request), self.KEEP, strict=True):
            self.histories[kind] = history = self.histories.pop(kind, None) or History()
            for outlived in range(record.studied, band):
                history.add(outlived, False, keep)
            if ended:
                history.add(band, True, keep)
        while len(self.histories) > self.MOST_KINDS:
            del self.histories[next(iter(self.histories))]
        record.studied = band
        self._changed(request)
