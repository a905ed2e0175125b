"""Carrying out an eviction: guard the nodes, warn the victims, requeue them, and see the waiting job start."""

import logging
import time
from collections import Counter
from collections.abc import Callable

from slurm_gpu.daemon.actions import Actions, Handover, Preemption, Stage, Victim
from slurm_gpu.daemon.audit import Audit
from slurm_gpu.errors import SlurmError
from slurm_gpu.model import Eviction, State
from slurm_gpu.slurm import control
from slurm_gpu.slurm.backend import Backend
from slurm_gpu.slurm.limits import limit_is_doubtful
from slurm_gpu.slurm.reading import is_queued, state_of
from slurm_gpu.slurm.records import Facts, Row
from slurm_gpu.slurm.requests import Interpreter
from slurm_gpu.slurm.site import read_controller_start

START_SECONDS = 45.0  # long enough for one backfill pass
_LEAVE_SECONDS = 60.0  # beyond KillWait, for the epilog
# A victim that saved longer ago than this after its grace has done work since that a requeue would lose.
_STALE_SECONDS = 60.0
# A job relaunched within a second of its requeue fails with "Job credential revoked".
_SAFE_RELAUNCH_SECONDS = 2.0
_SETTLE_SECONDS = 30  # a node reports a job's end again every 15 s

Seen = tuple[Facts, Row] | None
log = logging.getLogger(__name__)


