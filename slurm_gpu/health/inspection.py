"""One look at the node, from the probes to the findings. The hooks, `node` and `check` all go through here."""

import os
import time
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from slurm_gpu.config.health import HealthSettings
from slurm_gpu.health import dcgm, kernel_log, memory
from slurm_gpu.health.devices import Device, job_devices, slurm_devices
from slurm_gpu.health.findings import Finding, Verdict, faults_in, with_overrides
from slurm_gpu.health.gres import Gres, find_gres_conf, read_gres
from slurm_gpu.health.judgement import Look, judge, judge_nvml
from slurm_gpu.health.probe import NvmlProbe, Probe, ProbeError, RecordedProbe
from slurm_gpu.health.processes import read_process, uptime
from slurm_gpu.health.readings import HUNG, Readings
from slurm_gpu.health.release import Release, await_release
from slurm_gpu.health.state import Sample, State, Store

_WORTH_A_SECOND_LOOK = ("driver", "device", "count", "nvlink", "fabric")
_DECLARED_FRESH_SECONDS = 3600.0


class Scope(NamedTuple):
    """What to look at."""

    node: str
    deadline: float
    release: Release
    job_gpus: tuple[str, str] | None = None  # SLURM_JOB_GPUS and CUDA_VISIBLE_DEVICES. None: all of Slurm's GPUs
    job_samples: Mapping[str, Sample] = MappingProxyType({})


def node_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]


def _believed(gres: Gres, state: State, now: float) -> int | None:
    minors = {entry.minor for entry in gres.entries if os.path.exists(entry.file)}
    if len({entry.minor for entry in gres.entries}) < len(gres.entries):  # several indices on one GPU
        return len(minors)
    if state.declared and now - state.declared_at < _DECLARED_FRESH_SECONDS:
        return sum(state.declared.values())
    # A line that all nodes share may name more files than this one has. A lost GPU keeps its file.
    return len(minors) or None


def _choose(scope: Scope, gres: Gres, readings: Readings, state: State) -> list[Device]:
    devices = slurm_devices(gres, readings.gpus, state.declared)
    if scope.job_gpus:
        return job_devices(devices, readings.gpus, *scope.job_gpus)
    if readings.error:
        return [Device(number) for number in sorted(map(int, state.identities))]
    if gres.entries and not state.declared:
        absent = {entry.minor for entry in gres.entries if not os.path.exists(entry.file)}
        devices = [each for each in devices if each.gpu or gres.entries[each.number].minor not in absent]
    return devices


def _read(probe: Probe, scope: Scope, gres: Gres, state: State) -> Look:
    at = uptime()
    readings = probe.identify()
    wanted = {device.gpu.nvml_index for device in _choose(scope, gres, readings, state) if device.gpu}
    gpus = tuple(probe.health(gpu) if gpu.nvml_index in wanted and not gpu.error else gpu for gpu in readings.gpus)
    readings = readings._replace(gpus=gpus, uptime=at if readings.uptime is None else readings.uptime)
    return Look(readings, _choose(scope, gres, readings, state), at, _believed(gres, state, at), not scope.job_gpus)


def _read_until_settled(
    probe: Probe, scope: Scope, gres: Gres, state: State, settings: HealthSettings
) -> tuple[Look, list[Finding]]:
    look = _read(probe, scope, gres, state)
    devices = [] if look.readings.error else look.devices
    released, waited = await_release(devices, probe, scope.release, scope.deadline, settings)
    if any(fault.check in _WORTH_A_SECOND_LOOK for fault in faults_in(judge_nvml(look, state, {}, settings))):
        time.sleep(max(0.0, min(settings.recheck_seconds, (scope.deadline - uptime()) / 4)))
    elif not waited:
        return look, released
    return _read(probe, scope, gres, state), released


