"""A node's findings, boiled down for its Extra field and for Prometheus."""

import time
from collections import Counter
from collections.abc import Sequence

from slurm_gpu.config.health import HealthSettings
from slurm_gpu.health.devices import Device
from slurm_gpu.health.findings import Finding, Verdict, for_slurm, worst_first
from slurm_gpu.health.judgement import Look, identity_of
from slurm_gpu.health.state import State
from slurm_gpu.slurm.extra import GpuReport, NodeReport

_MAX_NOTE = 100


def _gpu_report(device: Device, findings: Sequence[Finding], state: State) -> GpuReport:
    identity = identity_of(device, state)
    # A GPU that lacks one query is not unchecked; one that gave no answer at all is.
    telling = worst_first(
        found
        for found in findings
        if (found.gpu in (None, device.number) or (found.uuid == identity.uuid != "" and found.check != "release"))
        and (found.verdict is not Verdict.UNCHECKED or found.check in ("driver", "device"))
    )
    uuid, model = for_slurm(device.uuid or identity.uuid), for_slurm(identity.model)
    if not telling or telling[0].verdict is Verdict.OK:
        return GpuReport(uuid, model, Verdict.OK.value)
    return GpuReport(uuid, model, telling[0].verdict.value, for_slurm(telling[0].reason)[:_MAX_NOTE])


def node_report(look: Look, findings: Sequence[Finding], state: State, settings: HealthSettings) -> NodeReport:
    absent = map(Device, range(len(look.devices), sum(state.declared.values())))
    return NodeReport(
        int(time.time()),
        for_slurm(look.readings.driver),
        tuple(_gpu_report(device, findings, state) for device in (*look.devices, *absent)),
        tuple(sorted({found.check for found in findings if found.verdict is Verdict.UNCHECKED})),
        settings.report_only,
    )


def _sample(name: str, value: int, **labels: object) -> str:
    # for_slurm leaves nothing that a label value would have to escape.
    pairs = ",".join(f'{label}="{for_slurm(str(text))}"' for label, text in labels.items())
    return f"slurm_gpu_health_{name}{{{pairs}}} {value}\n"


def metrics_text(node: str, report: NodeReport, findings: Sequence[Finding], drained: bool) -> str:
    counts = Counter((found.check, found.verdict) for found in findings)
    gauges = {
        ("gpu", "1 for the GPU's present health, 0 for the others."): [
            _sample(
                "gpu", int(gpu.health == health), node=node, gpu=number, uuid=gpu.uuid, model=gpu.model, health=health
            )
            for number, gpu in enumerate(report.gpus)
            for health in Verdict
        ],
        ("findings", "Findings of the last check."): [
            _sample("findings", counts[check, verdict], node=node, check=check, verdict=verdict)
            for check in sorted({found.check for found in findings})
            for verdict in Verdict
        ],
        ("drained", "1 while these checks keep the node drained."): [_sample("drained", int(drained), node=node)],
        ("report_only", "1 in report-only mode."): [_sample("report_only", int(report.report_only), node=node)],
        ("last_check_timestamp_seconds", "When the node was last checked."): [
            _sample("last_check_timestamp_seconds", report.time, node=node)
        ],
    }
    return "".join(
        f"# HELP slurm_gpu_health_{name} {about}\n# TYPE slurm_gpu_health_{name} gauge\n{''.join(samples)}"
        for (name, about), samples in gauges.items()
    )
