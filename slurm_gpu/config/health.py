"""The `[health]` section."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, NamedTuple

from slurm_gpu.config.file import find_config, load_section
from slurm_gpu.config.schema import About, suggestion
from slurm_gpu.errors import ConfigError

# In the order that they make the best drain reason.
CHECKS = (
    "xid",
    "driver",
    "device",
    "count",
    "recovery",
    "ecc",
    "remap",
    "sram",
    "pending_repair",
    "nvlink",
    "nvlink_errors",
    "fabric",
    "slowdown",
    "pcie",
    "model",
    "release",
    "dcgm",
    "diag",
)
SYSTEM_PROCESSES = (
    "Xorg",
    "Xwayland",
    "dcgm-exporter",
    "gnome-shell",
    "nv-fabricmanager",
    "nv-hostengine",
    "nvidia-cuda-mps-control",
    "nvidia-cuda-mps-server",
    "nvidia-imex",
    "nvidia-persistenced",
    "nvidia-powerd",
    "nvvs",
)


class HealthSettings(NamedTuple):
    state_dir: Annotated[
        str, About("Folder on local disk for what the checks remember. Each node gets a subfolder.", path=True)
    ] = "/var/lib/slurm-gpu/health"
    report_only: Annotated[bool, About("Log and publish findings, but drain, resume and kill nothing.")] = False
    checks: Annotated[
        Mapping[str, str],
        About(
            'Overrides by check, as { pending_repair = "fault", pcie = "off" }. warn: never drains. '
            f"fault: its warnings drain too. The checks: {', '.join(CHECKS)}.",
            choices=("off", "warn", "fault"),
        ),
    ] = MappingProxyType({})
    deadline_seconds: Annotated[
        float, About("A hook ends by this time. NVML counts as hung if silent for the last two thirds of it.", 1, 3600)
    ] = 60.0
    recheck_seconds: Annotated[
        float, About("Pause before the second look that confirms a lost GPU, link, fabric or driver.", 0, 60)
    ] = 2.0
    boot_grace_seconds: Annotated[
        float, About("Time after boot in which links and the fabric may still be training.", 0, 86400)
    ] = 600.0
    release_seconds: Annotated[float, About("How long a hook waits for the job's GPUs to be free.", 0, 3600)] = 20.0
    kill_leftovers: Annotated[bool, About("Let the epilog kill processes that provably belong to the ended job.")] = (
        True
    )
    kill_after_seconds: Annotated[float, About("How long such a process gets to leave by itself.", 0, 3600)] = 2.0
    idle_memory_mib: Annotated[int, About("Memory that a GPU with no process may show as used.", 0)] = 1024
    system_processes: Annotated[
        tuple[str, ...], About("Programs that may hold a GPU, when a system account runs them outside any job.")
    ] = SYSTEM_PROCESSES
    gpu_models: Annotated[
        Mapping[str, str],
        About('Text that the model of each Slurm GPU type must contain, as { a100 = "A100-SXM4" }. A misfit drains.'),
    ] = MappingProxyType({})
    expected_nvlinks: Annotated[
        Mapping[str, int],
        About("Links that must be up, by text in the model, as { H100 = 18 }. Otherwise the most seen.", 0, 1024),
    ] = MappingProxyType({})
    imex: Annotated[bool, About("The site uses IMEX (multi-node NVLink), so its errors count.")] = False
    xids: Annotated[
        Mapping[str, str],
        About('Verdicts that replace ours, by Xid, as { 109 = "fault" }.', choices=("ok", "warn", "fault")),
    ] = MappingProxyType({})
    corrected_ecc_per_minute: Annotated[float, About("Corrected memory errors above which ecc warns.", 0)] = 100.0
    nvlink_crc_per_minute: Annotated[float, About("NVLink CRC errors above which nvlink_errors warns.", 0)] = 100.0
    pcie_replays_per_minute: Annotated[float, About("PCIe replays above which pcie warns.", 0)] = 8.0
    kernel_log: Annotated[
        str, About("Where Xids are read: /dev/kmsg, or a file in its format. {node} is the node's name.", path=True)
    ] = "/dev/kmsg"
    gres_conf: Annotated[str, About("Slurm's gres.conf. Empty: the one beside slurm.conf.", path=True)] = ""
    dcgmi: Annotated[str, About("The dcgmi program. If it is absent, DCGM is left out.", path=True)] = "/usr/bin/dcgmi"
    dcgm_seconds: Annotated[float, About("How long dcgmi health may take.", 0.1, 60)] = 5.0
    diag_in_hooks: Annotated[bool, About("Also run dcgmi diag level 1 in every prolog and epilog.")] = False
    diag_interval_seconds: Annotated[
        float, About("Least time between two level 1 runs that hardware warnings set off.", 0)
    ] = 6 * 3600.0
    resume_after_seconds: Annotated[
        float, About("How long a node that we drained must stay healthy. Doubles with each resume in a week.", 0)
    ] = 600.0
    max_resumes_per_week: Annotated[int, About("After this many, a node waits for an admin. 0 never resumes.", 0)] = 3
    log_file: Annotated[str, About("Log to this file instead of syslog. {node} is the node's name.", path=True)] = ""
    metrics_file: Annotated[
        str, About("Prometheus textfile that `node` writes. {node} is the node's name. Empty writes none.", path=True)
    ] = ""
    recorded_readings: Annotated[
        str, About("Read this snapshot instead of NVML, as the sandbox does. {node} is the node's name.", path=True)
    ] = ""

    def for_node(self, node: str) -> "HealthSettings":
        """These settings with the node's name in each path that can take it."""
        return self._replace(
            kernel_log=self.kernel_log.replace("{node}", node),
            log_file=self.log_file.replace("{node}", node),
            metrics_file=self.metrics_file.replace("{node}", node),
            recorded_readings=self.recorded_readings.replace("{node}", node),
        )


def load_health_settings(named: str | None = None) -> HealthSettings:
    settings = load_section(HealthSettings, "health", named)
    problems = [
        f"checks: unknown check {key}; {suggestion(key, CHECKS)}" for key in settings.checks if key not in CHECKS
    ]
    problems += [f"xids: {key} is not an Xid; write its number" for key in settings.xids if not key.isdecimal()]
    if problems:
        raise ConfigError("\n".join(f"{find_config(named)}: [health] {problem}" for problem in problems))
    return settings