def _is_stuck(state: State) -> bool:
    """Whether SIGKILL has still not ended an earlier probe. Another would only join it."""
    if state.stuck_probe is None:
        return False
    now = read_process(state.stuck_probe.pid)
    return now is not None and now.started == state.stuck_probe.started and not now.dying


def _probe_gpus(scope: Scope, gres: Gres, store: Store, settings: HealthSettings) -> tuple[Look, list[Finding]]:
    error = HUNG
    if not _is_stuck(store.state):
        probe = RecordedProbe(settings.recorded_readings) if settings.recorded_readings else NvmlProbe(scope.deadline)
        try:
            return _read_until_settled(probe, scope, gres, store.state, settings)
        except ProbeError as failure:
            error = failure.args[0]
            if error == HUNG and isinstance(probe, NvmlProbe) and (child := read_process(probe.pid)):
                store.update(lambda state: state._replace(stuck_probe=child))
        finally:
            probe.close()
    readings = Readings(error=error, uptime=uptime())
    return Look(readings, _choose(scope, gres, readings, store.state), uptime(), None, not scope.job_gpus), []


def inspect(scope: Scope, store: Store, settings: HealthSettings) -> tuple[Look, list[Finding]]:
    gres = read_gres(find_gres_conf(settings.gres_conf), scope.node)
    if gres.is_other_vendor:
        reason = "GPUs not checked: gres.conf gives this node GPUs that are not NVIDIA's"
        return Look(Readings(error="OTHER_VENDOR"), (), uptime()), [Finding("driver", Verdict.UNCHECKED, reason)]
    seconds = min(settings.dcgm_seconds, scope.deadline - uptime())
    health = None if settings.checks.get("dcgm") == "off" else dcgm.Dcgmi(settings.dcgmi, dcgm.CHECK_HEALTH, seconds)
    try:
        look, released = _probe_gpus(scope, gres, store, settings)
        look = look._replace(readings=look.readings._replace(dcgm_health=health.reply() if health else None))
    finally:
        if health:
            health.stop()
    findings = with_overrides(released, settings.checks)

    def judge_and_remember(state: State) -> State:
        nonlocal look
        # Under the lock, so that no hook reads a shorter log than the cursor has passed. After NVML, so that
        # the Xid behind any rise of a counter is there.
        try:
            log = kernel_log.read_log(settings.kernel_log)
            events, cursor = kernel_log.events_after(log, -1 if state.cursor is None else state.cursor)
            state = memory.with_events(state, events, cursor, uptime())
            look = look._replace(readings=look.readings._replace(events=state.events))
        except (OSError, ValueError) as error:
            why = f"{settings.kernel_log}: {getattr(error, 'strerror', error)}"
            look = look._replace(readings=look.readings._replace(kernel_log_error=why))
        findings.extend(judge(look, state, scope.job_samples, settings))
        return memory.noting(memory.after_look(state, look), findings, uptime())

    store.update(judge_and_remember)
    return look, findings


def diagnose(
    look: Look, devices: Sequence[Device], level: int, seconds: float | None, settings: HealthSettings
) -> list[Finding]:
    """Run dcgmi diag on the devices that answer."""
    from slurm_gpu.health.dcgm_rules import judge_diag

    by_index = {each.gpu.nvml_index: each for each in devices if each.gpu and not each.gpu.error}
    if not by_index or look.readings.error or settings.checks.get("diag") == "off":
        return []
    if any(gpu.mig for gpu in look.readings.gpus):
        return [Finding("diag", Verdict.UNCHECKED, "dcgmi diag cannot run while a GPU has MIG on")]
    reply = dcgm.Dcgmi(settings.dcgmi, dcgm.diag_arguments(level, by_index), seconds).reply()
    findings = [
        found if index is None else found._replace(gpu=by_index[index].number, uuid=by_index[index].uuid)
        for index, found in judge_diag(reply, settings.imex)
        if index is None or index in by_index
    ]
    return with_overrides(findings, settings.checks)
