"""What one node remembers between checks, on its own disk."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

from slurm_gpu.errors import UserError
from slurm_gpu.files import write_atomically
from slurm_gpu.health import records
from slurm_gpu.health.findings import Finding
from slurm_gpu.health.ownership import Tenant
from slurm_gpu.health.processes import Process, boot_id, uptime
from slurm_gpu.health.readings import Event

FORMAT = 1
HOOK_REPORT_SECONDS = 60.0  # by then Slurm has drained the node for a failed hook
_LOCK_SECONDS = 10.0


class Sample(NamedTuple):
    """A GPU at one look. Times here are seconds since boot, unless they are called `time`."""

    at: float
    counters: Mapping[str, int]
    recovery_action: int | None = None


class Identity(NamedTuple):
    uuid: str
    address: str
    model: str


class Noted(NamedTuple):
    finding: Finding
    at: float


class HookFailure(NamedTuple):
    hook: str
    time: float
    reason: str


class State(NamedTuple):
    boot: str = ""
    cursor: int | None = None  # in the kernel log. None until it has been read on this node
    events: tuple[Event, ...] = ()  # read, but of GPUs that have not been checked since
    samples: Mapping[str, Sample] = MappingProxyType({})  # by UUID
    contained_at: Mapping[str, float] = MappingProxyType({})  # the last Xid 94, by PCI address
    identities: Mapping[str, Identity] = MappingProxyType({})  # by Slurm's index, to name a GPU that is gone
    recent: tuple[Noted, ...] = ()  # fleeting findings, kept to be shown
    logged: tuple[str, ...] = ()
    declared: Mapping[str, int] = MappingProxyType({})  # Slurm's GPUs by type, as `node` last heard
    declared_at: float = 0.0
    stuck_probe: Process | None = None
    driver_suspect: bool = False
    diag_at: float | None = None
    healthy_since: float | None = None
    owed: bool = False  # some held faults have not shown as a drain yet
    # The rest outlasts a reboot.
    most_nvlinks: Mapping[str, int] = MappingProxyType({})  # by UUID
    held: tuple[Finding, ...] = ()  # the faults that the node is out of service for
    hook_failures: tuple[HookFailure, ...] = ()
    drain_reason: str = ""
    resume_times: tuple[float, ...] = ()

    def hook_just_failed(self, time: float) -> bool:
        return any(time - failure.time < HOOK_REPORT_SECONDS for failure in self.hook_failures)

    def released(self) -> "State":
        """With nothing left that keeps the node out of service."""
        return self._replace(held=(), hook_failures=(), drain_reason="", owed=False, healthy_since=None)

    def after_reboot(self, boot: str) -> "State":
        return State(
            boot,
            cursor=None if self.cursor is None else -1,
            most_nvlinks=self.most_nvlinks,
            held=tuple(fault._replace(fleeting=False) for fault in self.held),
            hook_failures=self.hook_failures,
            drain_reason=self.drain_reason,
            resume_times=self.resume_times,
        )


class JobRecord(NamedTuple):
    """What the prolog leaves for the epilog."""

    boot: str
    tenant: Tenant
    samples: Mapping[str, Sample]


class Store:
    """Trouble with the folder never stops a check: it goes on from memory, and `problems` says why."""

    def __init__(self, state_dir: str, node: str, writable: bool = True, wait_until: float | None = None) -> None:
        """`wait_until` is when to stop waiting for the lock."""
        if not node or "/" in node or node.startswith("."):
            raise UserError(f"{node!r} is not a node name")
        self.folder = f"{state_dir}/{node}"
        self.boot = boot_id()
        self._wait_until = wait_until
        self.problems: dict[str, None] = {}
        self.state = State(self.boot)
        self._usable = self._prepare(state_dir, writable)
        self._writable = writable and self._usable
        self._load()

    def update(self, change: Callable[[State], State]) -> None:
        """Change the latest state, with other hooks shut out meanwhile."""
        with self._locked() as is_locked:
            if is_locked:
                self._load()
            before, self.state = self.state, change(self.state)
            if is_locked and self._writable and self.state != before:
                self._writable = self._write("state.json", records.dump(self.state, FORMAT))

    def save_job(self, record: JobRecord, variables: str) -> None:
        if self._usable:
            self._write(f"jobs/{record.tenant.id}.json", records.dump(record, FORMAT))
            self._write(f"jobs/{record.tenant.id}.env", variables.encode())

    def job(self, job_id: str) -> JobRecord | None:
        try:
            record = records.load(JobRecord, FORMAT, f"{self.folder}/jobs/{job_id}.json") if self._usable else None
        except (OSError, UserError):
            return None
        return record if record and record.boot == self.boot else None

    def job_ids(self) -> list[str]:
        try:
            return [name[:-5] for name in os.listdir(f"{self.folder}/jobs") if name.endswith(".json") and self._usable]
        except OSError:
            return []

    def tenants(self) -> list[Tenant]:
        return [record.tenant for record in filter(None, map(self.job, self.job_ids()))]

    def forget_job(self, job_id: str) -> None:
        for suffix in ("env", "json") if self._usable else ():
            with contextlib.suppress(OSError):
                os.unlink(f"{self.folder}/jobs/{job_id}.{suffix}")

    def _prepare(self, state_dir: str, create: bool) -> bool:
        try:
            for folder in (state_dir, self.folder, f"{self.folder}/jobs"):
                if create:
                    os.makedirs(folder, 0o755, exist_ok=True)
                status = os.stat(folder)
                if create and (status.st_uid not in (0, os.geteuid()) or status.st_mode & 0o022):
                    self.problems[f"nothing is remembered: others can write to {folder}"] = None
                    return False
        except OSError as error:
            if create:
                self.problems[f"nothing is remembered: {error}"] = None
            return False
        return True

    def _load(self) -> None:
        try:
            if self._usable:
                state = records.load(State, FORMAT, f"{self.folder}/state.json")
                self.state = state if state.boot == self.boot else state.after_reboot(self.boot)
        except FileNotFoundError:
            pass
        except records.NewerFormatError as error:
            self._writable = False
            self.problems[f"nothing is remembered: {error}"] = None
        except (OSError, UserError) as error:
            self.problems[f"starting afresh: {error}"] = None

    def _write(self, name: str, content: bytes) -> bool:
        try:
            write_atomically(f"{self.folder}/{name}", content, 0o644, sync=False)
        except OSError as error:
            self.problems[f"cannot save in {self.folder}: {error.strerror}"] = None
            return False
        return True

    @contextlib.contextmanager
    def _locked(self) -> Iterator[bool]:
        descriptor = None
        try:
            if self._writable:
                # Unreadable to users, who could otherwise hold it.
                descriptor = os.open(f"{self.folder}/lock", os.O_WRONLY | os.O_CREAT, 0o600)
                _lock(descriptor, self._wait_until or uptime() + _LOCK_SECONDS)
        except OSError as error:
            self._writable = False
            self.problems[f"cannot lock {self.folder}: {error.strerror}"] = None
        try:
            yield self._writable
        finally:
            if descriptor is not None:
                os.close(descriptor)


def _lock(descriptor: int, deadline: float) -> None:
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if uptime() > deadline:
                raise
            time.sleep(0.01)
