"""Who has had how much GPU time. Charged from each run's own start and end, so looking twice charges nothing twice."""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.model import Job, Request, State

# A finished job is remembered this long after Slurm forgets it, so that a catch-up that overlaps finds it charged.
REMEMBER_SECONDS = 120.0
USUAL_PROMOTION_WAIT = 2 * 86400.0
# As shares of the wait that earns promotion: the pause between two promotions in one group, without which an old
# flood would take every GPU that comes free, and how long a promoted job then runs safe from eviction.
PROMOTION_PAUSE, PROMOTED_RUN = 1 / 8, 1 / 4


class Charge(NamedTuple):
    """One run. Time spent suspended is taken off its beginning."""

    begin: float
    end: float | None
    rate: float  # GPUs x their type's weight
    owner: str


@dataclass(slots=True)
class Usage:
    """An owner's decaying service, as a value at one moment and the rate at which it is being fed."""

    value: float = 0.0
    as_of: float = 0.0
    rate: float = 0.0

    def at(self, now: float, decay: float) -> float:
        if now <= self.as_of:
            return self.value
        lost = -math.expm1(-decay * (now - self.as_of))
        return self.value + (self.rate / decay - self.value) * lost

    def change_rate(self, when: float, change: float, decay: float) -> None:
        """Feed `change` more from `when` on, which may be in the past."""
        if when >= self.as_of:
            self.value, self.as_of = self.at(when, decay), when
        else:
            self.value -= change / decay * math.expm1(-decay * (self.as_of - when))
        self.rate = round(self.rate + change, 9)


@dataclass(slots=True)
class Record:
    """A job that has run."""

    arrival: float  # its first submit time, which a requeue would reset
    first_start: float
    submit: float
    restarts: int
    seen: float
    runs: dict[float, Charge] = field(default_factory=dict)  # by start time
    open_start: float | None = None  # of the run that has no end yet
    closed_seconds: float = 0.0
    closed_service: float = 0.0
    evictions: int = 0
    promoted: bool = False  # its latest run began with a promotion, not long ago
    ended: bool = False
    waited: float = 0.0  # while eligible, before its runs
    studied: int = 0  # how far a learning policy has followed it

    def seconds(self, now: float) -> float:
        if self.open_start is None:
            return self.closed_seconds
        return self.closed_seconds + max(0.0, now - self.runs[self.open_start].begin)

    def service(self, now: float) -> float:
        if self.open_start is None:
            return self.closed_service
        charge = self.runs[self.open_start]
        ran = now - charge.begin
        return self.closed_service + ran * charge.rate if ran > 0 else self.closed_service


