"""`slurm-gpu-health node`: the periodic check, and the only part of the health code that talks to Slurm."""

import os
import re
import time
from collections.abc import Sequence

from slurm_gpu.config.health import HealthSettings
from slurm_gpu.files import write_atomically
from slurm_gpu.health import dcgm, drains, memory, processes
from slurm_gpu.health.dcgm_rules import lacks_watches
from slurm_gpu.health.findings import Finding, Verdict
from slurm_gpu.health.inspection import Scope, diagnose, inspect
from slurm_gpu.health.judgement import Look
from slurm_gpu.health.log import Log
from slurm_gpu.health.processes import uptime
from slurm_gpu.health.release import Release, is_in_use
from slurm_gpu.health.state import State, Store
from slurm_gpu.health.summary import metrics_text, node_report
from slurm_gpu.slurm import extra, node_control
from slurm_gpu.slurm.node_control import NodeStatus

# Slurm kills us at 60 s, and up to four calls of scontrol follow the probes.
_PROBE_SECONDS = 58 - 4 * node_control.TIMEOUT_SECONDS
_LEAST_DIAG_SECONDS = 10.0
_NOT_HARDWARE = ("model", "release", "count", "diag")


def check_node(node: str, settings: HealthSettings) -> None:
    """Raises SlurmError if slurmctld does not answer; what was found is then acted on at the next run."""
    started = uptime()
    status = node_control.read_node(node)
    if not status.gpus:
        return
    os.umask(0o022)
    log = Log(f"{node} node check", settings.log_file)
    store = Store(settings.state_dir, node)
    store.update(
        lambda state: drains.before_looking(status, state, drains.Moment(time.time(), uptime()))._replace(
            declared=status.gpus, declared_at=started
        )
    )
    if status.is_idle:
        _forget_ended_jobs(node, store, started)

    deadline = min(started + _PROBE_SECONDS, uptime() + settings.deadline_seconds)
    may_drain = status.is_idle and status.in_service
    release = Release(node, store.tenants, seconds=settings.release_seconds if may_drain else 0.0)
    look, findings = inspect(Scope(node, deadline, release), store, settings)
    if look.readings.dcgm_health and lacks_watches(look.readings.dcgm_health):
        dcgm.Dcgmi(settings.dcgmi, dcgm.SET_WATCHES, min(settings.dcgm_seconds, deadline - uptime())).reply()
    findings += _diagnose_suspects(look, findings, store, deadline, settings)
    log.findings(findings, store, settings.report_only, repeat_faults=False)

    if not status.in_service or store.state.owed:
        findings = memory.with_standing(findings, store.state, settings)
    now = drains.Moment(time.time(), uptime(), (look.readings.uptime or 0) < settings.boot_grace_seconds)
    shown = memory.with_recent(findings, store.state, settings)
    report = node_report(look, shown, store.state, settings)
    try:
        _act(node, status, findings, now, store, log, settings)
        _publish(node, status, report, store, log)
    finally:
        if settings.metrics_file:
            text = metrics_text(node, report, shown, bool(store.state.drain_reason))
            write_atomically(settings.metrics_file, text.encode(), 0o644, sync=False)


def _forget_ended_jobs(node: str, store: Store, before: float) -> None:
    """Jobs whose epilog never reached us. A suspended job leaves the node idle too, but keeps its slurmstepd."""
    if job_ids := store.job_ids():
        running = set(processes.step_daemons(processes.all_processes(), node).values())
        for job_id in set(job_ids) - running:
            if (record := store.job(job_id)) is None or (record.tenant.started or 0) < before:
                store.forget_job(job_id)


def _diagnose_suspects(
    look: Look, findings: Sequence[Finding], store: Store, deadline: float, settings: HealthSettings
) -> list[Finding]:
    """Level 1 on the idle GPUs that have had a hardware warning since the last run."""
    last, seconds = store.state.diag_at, deadline - uptime() - dcgm.STOP_SECONDS
    if (last is not None and uptime() - last < settings.diag_interval_seconds) or seconds < _LEAST_DIAG_SECONDS:
        return []
    since = [noted.finding for noted in store.state.recent if last is None or noted.at > last]
    warned = {
        each.uuid for each in (*findings, *since) if each.verdict is Verdict.WARN and each.check not in _NOT_HARDWARE
    }
    suspects = [
        device
        for device in look.devices
        if device.gpu and device.gpu.uuid in warned and not is_in_use(device, store.tenants(), settings)
    ]
    if not suspects:
        return []
    found = diagnose(look, suspects, 1, seconds, settings)
    store.update(lambda state: memory.noting(state, found, uptime())._replace(diag_at=uptime()))
    return found


def _act(
    node: str,
    status: NodeStatus,
    findings: Sequence[Finding],
    now: drains.Moment,
    store: Store,
    log: Log,
    settings: HealthSettings,
) -> None:
    first = drains.decide(status, store.state, findings, now, settings)
    if first.reason or first.resume:
        if first.reason and status.in_service:  # the Xids are used up, so keep them in case Slurm does not answer
            store.update(lambda state: memory.holding(state, first.state.held)._replace(owed=True))
        # The probes took time, in which someone else may have drained or resumed the node.
        earlier, status = status, node_control.read_node(node)
        if (status.reason, status.is_drained) != (earlier.reason, earlier.is_drained):
            return

    def carry_out(state: State) -> State:
        decision = drains.decide(status, state, findings, now, settings)
        if decision.reason:
            node_control.drain(node, decision.reason)
            log.say(f"drained: {decision.reason}")
        elif decision.resume:
            node_control.undrain(node)
            log.say(f"resumed, healthy again after: {status.reason}")
        return decision.state

    store.update(carry_out)


def _gist(report: extra.NodeReport) -> object:
    """What is worth a write when it changes: not the time, nor the figures in a note."""
    return report._replace(time=0, gpus=tuple(gpu._replace(note=re.sub(r"\d+", "", gpu.note)) for gpu in report.gpus))


def _publish(node: str, status: NodeStatus, report: extra.NodeReport, store: Store, log: Log) -> None:
    if extra.is_foreign(status.extra):
        log.once("GPUs not published: another tool uses this node's Extra field", store)
        return
    last = extra.parse_report(status.extra)
    if last is None or _gist(last) != _gist(report) or abs(report.time - last.time) > extra.REFRESH_SECONDS:
        latest = node_control.read_node(node).extra  # the first read may be most of a minute old
        if not extra.is_foreign(latest):
            node_control.set_extra(node, extra.with_report(latest, report))
