"""Whose a process on a GPU is. No I/O: a wrong answer here kills someone's work, so it is easy to test."""

from collections.abc import Collection, Mapping
from enum import Enum, auto
from typing import NamedTuple

from slurm_gpu.health.processes import Process, lineage

_FIRST_USER_UID = 1000
# These start processes on behalf of users, so being inside one makes nothing a daemon.
_NOT_DAEMONS = ("slurm", "ssh", "cron", "atd", "docker", "containerd", "podman", "getty")


class Tenant(NamedTuple):
    """A job on this node."""

    id: str
    uid: int | None = None
    started: float | None = None  # seconds since boot
    sluid: str = ""
    uuids: tuple[str, ...] = ()  # of the devices that it was given


class Standing(Enum):
    SYSTEM = auto()
    SHARER = auto()  # of a live job that was given this GPU too
    GUEST = auto()  # of a live job that was not given this GPU
    DOUBTFUL = auto()  # may be a live job's
    OWN = auto()  # provably the ended job's
    STRAY = auto()  # of no live job


class Census(NamedTuple):
    """The node's processes and jobs at one moment."""

    processes: dict[int, Process]
    steps: Mapping[int, str]  # job id by slurmstepd's pid
    live: Mapping[str, Tenant]
    own_service: str = ""  # slurmd's, where orphans of jobs stay when Slurm does not use cgroups


def live_jobs(
    processes: dict[int, Process], steps: Mapping[int, str], recorded: Collection[Tenant], besides: str
) -> dict[str, Tenant]:
    """The jobs with a slurmstepd, and those whose prolog has run and whose epilog has not."""
    live: dict[str, Tenant] = {}
    for step in sorted((processes[pid] for pid in steps), key=lambda step: -step.started):
        live[steps[step.pid]] = Tenant(steps[step.pid], None, step.started, step.job)
    for process in processes.values():
        if (job := steps.get(process.parent)) and process.pid not in steps and not live[job].uid:
            live[job] = live[job]._replace(uid=process.uid)
    live |= {tenant.id: tenant for tenant in recorded}
    live.pop(besides, None)
    return live


def _job_of(process: Process, census: Census, ended: Tenant | None) -> str:
    """By its cgroup or else its slurmstepd, neither of which it can choose."""
    if process.job:
        known = [*census.live.values(), *filter(None, [ended])]
        return next((tenant.id for tenant in known if tenant.sluid == process.job), process.job)
    return next((census.steps[each.pid] for each in lineage(process, census.processes) if each.pid in census.steps), "")


def is_listed(process: Process, names: Collection[str]) -> bool:
    return any(name[:15] == process.name for name in names)  # the kernel keeps 15 bytes


def _is_system(process: Process, census: Census, names: Collection[str], job_uid: int | None) -> bool:
    def is_trusted(each: Process) -> bool:
        return each.uid == 0 or (each.uid < _FIRST_USER_UID and each.uid != job_uid)

    if is_trusted(process):
        in_service = process.service not in ("", census.own_service) and not process.service.startswith(_NOT_DAEMONS)
        return in_service or is_listed(process, names)
    # The MPS control daemon starts its server under the client's uid.
    parent = census.processes.get(process.parent)
    return parent is not None and is_listed(process, names) and is_listed(parent, names) and is_trusted(parent)


def standing_of(
    process: Process, uuids: Collection[str], census: Census, ended: Tenant | None, system_names: Collection[str]
) -> tuple[Standing, str]:
    """How the process stands on the device that these UUIDs name, and the job that it belongs or may belong to."""
    sharers = [tenant for tenant in census.live.values() if set(uuids) & set(tenant.uuids)]
    if job := _job_of(process, census, ended):
        if job in census.live:
            return Standing.SHARER if census.live[job] in sharers else Standing.GUEST, job
        return Standing.OWN if ended and job == ended.id else Standing.STRAY, job
    if _is_system(process, census, system_names, ended.uid if ended else None):
        return Standing.SYSTEM, ""

    on_this_node = (tenant for tenant in census.live.values() if tenant.id.isdecimal())
    namesakes = [tenant for tenant in on_this_node if tenant.uid in (process.uid, None)]
    is_ours = ended and ended.uid == process.uid and ended.started is not None and process.started >= ended.started
    if ended and is_ours and not namesakes:
        return Standing.OWN, ended.id
    for tenant in sharers:  # a container's processes are root's, and outside the job's cgroup
        if process.uid in (0, tenant.uid):
            return Standing.SHARER, tenant.id
    suspects = sharers + [tenant for tenant in namesakes if process.started >= (tenant.started or 0)]
    return (Standing.DOUBTFUL, suspects[0].id) if suspects else (Standing.STRAY, "")
