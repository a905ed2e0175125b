"""Rendering the files that a site needs. It writes only files of its own, and the same ones each time."""

import os
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from slurm_gpu.admin.reference import example_config
from slurm_gpu.config.file import FILE_NAME, slurm_conf_places
from slurm_gpu.config.health import load_health_settings
from slurm_gpu.config.scheduler import load_scheduler_settings
from slurm_gpu.errors import SlurmError, UserError
from slurm_gpu.files import write_atomically
from slurm_gpu.health.launchers import LAUNCHERS, render_launchers
from slurm_gpu.resources import render
from slurm_gpu.slurm.site import Site, read_site

UNIT = "slurm-gpu-sched.service"
NOHOLD = "nohold_on_prolog_fail"


class Installed(NamedTuple):
    files: dict[str, bool]  # whether each was changed
    snippet: str
    unit: str


def default_folder() -> Path:
    """Beside slurm.conf, which is where every command looks for the config."""
    places = slurm_conf_places()
    return Path(next(filter(os.path.exists, places), places[0])).parent


def scheduler_parameters(site: Site) -> str:
    """The site's own, with ours added."""
    return ",".join(dict.fromkeys([*filter(None, site.setting("SchedulerParameters").split(",")), NOHOLD]))


def set_up(folder: Path, ask_slurm: bool) -> Installed:
    """With `ask_slurm`, the slurm.conf lines take account of what the site already has."""
    folder = folder.absolute()
    ours, config = folder / "slurm-gpu", folder / FILE_NAME
    slurm_conf = next(map(os.path.abspath, filter(os.path.exists, slurm_conf_places())), "")
    slurm_bin = Path(shutil.which("scontrol") or "/usr/bin/scontrol").parent
    _require_plain(folder, sys.executable, slurm_conf, slurm_bin)
    ours.mkdir(mode=0o755, parents=True, exist_ok=True)
    # The config is the admin's once it exists.
    first_day = example_config({("health", "report_only"): True})
    files = {str(config): not config.exists() and _write(config, first_day, 0o644)}
    scheduler, health = load_scheduler_settings(str(config)), load_health_settings(str(config))

    for name, text in render_launchers(sys.executable, config, health.state_dir, slurm_conf, slurm_bin).items():
        files[str(ours / name)] = _write(ours / name, text, 0o755)
    managed = scheduler.state_dir.startswith("/var/lib/")
    writable = [*filter(None, ("" if managed else scheduler.state_dir, scheduler.publish_dir))]
    writable += [os.path.dirname(scheduler.metrics_file)] if scheduler.metrics_file else []
    _require_plain(scheduler.state_dir, *writable)
    unit = render(
        f"{UNIT}.j2",
        python=sys.executable,
        config=config,
        slurm_bin=slurm_bin,
        slurm_conf=slurm_conf,
        state_directory=managed and scheduler.state_dir.removeprefix("/var/lib/"),
        writable=writable,
    )
    files[str(ours / UNIT)] = _write(ours / UNIT, unit, 0o644)
    return Installed(files, _snippet(ours, _site() if ask_slurm and slurm_conf else None), str(ours / UNIT))


def _site() -> Site | None:
    try:
        return read_site()
    except SlurmError:
        return None


def _snippet(ours: Path, site: Site | None) -> str:
    launchers = {key: str(ours / name) for key, name in LAUNCHERS.items()}
    present = {key: site.settings(key) if site else [] for key in launchers}
    return render(
        "slurm.conf.snippet.j2",
        launchers=launchers,
        taken={key: values[0] for key, values in present.items() if values and launchers[key] not in values},
        parameters=site and scheduler_parameters(site),
        interval=site and site.seconds("HealthCheckInterval"),
    )


def _require_plain(*paths: object) -> None:
    for path in map(str, paths):
        if re.search(r"[^\w./+@:~-]", path):
            raise UserError(f"{path}: slurm.conf and systemd need a path without spaces or special characters")


def _write(path: Path, text: str, mode: int) -> bool:
    if path.exists() and path.read_bytes() == text.encode() and path.stat().st_mode & 0o777 == mode:
        return False
    write_atomically(path, text.encode(), mode)
    return True
