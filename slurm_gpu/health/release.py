"""Waiting until GPUs are free, and killing what the ended job left on them."""

import os
import pwd
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from slurm_gpu.config.health import HealthSettings
from slurm_gpu.health import processes
from slurm_gpu.health.devices import Device
from slurm_gpu.health.findings import RESET, Finding, Verdict
from slurm_gpu.health.ownership import Census, Standing, Tenant, is_listed, live_jobs, standing_of
from slurm_gpu.health.probe import Probe
from slurm_gpu.health.processes import MAX_PID, Process, uptime
from slurm_gpu.health.readings import Client, Gpu

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25
_LONGEST_SHARE = 0.75  # of the time left, so that the GPUs can be read once more


class Release(NamedTuple):
    """How to go about it."""

    node: str
    recorded_jobs: Callable[[], Sequence[Tenant]]
    job: Tenant | None = None  # that the hook runs for
    ended: bool = False
    seconds: float = 0.0
    under_slurmd: bool = True  # as against run by hand


class _Look(NamedTuple):
    findings: list[Finding]
    own: list[tuple[Device, Process]]
    unsettled: bool  # something may yet leave
    dying: bool


def _describe(process: Process, job: str) -> str:
    try:
        user = pwd.getpwuid(process.uid).pw_name
    except KeyError:
        user = str(process.uid)
    return f"pid {process.pid} ({process.name}, user {user}, {f'job {job}' if job else 'no job'})"


def _clients_of(device: Device, gpu: Gpu) -> list[Client]:
    mine = device.instance
    return [
        client
        for client in gpu.clients or ()
        if mine is None or (client.gpu_instance, client.compute_instance) == (mine.gpu_instance, mine.compute_instance)
    ]


def is_in_use(device: Device, tenants: Sequence[Tenant], settings: HealthSettings) -> bool:
    """Whether a job was given the device, or anything but a system daemon is on it."""
    holders = (processes.read_process(client.pid) for client in (device.gpu and device.gpu.clients) or ())
    return any(device.uuid in tenant.uuids for tenant in tenants) or not all(
        holder and is_listed(holder, settings.system_processes) for holder in holders
    )


def _take_census(release: Release) -> Census:
    table = processes.all_processes()
    steps = processes.step_daemons(table, release.node, release.under_slurmd)
    live = live_jobs(table, steps, release.recorded_jobs(), release.job.id if release.job else "")
    return Census(table, steps, live, table[os.getpid()].service if os.getpid() in table else "")


def _judge_holder(process: Process, standing: Standing, job: str, killed: bool) -> Finding | None:
    if standing in (Standing.SYSTEM, Standing.SHARER):
        return None
    if standing is Standing.DOUBTFUL:
        reason = f"is held by {_describe(process, '')}, which may belong to the live job {job}"
        return Finding("release", Verdict.WARN, reason, "set ProctrackType to proctrack/cgroup")
    reason = f"is held by {_describe(process, job)}"
    if standing is Standing.GUEST:
        return Finding("release", Verdict.WARN, f"{reason}, a live job that was not given it", "set ConstrainDevices")
    if killed or process.dying:
        return Finding("release", Verdict.FAULT, f"{reason}, which will not die", "reboot")
    return Finding("release", Verdict.FAULT, reason, "end that process")


def _look(devices: Sequence[Device], release: Release, settings: HealthSettings, killed: set[int]) -> _Look:
    findings: list[Finding] = []
    own, unsettled, dying, census = [], False, False, None
    for device in devices:
        gpu = device.gpu
        if gpu is None or gpu.error:
            continue
        found = []
        clients = _clients_of(device, gpu)
        # The memory of a MIG GPU is its siblings' too.
        used = 0 if gpu.mig else gpu.memory_used_mib or 0
        holds_memory = used > settings.idle_memory_mib
        if gpu.clients is None:
            found.append(Finding("release", Verdict.UNCHECKED, "does not report its processes"))
        elif not all(0 < client.pid <= MAX_PID for client in gpu.clients):
            reason = "lists impossible process ids"
            found.append(Finding("release", Verdict.UNCHECKED, reason, "match nvidia-ml-py to the driver"))
        elif clients or holds_memory:
            census = census or _take_census(release)
            holders = [holder for client in clients if (holder := census.processes.get(client.pid))]
            for holder in holders:
                ended = release.job if release.ended else None
                standing, job = standing_of(holder, [device.uuid], census, ended, settings.system_processes)
                found += filter(None, [_judge_holder(holder, standing, job, holder.pid in killed)])
                own += [(device, holder)] if standing is Standing.OWN else []
                dying |= holder.dying
                may_be_own = standing is Standing.DOUBTFUL and ended is not None and ended.uid == holder.uid
                unsettled |= may_be_own or standing in (Standing.OWN, Standing.STRAY)
            if not holders and not any(device.uuid in tenant.uuids for tenant in census.live.values()):
                unsettled = True
                found.append(_judge_unseen(clients, used if holds_memory else 0))
        findings += (
            each._replace(gpu=device.number, uuid=gpu.uuid)
            for each in found or [Finding("release", Verdict.OK, "has no leftover process")]
        )
    return _Look(findings, own, unsettled, dying)


def _judge_unseen(clients: Sequence[Client], used_mib: int) -> Finding:
    holder = f"pid {clients[0].pid}, which is not in /proc" if clients else "no process"
    if used_mib:
        return Finding("release", Verdict.FAULT, f"has {used_mib} MiB held by {holder}", RESET)
    return Finding("release", Verdict.WARN, f"still lists {holder}", "run slurmd in the host's pid namespace")


def await_release(
    devices: Sequence[Device], probe: Probe, release: Release, deadline: float, settings: HealthSettings
) -> tuple[list[Finding], bool]:
    """The findings, once the GPUs are free or the time is up, and whether we had to wait."""
    if settings.checks.get("release") == "off":
        return [], False
    started, pause, waited = uptime(), _FIRST_PAUSE, False
    may_kill = settings.kill_leftovers and not settings.report_only
    killed: set[int] = set()
    kills = []
    longest = (deadline - started) * _LONGEST_SHARE
    while (look := _look(devices, release, settings, killed)).unsettled:
        # Freeing a great deal of pinned memory takes a while, and is no fault.
        patience = min(release.seconds * (2 if look.dying else 1), longest)
        if uptime() - started >= patience:
            break
        if may_kill and uptime() - started >= min(settings.kill_after_seconds, patience / 2):
            for device, process in look.own:
                if process.pid not in killed and release.job and processes.kill(process):
                    killed.add(process.pid)
                    reason = f"was left with {_describe(process, release.job.id)}, which we killed"
                    uuid = device.gpu.uuid if device.gpu else ""
                    kills.append(Finding("release", Verdict.OK, reason, "", device.number, uuid, fleeting=True))
                    pause = _FIRST_PAUSE
        time.sleep(pause)
        pause, waited = min(pause * 1.5, _LONGEST_PAUSE), True
        devices = [
            device._replace(gpu=probe.usage(device.gpu)) if device.gpu and not device.gpu.error else device
            for device in devices
        ]
    return look.findings + kills, waited
