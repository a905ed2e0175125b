"""One round: read, charge, plan, save the intent, apply, save."""

import logging
import time
from collections import Counter
from typing import Any

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.daemon import room
from slurm_gpu.daemon.audit import Audit
from slurm_gpu.daemon.handover import Handovers
from slurm_gpu.daemon.memory import Memory
from slurm_gpu.daemon.planner import Planner
from slurm_gpu.daemon.publish import publish
from slurm_gpu.daemon.state import StateFolder
from slurm_gpu.model import Plan, Snapshot, State
from slurm_gpu.slurm.backend import Backend
from slurm_gpu.slurm.reader import Reader
from slurm_gpu.slurm.reading import Reading
from slurm_gpu.slurm.records import Demand

_RECONCILE_SECONDS = 300.0
log = logging.getLogger(__name__)


class Rounds:
    def __init__(
        self, settings: SchedulerSettings, backend: Backend, dry_run: bool = False, from_round: int | None = None
    ) -> None:
        self.settings, self.backend, self.dry_run = settings, backend, dry_run
        self.folder = StateFolder(settings.state_dir)
        self.audit = Audit(self.folder.path)
        self.reader = Reader(backend, settings)
        saved = self.folder.load_latest()
        self.memory = Memory.load(settings, saved, self.folder)
        self.number = max(self.folder.numbers(), default=0)
        if from_round is not None:
            # Only the ledger goes back. What we have done to the cluster is as it is now, so nothing is replayed.
            saved, actions = self.folder.load_round(from_round), self.memory.actions
            self.memory = Memory(settings, saved)
            self.memory.actions = actions
        if saved:
            log.info("resuming from round %d", saved["summary"]["round"])
        elif self.number:
            log.warning("no checkpoint is whole; starting with an empty ledger")
        self.snapshot = Snapshot(0.0, ())
        self.handovers: Handovers | None = None
        self.outcomes: Counter[str] = Counter()
        self._foreign: dict[str, int] = {}
        self._demands: dict[str, Demand] = {}
        self._reconciled: float | None = None

    def reconfigure(self, settings: SchedulerSettings) -> None:
        self.memory = Memory(settings, self.memory.dump())
        self.settings = self.reader.settings = settings
        self.handovers = None

    def run(self) -> dict[str, Any]:
        """Returns the round's summary. If Slurm or the disk fails it raises, having changed only what it had noted."""
        began, last_reconciled, self._reconciled = time.monotonic(), self._reconciled, None
        reading = self.reader.read()
        room.require_multifactor(reading.site)
        self._fit_front(reading)
        planner = Planner(self.memory, self.backend, reading, self._foreign, self._demands)
        if not self.dry_run and (last_reconciled is None or began - last_reconciled > _RECONCILE_SECONDS):
            self._demands.clear()
            last_reconciled = began
            planner.reconcile()
        self.memory.charge(reading, planner.snapshot, planner.present)

        ladder, paused = room.ladder_for(self.settings, reading.site), self.folder.paused
        plan = Plan() if paused else planner.plan(ladder)
        self.snapshot, planned = planner.snapshot, time.monotonic()
        if self.dry_run:
            _log_dry_run(plan)
        else:
            self.handovers = Handovers(
                *(self.memory.actions, self.backend, reading.interpreter, room.handover_rungs(ladder)),
                *(self.audit, self.outcomes, self.save_intent),
            )
            self._apply(plan, self.handovers)
        summary = self._summary(reading, plan, paused, planned - began, time.monotonic() - planned)
        if not self.dry_run:
            self.folder.save_round(
                summary["round"], {"summary": summary, **self.memory.dump()}, self.settings.keep_rounds
            )
            if self.settings.publish_dir:
                publish(self.settings.publish_dir, self.memory, reading, self.snapshot)
        # A reset may clear our values while we are paused.
        self.number, self._reconciled = summary["round"], None if paused else last_reconciled
        return summary

    def save_intent(self) -> None:
        self.folder.save_intent(self.memory.actions.dump())

    def _fit_front(self, reading: Reading) -> None:
        size = room.front_size(self.settings, reading.site)
        if size != self.memory.scheduler.settings.front_jobs:
            self.memory = Memory(self.settings._replace(front_jobs=size), self.memory.dump())
            self.handovers = None

    def _apply(self, plan: Plan, handovers: Handovers) -> None:
        values, refused = self.memory.actions.values, {}
        if plan.writes:
            # A value is on record from before it is set until after it is cleared, so that none is ever forgotten.
            values.update((write.job_id, write.value) for write in plan.writes if write.value)
            self.save_intent()
            refused = self.backend.set_site_factors({write.job_id: write.value for write in plan.writes})
        for write in plan.writes:
            if write.job_id in refused:
                log.warning("job %s: Slurm refused the update: %s", write.job_id, refused[write.job_id])
                continue
            self.audit.record("set_site_factor", write.job_id, write.reason, value=write.value)
            if not write.value:
                del values[write.job_id]
        for eviction in plan.evictions:
            if eviction.job.id not in refused:
                handovers.begin(eviction)

    def _summary(self, reading: Reading, plan: Plan, paused: bool, planning: float, writing: float) -> dict[str, Any]:
        return {
            "round": self.number + 1,
            "time": reading.time,
            "policy": self.settings.policy,
            "backend": self.backend.name,
            "mode": room.mode_of(self.settings, reading.site),
            "paused": paused,
            "waiting": sum(map(len, self.snapshot.waiting)),
            "running": sum(job.state is State.RUNNING for job in self.snapshot.started),
            "raised": len(plan.front),
            "writes": len(plan.writes),
            "evictions": sum(len(eviction.victims) for eviction in plan.evictions),
            "seconds": round(planning, 4),
            "write_seconds": round(writing, 4),
        }


def _log_dry_run(plan: Plan) -> None:
    for write in plan.writes:
        log.info("dry run: would set job %s SiteFactor=%d (%s)", *write)
    for eviction in plan.evictions:
        log.info("dry run: would evict %s (%s)", ", ".join(job.id for job in eviction.victims), eviction.reason)
