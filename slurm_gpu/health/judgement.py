"""From one look at the node, and what it remembers, to findings. No I/O and no clock."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from slurm_gpu.config.health import HealthSettings
from slurm_gpu.health.devices import Device, mentions
from slurm_gpu.health.findings import REBOOT, Finding, Verdict, with_overrides
from slurm_gpu.health.readings import GPU_FAULTS, HUNG, TOO_SLOW, Event, Gpu, Readings
from slurm_gpu.health.rules import Case, judge_gpu
from slurm_gpu.health.state import Identity, Sample, State
from slurm_gpu.health.xids import judge_event

NO_LIBRARY = "LIBRARY_NOT_FOUND"
_DRIVER_FAULTS = {
    "DRIVER_NOT_LOADED": ("the NVIDIA driver is not loaded", "load it, or reboot"),
    "LIB_RM_VERSION_MISMATCH": ("the NVIDIA driver and its library differ in version", REBOOT),
    HUNG: ("the NVIDIA driver is hung", REBOOT),
    **{error: (f"a GPU {what}, so NVML does not start", step) for error, (what, step) in GPU_FAULTS.items()},
}
_DRIVER_UNKNOWNS = {
    NO_LIBRARY: ("GPUs not checked: NVML (libnvidia-ml.so.1) is not installed", ""),
    TOO_SLOW: ("GPUs not checked: NVML was too slow", "turn persistence mode on, or raise deadline_seconds"),
}
# On opening a GPU, these too mean that it is gone.
_NOT_OPENING = dict.fromkeys(("UNKNOWN", "NOT_FOUND", "GPU_NOT_FOUND"), ("does not answer", REBOOT))


class Look(NamedTuple):
    """The readings, and the devices among them that are to be judged."""

    readings: Readings
    devices: Sequence[Device]
    at: float  # seconds since boot when the reading began
    believed: int | None = None  # how many devices Slurm thinks the node has
    whole_node: bool = False


def identity_of(device: Device, state: State) -> Identity:
    """Of its GPU, from memory if it no longer answers."""
    gpu = device.gpu or Gpu(0)
    known = state.identities.get(str(device.number), Identity("", "", ""))
    return Identity(gpu.uuid or known.uuid, gpu.address or known.address, gpu.model or known.model)


def expected_nvlinks(gpu: Gpu, look: Look, state: State, settings: HealthSettings) -> int | None:
    # MIG turns off a GPU's links, and with them its peers' links to it.
    if any(each.mig for each in look.readings.gpus):
        return None
    configured = [text for text in settings.expected_nvlinks if mentions(gpu.model, text)]
    return settings.expected_nvlinks[max(configured, key=len)] if configured else state.most_nvlinks.get(gpu.uuid)


def is_event_of(event: Event, look: Look, addresses: Sequence[str]) -> bool:
    return (look.whole_node and not look.readings.error) or event.switch or event.address in addresses


def _judge_driver(readings: Readings) -> Finding:
    if not readings.error:
        return Finding("driver", Verdict.OK, f"driver {readings.driver} answers")
    if readings.error in _DRIVER_FAULTS:
        return Finding("driver", Verdict.FAULT, *_DRIVER_FAULTS[readings.error])
    other = (f"GPUs not checked: NVML gave {readings.error}", "run slurm-gpu-health check as root")
    return Finding("driver", Verdict.UNCHECKED, *_DRIVER_UNKNOWNS.get(readings.error, other))


def _judge_count(look: Look) -> Finding:
    if look.believed is None:
        return Finding("count", Verdict.UNCHECKED, "Slurm's count of GPUs is not known", "run slurm-gpu-health node")
    found = sum(len(gpu.instances) or 1 for gpu in look.readings.gpus)
    reason = f"the driver has {found} GPUs, and Slurm expects {look.believed}"
    if found >= look.believed:
        return Finding("count", Verdict.OK, reason)
    if any(gpu.mig and not gpu.instances for gpu in look.readings.gpus):
        return Finding("count", Verdict.WARN, reason, "create the MIG instances")  # or we may not list them
    return Finding("count", Verdict.FAULT, reason, "reboot, or correct Gres in slurm.conf")


def _judge_presence(gpu: Gpu | None) -> Finding:
    if gpu is None:
        return Finding("device", Verdict.FAULT, "is missing", "reboot, or correct gres.conf")
    if not gpu.error:
        return Finding("device", Verdict.OK, f"answers: {gpu.model}")
    if fault := GPU_FAULTS.get(gpu.error) or _NOT_OPENING.get(gpu.error):
        return Finding("device", Verdict.FAULT, *fault)
    return Finding("device", Verdict.UNCHECKED, f"cannot be opened: NVML gave {gpu.error}", "run as root")


def _case(device: Device, gpu: Gpu, look: Look, state: State, before: Sample | None, settings: HealthSettings) -> Case:
    before = before if before and before.at <= look.at else Sample(look.at, {})
    # A counter that fell was reset, and tells nothing of the time between.
    rises = {name: max(0, count - before.counters.get(name, count)) for name, count in gpu.counters.items()}
    contained = state.contained_at.get(gpu.address, -1) >= before.at
    since_boot = look.readings.uptime
    return Case(
        gpu,
        settings,
        device.gpu_type,
        rises,
        look.at - before.at,
        None if look.readings.kernel_log_error else contained,
        expected_nvlinks(gpu, look, state, settings),
        since_boot is not None and since_boot < settings.boot_grace_seconds,
    )


def judge_nvml(look: Look, state: State, job_samples: Mapping[str, Sample], settings: HealthSettings) -> list[Finding]:
    """Counters are compared with the job's start, or else with the last look."""
    findings = [_judge_driver(look.readings)]
    if not look.readings.error:
        findings.append(_judge_count(look))
        for device in _one_per_gpu(look.devices):
            found, gpu = [_judge_presence(device.gpu)], device.gpu
            if gpu and not gpu.error:
                before = job_samples.get(gpu.uuid) or state.samples.get(gpu.uuid)
                found += judge_gpu(_case(device, gpu, look, state, before, settings))
            uuid = identity_of(device, state).uuid
            findings += (each._replace(gpu=device.number, uuid=uuid) for each in found)
    return with_overrides(findings, settings.checks)


