"""The checks as an admin runs them. Looking uses up no Xid and moves no baseline."""

from collections.abc import Sequence

from slurm_gpu.config.health import HealthSettings
from slurm_gpu.health import memory
from slurm_gpu.health.devices import Device, slurm_devices
from slurm_gpu.health.findings import Finding, Verdict, with_overrides
from slurm_gpu.health.gres import Gres
from slurm_gpu.health.inspection import Scope, inspect
from slurm_gpu.health.judgement import Look, judge
from slurm_gpu.health.processes import uptime
from slurm_gpu.health.readings import Offer, Readings
from slurm_gpu.health.release import Release, is_in_use
from slurm_gpu.health.state import State, Store


def look_now(node: str, settings: HealthSettings) -> tuple[Look, list[Finding]]:
    store = Store(settings.state_dir, node, writable=False)
    scope = Scope(node, uptime() + settings.deadline_seconds, Release(node, store.tenants, under_slurmd=False))
    look, findings = inspect(scope, store, settings)
    return look, memory.with_recent(memory.with_standing(findings, store.state, settings), store.state, settings)


def in_use(devices: Sequence[Device], node: str, settings: HealthSettings) -> list[int]:
    tenants = Store(settings.state_dir, node, writable=False).tenants()
    return [device.number for device in devices if is_in_use(device, tenants, settings)]


def snapshot(node: str, settings: HealthSettings) -> Readings:
    look, _ = look_now(node, settings)
    offers = tuple(
        Offer(each.number, each.gpu.nvml_index if each.gpu else None, each.uuid if each.instance else "", each.gpu_type)
        for each in look.devices
    )
    return look.readings._replace(slurm_gpus=offers, slurm_count=look.believed)


def _look_at(readings: Readings) -> Look:
    gpus = {gpu.nvml_index: gpu for gpu in readings.gpus}
    instances = {instance.uuid: instance for gpu in readings.gpus for instance in gpu.instances}
    devices = [
        Device(number, None if index is None else gpus.get(index), instances.get(instance), gpu_type)
        for number, index, instance, gpu_type in readings.slurm_gpus or ()
    ] or slurm_devices(Gres(), readings.gpus, {})
    return Look(readings, devices, readings.uptime or 0.0, readings.slurm_count, whole_node=True)


def replay(readings: Readings, earlier: Readings | None, settings: HealthSettings) -> tuple[Look, list[Finding]]:
    """Judge a snapshot, with nothing taken from this machine. `earlier` gives the counters and links a baseline."""
    look = _look_at(readings)
    state = memory.after_look(State(), _look_at(earlier)) if earlier else State()
    state = memory.with_events(state._replace(cursor=-1), readings.events, -1, look.at)
    findings = judge(look, state, {}, settings)
    for device in look.devices:
        if device.gpu and device.gpu.clients:
            reason = f"had {len(device.gpu.clients)} processes; a snapshot does not tell whose"
            held = Finding("release", Verdict.UNCHECKED, reason, "", device.number, device.gpu.uuid)
            findings += with_overrides([held], settings.checks)
    return look, findings


def forget(node: str, settings: HealthSettings) -> Store:
    """Drop the learned link counts, and the past faults that keep the node from being resumed."""
    store = Store(settings.state_dir, node)
    store.update(lambda state: state._replace(most_nvlinks={}, held=(), recent=(), owed=False, resume_times=()))
    return store
