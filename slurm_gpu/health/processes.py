"""What /proc says of processes and of Slurm's live jobs, and killing a process without hitting another."""

import os
import re
import signal
import time
from collections.abc import Iterator
from typing import NamedTuple

MAX_PID = 1 << 22
_TICKS = os.sysconf("SC_CLK_TCK")
# cgroup v1, then v2 by job id or SLUID. Below user@N.service a user can name cgroups at will.
_JOB_CGROUP = (
    r"(?m)^(?:(?!/user@).)*?(?:/slurm[^/\n]*/uid_\d+|[/_]slurmstepd\.scope)/(?:job_(\d+)|(s[0-9A-Z]{13}))(?:/|$)"
)
_SERVICE_CGROUP = r"(?m)^\d+:(?:name=systemd)?:/system\.slice/(?:[^/\n]+\.slice/)*([^/\n]+\.service)(?:/|$)"


class Process(NamedTuple):
    pid: int
    name: str  # chosen by its owner
    uid: int
    parent: int
    started: float  # seconds since boot
    dying: bool = False
    job: str = ""  # the job id or SLUID in its cgroup's path
    service: str = ""  # its systemd service


def uptime() -> float:
    """The clock of everything that is remembered for one boot. Setting the time does not move it."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _text(path: str) -> str:
    with open(path, errors="backslashreplace", newline="") as file:
        return file.read()


def boot_id() -> str:
    return _text("/proc/sys/kernel/random/boot_id").strip()


def job_of_cgroup(cgroups: str) -> str:
    found = re.search(_JOB_CGROUP, cgroups)
    return (found[1] or found[2]) if found else ""


def read_process(pid: int) -> Process | None:
    try:
        stat, status, cgroups = (_text(f"/proc/{pid}/{name}") for name in ("stat", "status", "cgroup"))
    except OSError:
        return None
    name, _, rest = stat.partition("(")[2].rpartition(")")
    fields = rest.split()
    uid = re.search(r"(?m)^Uid:\s+(\d+)", status)
    if not uid or len(fields) < 20:
        return None
    service = re.search(_SERVICE_CGROUP, cgroups)
    is_exiting = fields[0] in "ZX" or bool(int(fields[6]) & 0x4)  # PF_EXITING
    started = int(fields[19]) / _TICKS
    job = job_of_cgroup(cgroups)
    return Process(pid, name, int(uid[1]), int(fields[1]), started, is_exiting, job, service[1] if service else "")


def all_processes() -> dict[int, Process]:
    pids = (int(entry) for entry in os.listdir("/proc") if entry.isdecimal())
    return {process.pid: process for process in filter(None, map(read_process, pids))}


def lineage(process: Process, table: dict[int, Process]) -> Iterator[Process]:
    """The process, then its parent, and so on."""
    seen = set()
    current: Process | None = process
    while current and current.pid not in seen:
        seen.add(current.pid)
        yield current
        current = table.get(current.parent)


def step_daemons(table: dict[int, Process]) -> dict[int, str]:
    """The job of each slurmstepd, by pid. Anyone can take that name, so the owner must be slurmd's."""
    jobs = {}
    for process in table.values():
        if process.name == "slurmstepd" and process.uid in (0, os.getuid()):
            try:
                title = re.match(r"slurmstepd: \[(\d+)[.\]]", _text(f"/proc/{process.pid}/cmdline"))
            except OSError:
                continue
            if title:
                jobs[process.pid] = title[1]
    return jobs


def kill(process: Process) -> bool:
    """Send SIGKILL, unless the pid has passed to another process."""
    try:
        descriptor = os.pidfd_open(process.pid)
    except (OSError, AttributeError):  # gone, or a kernel or Python without pidfds
        return False
    try:
        now = read_process(process.pid)
        if now is None or now.started != process.started:
            return False
        signal.pidfd_send_signal(descriptor, signal.SIGKILL)
    except OSError:
        return False
    finally:
        os.close(descriptor)
    return True