class Ledger:
    def __init__(self, settings: SchedulerSettings) -> None:
        self.settings = settings
        self.records: dict[str, Record] = {}
        self.owners: dict[str, Usage] = {}
        self.overdue_starts: dict[str, float] = {}  # by promotion group: when a job that had waited long last started
        self.promote_after = settings.promote_after_seconds or USUAL_PROMOTION_WAIT
        self.decay = math.log(2) / settings.half_life_seconds

    def owner_of(self, request: Request) -> str:
        """Whose service counts against the job. Empty if nobody's."""
        if self.settings.owner == "none":
            return ""
        if self.settings.owner == "account" and request.account:
            return f"account {request.account}"
        return request.user

    def owner_service(self, request: Request, now: float) -> float:
        usage = self.owners.get(self.owner_of(request))
        return max(0.0, usage.at(now, self.decay)) if usage else 0.0

    def job_service(self, job: Job, now: float) -> float:
        """The job's own weighted GPU-seconds over all its runs, undecayed."""
        record = self.records.get(job.id)
        return record.service(now) if record else 0.0

    def service(self, job: Job, now: float) -> float:
        """The job's own and its owner's together."""
        record = self.records.get(job.id)
        own = record.service(now) if record else 0.0
        return own + self.owner_service(job.request, now) if self.owners else own

    def job_seconds(self, job: Job, now: float) -> float:
        record = self.records.get(job.id)
        return record.seconds(now) if record else 0.0

    def arrival(self, job: Job) -> float:
        record = self.records.get(job.id)
        return record.arrival if record else job.submit

    def time_left(self, job: Job, now: float, length: float) -> float:
        """Of a job that needs `length` seconds. One that requeued itself may go on for ever, so it starts afresh."""
        record = self.records.get(job.id)
        if record is None:
            return length
        ran = record.seconds(now)
        if job.restarts > record.evictions:
            return max(0.0, length - ran + record.closed_seconds)
        return max(0.0, length - ran + record.evictions * self.settings.restart_seconds)

    def postpone_promotion(self, seconds: float) -> None:
        """Ask for a longer wait than usual, unless the admin has set one."""
        self.promote_after = self.settings.promote_after_seconds or max(USUAL_PROMOTION_WAIT, seconds)

    def promotion_group(self, job: Job) -> str:
        """Of an owner's jobs of one size, one is promoted at a time."""
        request = job.request
        return f"{request.gpus:g} {request.gpu_type} {request.pool} {self.owner_of(request) or request.user}"

    def is_due_promotion(self, job: Job, now: float) -> bool:
        wait = self.promote_after
        if now - job.eligible < wait:
            return False
        return now - self.overdue_starts.get(self.promotion_group(job), -math.inf) >= wait * PROMOTION_PAUSE

    def observe(self, job: Job, now: float) -> bool:
        """Bring the job's charges in line with what Slurm says of it. True if this is the first news of its end."""
        record, run = self.records.get(job.id), job.run
        if record and _is_another_job(record, job):
            self._close(record, record.seen)
            del self.records[job.id]
            record = None
        if record is None:
            if run is None:
                return False
            record = self.records[job.id] = Record(job.submit, run.start, job.submit, job.restarts, run.start)
        if record.open_start is not None and (run is None or run.start > record.open_start):
            # Slurm keeps no end time for a requeued run, but it resubmits the job as the nodes are released.
            resubmitted = job.submit > record.submit
            self._close(record, max(job.submit, record.seen) if resubmitted else now)
        if run is not None:
            if run.start not in record.runs:
                record.promoted = self.is_due_promotion(job, run.start)
                if run.start - job.eligible >= self.promote_after:
                    self.overdue_starts[self.promotion_group(job)] = run.start
                record.waited += max(0.0, run.start - max(job.eligible, job.submit))
                record.first_start = min(record.first_start, run.start)
                record.arrival = min(record.arrival, job.submit)
            self._charge(record, run.start, self._charge_for(job, record.runs.get(run.start)))
            self._discount(record, job, now)
            if now - run.start >= self.promote_after * PROMOTED_RUN:
                record.promoted = False
        record.submit, record.restarts = max(record.submit, job.submit), max(record.restarts, job.restarts)
        record.seen = now
        was_ended, record.ended = record.ended, job.state is State.ENDED
        return record.ended and not was_ended

    def forget_missing(self, present: Container[str], now: float) -> None:
        """Stop charging jobs that Slurm no longer lists, and drop those and the owners that no longer matter."""
        for job_id, record in list(self.records.items()):
            if job_id not in present:
                self._close(record, record.seen)
                if now - record.seen > REMEMBER_SECONDS:
                    del self.records[job_id]
        for owner in [
            name for name, usage in self.owners.items() if not usage.rate and usage.at(now, self.decay) < 1e-3
        ]:
            del self.owners[owner]
        recent = now - self.promote_after * PROMOTION_PAUSE
        self.overdue_starts = {group: start for group, start in self.overdue_starts.items() if start > recent}

    def can_be_evicted(self, job: Job) -> bool:
        """Whether the job opted in and is under its cap. Its minimum run time is the caller's to check."""
        record = self.records.get(job.id)
        return (
            self.settings.preempt
            and job.request.terms is not None
            and job.request.managed
            and (record is None or (record.evictions < self.settings.max_preemptions_per_job and not record.promoted))
        )

    def _charge_for(self, job: Job, known: Charge | None) -> Charge:
        run, weights = job.run, self.settings.gpu_weights
        assert run is not None
        if run.slots:
            rate = sum(slot.gpus * weights.get(slot.gpu_type, 1.0) for slot in run.slots)
        else:  # Slurm no longer says what it held
            rate = known.rate if known else job.request.gpus * weights.get(job.request.gpu_type, 1.0)
        begin = run.start + run.suspended
        end = None if run.end is None else max(begin, run.end)
        return Charge(begin, end, rate, known.owner if known else self.owner_of(job.request))

    def _close(self, record: Record, end: float) -> None:
        if record.open_start is not None:
            charge = record.runs[record.open_start]
            self._charge(record, record.open_start, charge._replace(end=max(end, charge.begin)))

    def _charge(self, record: Record, start: float, charge: Charge) -> None:
        known = record.runs.get(start)
        if charge == known:
            return
        if known:
            self._post(record, known, -1)
        self._post(record, charge, 1)
        record.runs[start] = charge
        if charge.end is None:
            record.open_start = start
        elif record.open_start == start:
            record.open_start = None

    def _post(self, record: Record, charge: Charge, sign: int) -> None:
        self._feed_owner(charge, sign)
        if charge.end is not None:
            record.closed_seconds += sign * (charge.end - charge.begin)
            record.closed_service += sign * (charge.end - charge.begin) * charge.rate

    def _feed_owner(self, charge: Charge, share: float) -> None:
        if charge.owner:
            usage = self.owners.setdefault(charge.owner, Usage())
            usage.change_rate(charge.begin, share * charge.rate, self.decay)
            if charge.end is not None:
                usage.change_rate(charge.end, -share * charge.rate, self.decay)

    def _discount(self, record: Record, job: Job, now: float) -> None:
        """Credit the owner for the time since the last look in which the job could have been evicted."""
        if job.run and self.settings.preemptible_discount and self.can_be_evicted(job):
            charge = record.runs[job.run.start]
            begin = max(charge.begin + self.settings.min_run_seconds, record.seen)
            end = now if charge.end is None else charge.end
            if end > begin:
                self._feed_owner(charge._replace(begin=begin, end=end), -self.settings.preemptible_discount)

    def dump(self) -> dict[str, Any]:
        """Plain data for the state file."""
        return {
            "owners": {name: [usage.value, usage.as_of, usage.rate] for name, usage in self.owners.items()},
            "overdue_starts": self.overdue_starts,
            "jobs": {
                job_id: {name: getattr(record, name) for name in Record.__slots__} | {"runs": list(record.runs.items())}
                for job_id, record in self.records.items()
            },
        }

    def restore(self, data: dict[str, Any]) -> None:
        self.owners = {name: Usage(*usage) for name, usage in data["owners"].items()}
        self.overdue_starts = dict(data["overdue_starts"])
        self.records = {
            job_id: Record(**saved | {"runs": {start: Charge(*charge) for start, charge in saved["runs"]}})
            for job_id, saved in data["jobs"].items()
        }


def _is_another_job(record: Record, job: Job) -> bool:
    """Job ids start over. A requeue changes the submit time too, but it also counts a restart."""
    return job.restarts == 0 and job.submit > record.submit and job.state is not State.COMPLETING
