"""The prolog, the epilog and the task prolog. They run for every GPU job, so they import little."""

import contextlib
import os
import signal
import sys
import time
from typing import NoReturn

from slurm_gpu.config.health import HealthSettings, load_health_settings
from slurm_gpu.errors import UserError
from slurm_gpu.health import memory
from slurm_gpu.health.dcgm import STOP_SECONDS
from slurm_gpu.health.findings import Finding, drain_reason, faults_in, for_slurm
from slurm_gpu.health.inspection import Scope, diagnose, inspect, node_name
from slurm_gpu.health.judgement import Look
from slurm_gpu.health.log import Log
from slurm_gpu.health.ownership import Tenant
from slurm_gpu.health.processes import uptime
from slurm_gpu.health.release import Release
from slurm_gpu.health.state import HookFailure, JobRecord, State, Store

FAULT_STATUS = 10  # the launchers pass on this one alone
_WRAP_UP_SHARE = 0.1  # of the deadline, kept for judging, saving and logging
_MAX_FAILURES = 100


def prolog() -> NoReturn:
    _main("prolog")


def epilog() -> NoReturn:
    _main("epilog")


def task_prolog() -> None:
    """For a site that calls it from a task prolog of its own. The launcher does the same without Python."""
    with contextlib.suppress(UserError, OSError):
        folder = f"{load_health_settings().state_dir}/{node_name()}"
        with open(f"{folder}/jobs/{os.environ.get('SLURM_JOB_ID')}.env") as variables:
            sys.stdout.write(variables.read())


def _main(hook: str) -> NoReturn:
    run = _Run(hook)
    try:
        run.check()
    except Exception as error:
        cause = str(error).replace("\n", "; ") if isinstance(error, UserError | OSError) else repr(error)
        run.log.say(f"GPUs not checked: {cause}")
    os._exit(run.status)


class _Run:
    def __init__(self, hook: str) -> None:
        self.hook = hook
        self.started = self.deadline = uptime()
        self.node = node_name()
        self.job_id = os.environ.get("SLURM_JOB_ID", "")
        self.log = Log(f"{self.node} {hook} of job {self.job_id or '?'}")
        self.status = 0

    def check(self) -> None:
        job_gpus = os.environ.get("SLURM_JOB_GPUS", ""), os.environ.get("CUDA_VISIBLE_DEVICES", "")
        if not any(job_gpus) or job_gpus == ("", "NoDevFiles"):
            return
        if not self.job_id.isdecimal():
            raise UserError("SLURM_JOB_ID is not set; outside Slurm, use slurm-gpu-health check")
        os.umask(0o022)
        settings = load_health_settings().for_node(self.node)
        self.log.path = settings.log_file
        signal.signal(signal.SIGALRM, lambda *_: self._give_up())
        signal.setitimer(signal.ITIMER_REAL, settings.deadline_seconds)
        wrap_up = max(min(1.0, settings.deadline_seconds / 2), settings.deadline_seconds * _WRAP_UP_SHARE)
        self.deadline = self.started + settings.deadline_seconds - wrap_up
        store = Store(settings.state_dir, self.node, wait_until=self.deadline + wrap_up / 4)
        try:
            self._check_gpus(job_gpus, store, settings)
        finally:
            if self.hook == "epilog":
                store.forget_job(self.job_id)

    def _give_up(self) -> None:
        signal.signal(signal.SIGALRM, lambda *_: os._exit(self.status))  # the log may be what is stuck
        signal.setitimer(signal.ITIMER_REAL, 1)
        self.log.say("stopped at deadline_seconds, with checks left undone")
        os._exit(self.status)

    def _check_gpus(self, job_gpus: tuple[str, str], store: Store, settings: HealthSettings) -> None:
        ended = self.hook == "epilog"
        record = store.job(self.job_id) if ended else None
        uid = os.environ.get("SLURM_JOB_UID", "")
        job = Tenant(
            self.job_id,
            int(uid) if uid.isdecimal() else None,
            record.tenant.started if record else None,
            os.environ.get("SLURM_JOB_SLUID", ""),
        )
        release = Release(self.node, store.tenants, job, ended, settings.release_seconds)
        scope = Scope(self.node, self.deadline, release, job_gpus, record.samples if record else {})
        look, findings = inspect(scope, store, settings)
        if settings.diag_in_hooks and not faults_in(findings):
            findings += diagnose(look, look.devices, 1, self.deadline - uptime() - STOP_SECONDS, settings)
        if store.state.owed:
            findings = memory.with_standing(findings, store.state, settings)

        if (faults := faults_in(findings)) and not settings.report_only:
            self.status = FAULT_STATUS
            store.update(lambda state: self._failed(state, faults))
        elif not ended and store.state.held:
            store.update(_back_in_service)
        if not ended:
            self._leave_record(job, look, store)
        self.log.findings(findings, store, settings.report_only, repeat_faults=True)

    def _failed(self, state: State, faults: list[Finding]) -> State:
        failures = (*state.hook_failures, HookFailure(self.hook, time.time(), drain_reason(faults)))[-_MAX_FAILURES:]
        return memory.holding(state, faults)._replace(hook_failures=failures, owed=False, healthy_since=None)

    def _leave_record(self, job: Tenant, look: Look, store: Store) -> None:
        known = [(device.uuid, device.gpu.model) for device in look.devices if device.gpu and device.uuid]
        uuids = tuple(uuid for uuid, _ in known)
        samples = {gpu.uuid: memory.sample_of(gpu, look.at) for gpu in memory.answering(look)}
        values = {"SLURM_GPU_UUIDS": uuids, "SLURM_GPU_MODELS": [model for _, model in known]}
        variables = "".join(
            f"export {name}={','.join(map(for_slurm, items))}\n" if items else f"unset {name}\n"
            for name, items in values.items()
        )
        store.save_job(JobRecord(store.boot, job._replace(started=self.started, uuids=uuids), samples), variables)


def _back_in_service(state: State) -> State:
    """A prolog runs only on a node that is not drained. Where `node` does not run, this is how we learn of it."""
    return state if state.drain_reason or state.hook_just_failed(time.time()) else state.released()
