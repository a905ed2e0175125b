"""The facts behind `status`, `queue`, `explain` and `rounds`. They need no daemon, and change nothing."""

import logging
import os
import time
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.daemon import room
from slurm_gpu.daemon.capacity import capacities
from slurm_gpu.daemon.describe import Describer, Entry
from slurm_gpu.daemon.memory import Memory
from slurm_gpu.daemon.planner import Planner
from slurm_gpu.daemon.publish import JOBS_PER_USER, read_published
from slurm_gpu.daemon.state import DamagedFile, StateFolder
from slurm_gpu.errors import SlurmError, UserError
from slurm_gpu.slurm.commands import Commands
from slurm_gpu.slurm.reader import Reader
from slurm_gpu.text import span

log = logging.getLogger(__name__)


def status(settings: SchedulerSettings) -> dict[str, Any]:
    folder = StateFolder(settings.state_dir)
    saved = folder.load_latest()
    last = saved["summary"] if saved else {}
    actions = Memory.load(settings, saved, folder).actions
    view = {
        "round": last.get("round", 0),
        "policy": last.get("policy", settings.policy),
        "backend": last.get("backend", settings.backend),
        "mode": last.get("mode", settings.mode),
        "daemon_running": folder.daemon_is_running(),
        "paused": folder.paused,
        "last_round": last or None,
        "raised_jobs": len(actions.values),
        "handovers": [
            {"job_id": h.job_id, "stage": h.stage, "nodes": h.nodes, "victims": [victim.job_id for victim in h.victims]}
            for h in actions.handovers
        ],
    }
    try:
        reading = Reader(Commands(), settings).read()
    except SlurmError as error:
        return view | {"pools": None, "warnings": [f"cannot read Slurm: {error}"]}
    site, warnings = reading.site, []
    if settings.preempt and not site.appends_output:
        warnings.append("nothing is preempted until slurm.conf has JobFileAppend=1: a restart would wipe job output")
    if not room.ladder_for(settings, site):
        warnings.append("the priority weights leave no room to raise any job; see `slurm-gpu-sched doctor`")
    if not site.accounts_gpus:
        warnings.append("AccountingStorageTRES lacks gres/gpu, so jobs that run while the daemon is down go uncharged")
    return view | {
        "pools": [asdict(pool) for pool in capacities(reading.snapshot(actions.values))],
        "warnings": warnings,
    }


def queue(settings: SchedulerSettings, users: Collection[str], partitions: Collection[str]) -> list[Entry]:
    def wanted(user: str, partition: str, state: str) -> bool:
        in_partition = not partitions or any(name in partitions for name in partition.split(","))
        return state != "ended" and in_partition and (not users or user in users)

    if _reads_published(settings):
        return [entry for entry in _published(settings) if wanted(entry["user"], entry["partition"], entry["state"])]
    describer = _describer(settings)
    places = describer.places()
    return [describer.brief(j, place) for j, place in places if wanted(j.request.user, j.request.partition, j.state)]


def explain(settings: SchedulerSettings, job_id: str) -> Entry:
    """An array's or a heterogeneous job's own number stands for the first of its parts."""
    names = (f"{job_id}_", f"{job_id}+")
    if _reads_published(settings):
        for entry in _published(settings):
            if entry["job_id"] == job_id or entry["job_id"].startswith(names):
                return entry
        raise UserError(f"job {job_id} is not among the GPU jobs published for you (the first {JOBS_PER_USER} a user)")
    describer = _describer(settings)
    matches = {
        row[0]: (facts, row) for facts, row in describer.reading.rows() if job_id in row[:2] or row[0].startswith(names)
    }
    if not matches:
        raise UserError(f"Slurm has no job {job_id}; it forgets a finished job after MinJobAge")
    for job, place in describer.places():
        if job.id in matches:
            return describer.full(job, place, *matches[job.id])
    facts, row = next(iter(matches.values()))
    return {
        "job_id": job_id,
        "name": row[5],
        "user": facts.user,
        "gpus": 0,
        "attained_gpu_seconds": 0,
        "why": ["It asks for no GPU, so Slurm alone orders it."],
    }


def rounds(settings: SchedulerSettings) -> list[dict[str, Any]]:
    folder, found = StateFolder(settings.state_dir), []
    for number in folder.numbers():
        try:
            found.append(folder.load_round(number)["summary"])
        except DamagedFile as error:
            found.append({"round": number, "damaged": str(error)})
        except UserError:
            if number in folder.numbers():  # otherwise the daemon has just pruned it
                raise
    return found


def _describer(settings: SchedulerSettings) -> Describer:
    """The last checkpoint, brought up to this moment in memory only."""
    folder = StateFolder(settings.state_dir)
    saved = folder.load_latest()
    if saved and folder.daemon_is_running():
        settings = settings._replace(policy=saved["summary"]["policy"])  # it may have been started with --policy
    memory, backend = Memory.load(settings, saved, folder), Commands()
    reading = Reader(backend, settings).read()
    planner = Planner(memory, backend, reading, {}, {})
    if reading.site.setting("PriorityType") == "priority/multifactor":
        planner.reconcile()
    memory.charge(reading, planner.snapshot, planner.present)
    return Describer(memory, reading, planner.snapshot)


def _reads_published(settings: SchedulerSettings) -> bool:
    if os.access(settings.state_dir, os.R_OK | os.X_OK):
        return False
    if not settings.publish_dir and os.path.exists(settings.state_dir):
        raise UserError(f"you may not read {settings.state_dir}; an admin can set [scheduler] publish_dir for you")
    return bool(settings.publish_dir)


def _published(settings: SchedulerSettings) -> list[Entry]:
    published, entries = read_published(settings.publish_dir)
    if published and time.time() - published > max(60, 3 * settings.round_seconds):
        log.warning("this was published %s ago; the daemon may be down", span(time.time() - published))
    return entries
