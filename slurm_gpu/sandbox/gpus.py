"""The sandbox's simulated GPUs: recorded readings that the real hooks judge, and that a user can edit."""

import json
import shutil
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from slurm_gpu.errors import UserError
from slurm_gpu.files import write_atomically
from slurm_gpu.health.launchers import LAUNCHERS, render_launchers
from slurm_gpu.health.readings import COUNTERS, ECC_UNCORRECTED, Gpu, Readings, dump_readings, load_readings

_MODELS = {"a100": ("NVIDIA A100-SXM4-80GB", 12), "h100": ("NVIDIA H100 80GB HBM3", 18), "v100": ("Tesla V100-SXM2", 6)}
_RESET_REQUIRED = 1


def healthy_gpu(node: str, index: int, gpu_type: str) -> Gpu:
    model, links = _MODELS.get(gpu_type, (f"NVIDIA {gpu_type.upper()}", 0))
    return Gpu(
        index,
        uuid=f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{node}/{index}')}",
        model=model,
        minor=index,
        address=f"0000:{0x10 + index:02x}:00",
        counters=dict.fromkeys(COUNTERS, 0),
        recovery_action=0,
        remap_failed=False,
        repair_pending=False,
        unrepairable=False,
        sram_threshold_exceeded=False,
        nvlinks_up=links,
        clock_reasons=1,
        pcie_width=16,
        pcie_max_width=16,
        memory_used_mib=4,
        clients=(),
    )


def readings_path(folder: Path, node: str) -> Path:
    return folder / "gpus" / f"{node}.json"


def kernel_log_path(folder: Path, node: str) -> Path:
    return folder / "gpus" / f"{node}.kmsg"


def install_hooks(folder: Path, nodes: Mapping[str, tuple[str, int]]) -> tuple[dict[str, str], str]:
    """Write each node's readings and the launchers. Returns the slurm.conf settings and the `[health]` section."""
    shutil.rmtree(folder / "health", ignore_errors=True)  # what an earlier cluster's checks remembered
    (folder / "gpus").mkdir(parents=True, exist_ok=True)
    for node, (gpu_type, count) in nodes.items():
        gpus = tuple(healthy_gpu(node, index, gpu_type) for index in range(count))
        readings_path(folder, node).write_bytes(dump_readings(Readings(gpus, driver="simulated", uptime=86400.0)))
        kernel_log_path(folder, node).write_text("6,0,0,-;simulated kernel log\n")

    hooks = folder / "hooks"
    hooks.mkdir(exist_ok=True)
    slurm_bin = Path(shutil.which("scontrol") or "/usr/bin/scontrol").parent
    launchers = render_launchers(
        sys.executable, folder / "slurm-gpu.toml", folder / "health", folder / "slurm.conf", slurm_bin
    )
    for name, text in launchers.items():
        write_atomically(hooks / name, text.encode(), 0o755, sync=False)

    health = {
        "state_dir": str(folder / "health"),
        "recorded_readings": str(readings_path(folder, "{node}")),
        "kernel_log": str(kernel_log_path(folder, "{node}")),
        "log_file": str(folder / "health.log"),
        "dcgmi": str(folder / "gpus" / "dcgmi"),  # absent: the host's own DCGM knows nothing of these GPUs
        "recheck_seconds": 0.2,
        "release_seconds": 5,
        "resume_after_seconds": 5,
    }
    section = "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in health.items())
    slurm_conf = {key: str(hooks / name) for key, name in LAUNCHERS.items()}
    return slurm_conf | {"HealthCheckInterval": "10"}, f"[health]\n{section}"


def edit_gpu(folder: Path, node: str, index: int, **values: Any) -> None:
    """Change some of one GPU's readings."""
    path = readings_path(folder, node)
    readings = load_readings(str(path))
    if not 0 <= index < len(readings.gpus):
        raise UserError(f"{node} has no GPU {index}")
    gpus = tuple(gpu._replace(**values) if gpu.nvml_index == index else gpu for gpu in readings.gpus)
    write_atomically(path, dump_readings(readings._replace(gpus=gpus)), 0o644, sync=False)


def break_gpu(folder: Path, node: str, index: int) -> None:
    """Uncorrectable memory errors, after which the driver asks for a reset."""
    counters = dict.fromkeys(COUNTERS, 0) | {ECC_UNCORRECTED: 2}
    edit_gpu(folder, node, index, counters=counters, recovery_action=_RESET_REQUIRED)


def mend_gpu(folder: Path, node: str, index: int) -> None:
    """What a reset does to the readings."""
    edit_gpu(folder, node, index, counters=dict.fromkeys(COUNTERS, 0), recovery_action=0)
