"""All that the daemon carries from one round to the next, and charging it with what Slurm reports."""

import logging
from collections.abc import Container, Iterable
from typing import Any

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.daemon.actions import Actions
from slurm_gpu.daemon.state import StateFolder
from slurm_gpu.errors import SlurmError
from slurm_gpu.model import Job, Request, Run, Slot, Snapshot, State
from slurm_gpu.policy.ledger import REMEMBER_SECONDS
from slurm_gpu.policy.registry import find_ordering
from slurm_gpu.policy.round import Scheduler
from slurm_gpu.slurm.reading import Reading, family_of
from slurm_gpu.slurm.sacct import INTERRUPTED, AccountedRun, read_runs

MOST_CATCH_UP_SECONDS = 7 * 86400.0
_GIVE_UP_SECONDS = 3600.0
_RETRY_SECONDS = 60.0
log = logging.getLogger(__name__)


class Memory:
    def __init__(self, settings: SchedulerSettings, saved: dict[str, Any] | None = None) -> None:
        self.scheduler = Scheduler(settings, find_ordering(settings.policy, live=True))
        self.ledger = self.scheduler.ledger
        self.actions = Actions()
        self.charged_until = 0.0
        self.unaccounted_since: float | None = None  # set while a catch-up is owed
        self.limited: dict[str, float] = {}
        self._learned: dict[str, Any] = {}  # by policy, so that trying another one loses nothing
        self._catch_up_failed: tuple[float, float] | None = None  # first and last
        if saved:
            self.ledger.restore(saved["ledger"])
            self.actions = Actions.restore(saved["actions"])
            self.charged_until, self.unaccounted_since = saved["charged_until"], saved["unaccounted_since"]
            self.limited, self._learned = saved["limited"], saved["learned"]
            if self._learned.get(settings.policy) is not None:
                self.scheduler.ordering.restore(self._learned[settings.policy])

    @classmethod
    def load(cls, settings: SchedulerSettings, saved: dict[str, Any] | None, folder: StateFolder) -> "Memory":
        """From a round's checkpoint, with any actions recorded since."""
        memory = cls(settings, saved)
        intent = folder.load_intent()
        if intent and intent["serial"] > memory.actions.serial:
            memory.actions = Actions.restore(intent)
        return memory

    def dump(self) -> dict[str, Any]:
        of_policy = self.scheduler.dump()
        return {
            "charged_until": self.charged_until,
            "unaccounted_since": self.unaccounted_since,
            "limited": self.limited,
            "actions": self.actions.dump(),
            "ledger": of_policy["ledger"],
            "learned": self._learned | {self.scheduler.settings.policy: of_policy["learned"]},
        }

    def charge(self, reading: Reading, snapshot: Snapshot, present: Container[str]) -> None:
        now, records = snapshot.time, self.ledger.records
        if now < self.charged_until:  # slurmctld's clock was set back
            for record in records.values():
                record.seen = min(record.seen, now)
        pending = (*snapshot.waiting, *snapshot.blocked)
        # A job on its way back to the queue shows no times. Its new submit time will tell when the run ended.
        jobs = [job for job in snapshot.started if job.run or job.state is not State.COMPLETING]
        jobs += [job for line in pending for job in line if job.restarts or job.id in records]
        if reading.site.has_accounting:
            if self.unaccounted_since is None and self._missed_something(reading, jobs):
                self.unaccounted_since = self.charged_until
            self._catch_up(reading)
        for job in sorted(jobs, key=lambda job: (job.run.end or now) if job.run else now):
            self.scheduler.observe(job, now)
        # Until the catch-up is done, records stay: they are what stops it charging a run twice.
        self.ledger.forget_missing(present, now if self.unaccounted_since is None else self.unaccounted_since)
        self.charged_until = now
        self._forget_actions(present)

    def _missed_something(self, reading: Reading, jobs: Iterable[Job]) -> bool:
        """Whether Slurm may have forgotten a job, or a whole run may have come and gone, since we last looked."""
        kept = reading.site.seconds("MinJobAge")
        if kept and reading.time - self.charged_until > kept - 1:
            return True
        for job in jobs:
            record = self.ledger.records.get(job.id)
            seen = record.restarts + (record.open_start is not None) if record else 0
            if job.restarts > seen and job.submit >= self.charged_until - 1:
                return True
        return False

    def _catch_up(self, reading: Reading) -> None:
        now, failed = reading.time, self._catch_up_failed
        if self.unaccounted_since is None or (failed and 0 <= now - failed[1] < _RETRY_SECONDS):
            return
        since = max(self.unaccounted_since - REMEMBER_SECONDS / 2, now - MOST_CATCH_UP_SECONDS)
        try:
            runs = read_runs(min(since, now), now)
        except SlurmError as error:
            self._catch_up_failed = (failed[0] if failed else now, now)
            if not failed or now - failed[0] < _GIVE_UP_SECONDS:
                log.warning("cannot catch up from accounting, will try again: %s", error)
                return
            log.warning("giving up on catching up from accounting: %s", error)
            runs = []
        # A run with no end is in the queue, or is a runaway record that must not be charged.
        finished = [run for run in runs if run.start and run.end and since <= run.end <= now]
        for run in sorted(finished, key=lambda run: (run.end, run.start)):
            if run.gpus or run.job_id in self.ledger.records:
                self.scheduler.observe(self._as_job(run, reading), now)
        self.unaccounted_since = self._catch_up_failed = None

    def _as_job(self, run: AccountedRun, reading: Reading) -> Job:
        assert run.start is not None
        reach = reading.interpreter.pools.reach(run.partition, next(iter(run.gpus), ""), "")
        request = Request(
            *(run.user, sum(run.gpus.values()), reach.pool, reach.gpu_type, run.account, run.partition),
            family=family_of(run.name),
            time_limit=run.time_limit,
        )
        record = self.ledger.records.get(run.job_id)
        known = record is not None and run.start in record.runs
        slots = () if known else tuple(Slot("", count, kind or reach.gpu_type) for kind, count in run.gpus.items())
        # Accounting has no restart count; a later run of a job that had not ended is a restart, not a reused id.
        restarts = 0 if record is None else record.restarts + (not record.ended and run.submit > record.submit)
        state = State.PENDING if run.state in INTERRUPTED else State.ENDED
        stay = Run(run.start, run.end, run.suspended, slots)
        return Job(run.job_id, request, state, run.submit, run.eligible, restarts, stay, run.name, reason=run.state)

    def _forget_actions(self, present: Container[str]) -> None:
        actions = self.actions
        actions.values = {job_id: value for job_id, value in actions.values.items() if job_id in present}
        actions.backoff = {job_id: value for job_id, value in actions.backoff.items() if job_id in present}
        for job_id, preemptions in list(actions.preemptions.items()):
            record = self.ledger.records.get(job_id)
            if job_id not in present or (record and record.first_start > preemptions[0].run_start):
                del actions.preemptions[job_id]
            elif record:
                record.evictions = len(preemptions)
