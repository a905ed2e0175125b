"""What /proc says of processes and of Slurm's live jobs, and killing a process without hitting another."""

import contextlib
import os
import re
import signal
import time
from collections.abc import Iterator
from typing import NamedTuple

MAX_PID = 1 << 22
_EXITING, _KERNEL_THREAD = 0x4, 0x200000  # flags in /proc/PID/stat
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


def service_of_cgroup(cgroups: str) -> str:
    found = re.search(_SERVICE_CGROUP, cgroups)
    return found[1] if found else ""


def read_process(pid: int) -> Process | None:
    """None if it is gone, or is one of the kernel's threads, of which a large node has thousands."""
    try:
        name, _, rest = _text(f"/proc/{pid}/stat").partition("(")[2].rpartition(")")
        fields = rest.split()
        if len(fields) < 20 or (flags := int(fields[6])) & _KERNEL_THREAD:
            return None
        uid, cgroups = re.search(r"(?m)^Uid:\s+(\d+)", _text(f"/proc/{pid}/status")), _text(f"/proc/{pid}/cgroup")
    except OSError:
        return None
    if not uid:
        return None
    return Process(
        pid,
        name,
        uid=int(uid[1]),
        parent=int(fields[1]),
        started=int(fields[19]) / _TICKS,
        dying=fields[0] in "ZX" or bool(flags & _EXITING),
        job=job_of_cgroup(cgroups),
        service=service_of_cgroup(cgroups),
    )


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


def _node_of_step(pid: int, job: str) -> str:
    """From its socket, SPOOL/NODE_JOB.STEP. Empty if that cannot be seen."""
    sockets = set()
    with contextlib.suppress(OSError):
        for entry in os.scandir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                sockets.add(os.readlink(entry.path))
        for inode, node in re.findall(rf"(?m) (\d+) /.*/([^/\n]+)_{job}\.[\d.]+$", _text(f"/proc/{pid}/net/unix")):
            if f"socket:[{inode}]" in sockets:
                return str(node)
    return ""


def _has_tasks(pid: int, table: dict[int, Process]) -> bool:
    """Read anew, because a step may have ended since the table was made."""
    children = (read_process(process.pid) for process in table.values() if process.parent == pid)
    return any(child and not child.dying and child.parent == pid for child in children)


def step_daemons(table: dict[int, Process], node: str, under_slurmd: bool = True) -> dict[int, str]:
    """The job of each slurmstepd, by pid. A job of another slurmd on this host reads `12 on NODE`."""
    jobs = {}
    for process in table.values():
        # Anyone can take that name, so the owner must be slurmd's.
        if process.name != "slurmstepd" or process.uid not in (0, os.getuid()):
            continue
        with contextlib.suppress(OSError):
            if title := re.match(r"slurmstepd: \[(\d+)[.\] ]", _text(f"/proc/{process.pid}/cmdline")):
                pid, job = process.pid, title[1]
                if under_slurmd and process.uid != os.getuid():
                    its_node = "another node"
                else:  # the kernel's list of sockets can skip one while others come and go
                    its_node = _node_of_step(pid, job) or _node_of_step(pid, job)
                if its_node or _has_tasks(pid, table):  # with neither, it is starting or ending
                    jobs[pid] = job if its_node in ("", node) else f"{job} on {its_node}"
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
