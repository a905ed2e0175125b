"""The shell launchers that slurm.conf names, filled in with one site's paths."""

import re
import shlex
from pathlib import Path

from slurm_gpu.config.health import HealthSettings
from slurm_gpu.resources import shipped

# By the slurm.conf key that names each.
LAUNCHERS = {
    "Prolog": "slurm-gpu-prolog",
    "Epilog": "slurm-gpu-epilog",
    "TaskProlog": "slurm-gpu-task-prolog",
    "HealthCheckProgram": "slurm-gpu-node-check",
}


def render_launchers(
    python: str | Path,
    config: str | Path,
    state_dir: str | Path = HealthSettings._field_defaults["state_dir"],
    slurm_conf: str | Path = "",
    slurm_bin: str | Path = "/usr/bin",
) -> dict[str, str]:
    """Each launcher's text, by file name. Install them with mode 755.

    `state_dir` repeats the config's, which the task prolog cannot read. `slurm_bin` is the folder of scontrol.
    Leave `slurm_conf` empty for configless nodes.
    """
    values = {
        "python": python,
        "config": config,
        "state_dir": state_dir,
        "slurm_conf": slurm_conf,
        "slurm_bin": slurm_bin,
    }
    assignment = re.compile(rf"^({'|'.join(values)})=.*$", re.MULTILINE)
    return {
        name: assignment.sub(
            lambda line: f"{line[1]}={shlex.quote(str(values[line[1]]))}", shipped(f"prolog_epilog/{name}").read_text()
        )
        for name in LAUNCHERS.values()
    }