def _one_per_gpu(devices: Sequence[Device]) -> list[Device]:
    """MIG instances share their GPU's health."""
    first: dict[object, Device] = {}
    for device in devices:
        first.setdefault(device.gpu.nvml_index if device.gpu else device, device)
    return list(first.values())


def _judge_events(look: Look, state: State, settings: HealthSettings) -> Iterator[Finding]:
    if look.readings.kernel_log_error:
        yield Finding("xid", Verdict.UNCHECKED, f"Xids not checked: {look.readings.kernel_log_error}", "see kernel_log")
        return
    by_address = {identity_of(device, state).address: device for device in reversed(look.devices)}
    events = [event for event in state.events if is_event_of(event, look, list(by_address))]
    for event in events:
        found = judge_event(event, settings)
        if device := by_address.get(event.address):
            yield found._replace(gpu=device.number, uuid=identity_of(device, state).uuid)
        elif event.switch:
            yield found
        else:  # not a GPU that Slurm hands out, or one whose absence is a fault already
            verdict = Verdict.OK if found.verdict is Verdict.OK else Verdict.WARN
            yield found._replace(verdict=verdict, reason=f"the GPU at {event.address} had {found.reason}")
    if not events:
        yield Finding("xid", Verdict.OK, "no new Xid")


def _judge_dcgm(look: Look, state: State, ours: Sequence[Finding], settings: HealthSettings) -> Iterator[Finding]:
    reply = look.readings.dcgm_health
    if reply is None:
        return
    if reply.status is None:  # spares a hook without DCGM the import
        yield Finding("dcgm", Verdict.UNCHECKED, reply.output)
        return
    from slurm_gpu.health.dcgm_rules import judge_incident, read_health

    incidents = read_health(reply)
    if isinstance(incidents, Finding):
        yield incidents
        return
    by_index = {device.gpu.nvml_index: (device, device.gpu) for device in _one_per_gpu(look.devices) if device.gpu}
    findings: list[Finding] = []
    for incident in incidents:
        if incident.nvml_index is None:
            same = [each for each in ours if each.gpu is None]
            findings += filter(None, [judge_incident(incident, same, True, settings.imex)])
        elif incident.nvml_index in by_index:
            device, gpu = by_index[incident.nvml_index]
            same = [each for each in ours if each.gpu == device.number]
            has_nvlinks = bool(gpu.nvlinks_up or expected_nvlinks(gpu, look, state, settings))
            if found := judge_incident(incident, same, has_nvlinks, settings.imex):
                findings.append(found._replace(gpu=device.number, uuid=gpu.uuid))
    yield from findings or [Finding("dcgm", Verdict.OK, "DCGM reports nothing that applies")]


def judge(look: Look, state: State, job_samples: Mapping[str, Sample], settings: HealthSettings) -> list[Finding]:
    """`state` already holds the look's new events."""
    findings = judge_nvml(look, state, job_samples, settings)
    if look.readings.error != NO_LIBRARY:
        findings += with_overrides(_judge_events(look, state, settings), settings.checks)
        findings += with_overrides(_judge_dcgm(look, state, findings, settings), settings.checks)
    return findings