class Handovers:
    """Each step looks at Slurm first and is safe to repeat, so a crash between any two of them does no harm."""

    def __init__(
        self,
        actions: Actions,
        backend: Backend,
        interpreter: Interpreter,
        top_rungs: tuple[int, ...],
        audit: Audit,
        outcomes: Counter[str],
        save: Callable[[], None],
    ) -> None:
        self.actions, self.backend, self.interpreter, self.top_rungs = actions, backend, interpreter, top_rungs
        self.audit, self.outcomes, self.save = audit, outcomes, save

    def begin(self, eviction: Eviction) -> None:
        job_id, now = eviction.job.id, time.monotonic()
        victims = [Victim(job.id, job.restarts, job.request.terms) for job in eviction.victims if job.request.terms]
        grace = max(victim.terms.grace for victim in victims)
        guard = f"{control.GUARD_PREFIX}{job_id}-{self.actions.serial}"
        handover = Handover(job_id, eviction.job.request.gpus, list(eviction.nodes), victims, guard, now + grace, now)
        self.actions.handovers.append(handover)
        try:
            self.save()
            control.guard_nodes(guard, handover.nodes, grace + self._leave_seconds())
            # The round's reading may be seconds old.
            seen = {victim.job_id: self.backend.read_job(victim.job_id) for victim in victims}
            if objection := self._objection(handover, seen) or self._any_stopped(handover, seen) or _in_doubt(seen):
                raise SlurmError(objection)
            for job in eviction.victims:
                assert job.run is not None
                preemption = Preemption(time.time(), job.run.start, job_id, eviction.reason)
                self.actions.preemptions.setdefault(job.id, []).append(preemption)
            self.save()
            for victim in victims:
                if victim.terms.signal:
                    control.warn(victim.job_id, victim.terms)
                self._note("warn", victim.job_id, eviction.reason, signal=victim.terms.signal, grace=grace)
        except (SlurmError, OSError) as error:
            self._call_off(handover, str(error))
        else:
            handover.stage, handover.due = Stage.GRACE, time.monotonic() + grace
        self.save()

    def advance(self) -> None:
        """Take each hand-over as far as it can go now. One that fails does not hold up the others."""
        before = repr(self.actions.handovers)
        for handover in list(self.actions.handovers):
            try:
                self._advance(handover)
            except SlurmError as error:
                log.warning("hand-over to job %s: %s; will try again", handover.job_id, error)
        if repr(self.actions.handovers) != before:
            self.save()

    def call_all_off(self, reason: str) -> None:
        for handover in self.actions.handovers:
            if handover.stage is not Stage.CLOSING:
                self._call_off(handover, reason, back_off=False)

    def _advance(self, handover: Handover) -> None:
        seen = {
            victim.job_id: self.backend.read_job(victim.job_id) for victim in handover.victims if not victim.settled
        }
        now = time.monotonic()
        for victim in handover.victims:
            if not victim.settled:
                self._follow(handover, victim, seen[victim.job_id], now)
        running = [victim for victim in handover.victims if _still_runs(victim, seen.get(victim.job_id))]

        if handover.stage is Stage.WARNING:
            self._call_off(handover, "the daemon stopped before it could be sure that the victims were warned")
        elif now < handover.began and handover.stage is not Stage.CLOSING:
            self._call_off(handover, "this machine was restarted")
        if handover.stage is Stage.GRACE:
            if not self.top_rungs:
                self._call_off(handover, "the priority weights no longer leave us room")
            elif running and now > handover.due + _STALE_SECONDS:
                self._call_off(handover, "the victims were warned too long ago")
            elif running and (objection := self._objection(handover, seen)):
                self._call_off(handover, objection)
            elif running and now >= handover.due and (doubt := _in_doubt(seen)):
                self._call_off(handover, doubt)
            elif now >= handover.due or not running:
                self._requeue(handover, running)
                running = []
        if handover.stage is Stage.LEAVING:
            if all(victim.left for victim in handover.victims):
                handover.stage, handover.due = Stage.STARTING, now + START_SECONDS
            elif now > handover.due:
                self._call_off(handover, "the victims did not leave in time")
            elif not running and len(handover.nodes) == 1:
                # A completing node starts nothing, and Slurm schedules the moment it is free if no guard is left.
                self._drop_guard(handover)
        if handover.stage is Stage.STARTING:
            self._drop_guard(handover)
            self._await_start(handover, now)
        if handover.stage is Stage.CLOSING:
            self._close(handover, seen, now)

    def _follow(self, handover: Handover, victim: Victim, seen: Seen, now: float) -> None:
        if victim.left or _still_runs(victim, seen) or (seen and state_of(seen[0]) is State.COMPLETING):
            return
        victim.left = True
        if seen and seen[0].restarts > victim.restarts:
            victim.pending_since = now
            self._conclude(handover, victim, "requeued" if victim.requeued_by_us else "requeued itself")
        else:
            victim.settled = True
            self._conclude(handover, victim, "ended in its grace time")

    def _objection(self, handover: Handover, seen: dict[str, Seen]) -> str:
        waiting = self.backend.read_job(handover.job_id)
        if waiting is None or not (is_queued(waiting[0]) or limit_is_doubtful(waiting[0])) or not waiting[1][4]:
            return f"job {handover.job_id} no longer waits for the GPUs ({waiting[0].reason if waiting else 'gone'})"
        for victim in handover.victims:
            found = seen.get(victim.job_id)
            if found and _still_runs(victim, found):
                terms, why_not = self.interpreter.terms(found[0], victim.job_id, found[1][6])
                if terms is None or state_of(found[0]) is State.SUSPENDED:
                    return f"job {victim.job_id} can no longer be evicted: {why_not or 'it is suspended'}"
        return ""

    @staticmethod
    def _any_stopped(handover: Handover, seen: dict[str, Seen]) -> str:
        stopped = [victim.job_id for victim in handover.victims if not _still_runs(victim, seen[victim.job_id])]
        return f"job {stopped[0]} has stopped by itself" if stopped else ""

    def _requeue(self, handover: Handover, running: list[Victim]) -> None:
        # Above the jobs whose victims are still in their grace time: one of those, being blocked, would hold it up.
        # Where several leave at once the widest job picks first, or a narrow one could spoil its nodes.
        value = self.top_rungs[min(int(handover.gpus).bit_length(), len(self.top_rungs)) - 1]
        self.actions.values[handover.job_id] = value
        for victim in running:
            victim.requeued_by_us = True
        self.save()
        self.backend.set_site_factors({handover.job_id: value})
        for victim in running:
            control.requeue(victim.job_id)
            self._note("requeue", victim.job_id, f"its grace time is over; job {handover.job_id} gets its GPUs")
        handover.stage, handover.due = Stage.LEAVING, time.monotonic() + self._leave_seconds()

    def _await_start(self, handover: Handover, now: float) -> None:
        waiting = self.backend.read_job(handover.job_id)
        if waiting is None or state_of(waiting[0]) is not State.PENDING:
            self.outcomes["started"] += 1
            self._note("handed_over", handover.job_id, "it no longer waits")
            handover.stage, handover.due = Stage.CLOSING, now
        elif now > handover.due:
            self._call_off(handover, f"job {handover.job_id} did not start ({waiting[0].reason})")

    def _call_off(self, handover: Handover, reason: str, back_off: bool = True) -> None:
        self.outcomes["called_off"] += 1
        self._note("call_off", handover.job_id, reason)
        if back_off:
            self.actions.back_off(handover.job_id, time.time())
        # A warned victim may yet requeue itself, so it is followed to the end of its grace time.
        grace = max(victim.terms.grace for victim in handover.victims)
        handover.stage, handover.due = Stage.CLOSING, min(handover.due, time.monotonic() + grace)

    def _close(self, handover: Handover, seen: dict[str, Seen], now: float) -> None:
        self._drop_guard(handover)
        for victim in handover.victims:
            if victim.settled:
                continue
            found = seen[victim.job_id]
            if victim.pending_since is not None:
                if not 0 <= now - victim.pending_since < _SAFE_RELAUNCH_SECONDS:
                    self._spare(victim, found)
            elif now > handover.due + (0 if _still_runs(victim, found) else self._leave_seconds()):
                victim.settled = True
                self._conclude(handover, victim, "called off")
        if all(victim.settled for victim in handover.victims):
            self.actions.handovers.remove(handover)

    def _spare(self, victim: Victim, seen: Seen) -> None:
        """End Slurm's requeue delay, but no begin time or hold that somebody has set since."""
        if seen and seen[0].state == "PENDING" and seen[0].restarts == victim.restarts + 1:
            _, _, submit, eligible, priority, _, _ = seen[1]
            if priority and abs(eligible - submit - self.interpreter.site.requeue_delay) <= 2:
                control.end_requeue_delay(victim.job_id)
                self._note("spare", victim.job_id, "it need not sit out Slurm's requeue delay")
        victim.settled = True

    def _conclude(self, handover: Handover, victim: Victim, outcome: str) -> None:
        for preemption in self.actions.preemptions.get(victim.job_id, ()):
            if preemption.for_job == handover.job_id and preemption.outcome == "warned":
                preemption.outcome = outcome
                self._note("outcome", victim.job_id, outcome)

    def _drop_guard(self, handover: Handover) -> None:
        if handover.guard:
            control.drop_guard(handover.guard)
            self.audit.record("drop_guard", handover.job_id, handover.guard)
            handover.guard = ""

    def _leave_seconds(self) -> float:
        return self.interpreter.site.seconds("KillWait") + _LEAVE_SECONDS

    def _note(self, action: str, job_id: str, reason: str, **details: object) -> None:
        log.info("job %s: %s: %s", job_id, action.replace("_", " "), reason)
        self.audit.record(action, job_id, reason, **details)


def _in_doubt(seen: dict[str, Seen]) -> str:
    """A job that finished while slurmctld was down is listed as running until its node tries again to say so."""
    started, seconds_up = read_controller_start()
    if seconds_up < _SETTLE_SECONDS and any(found and 0 < found[0].start < started for found in seen.values()):
        return "slurmctld has only just started, and may not know yet which jobs have finished"
    return ""


def _still_runs(victim: Victim, seen: Seen) -> bool:
    return (
        seen is not None
        and not victim.left
        and seen[0].restarts == victim.restarts
        and state_of(seen[0]) in (State.RUNNING, State.SUSPENDED)
    )
