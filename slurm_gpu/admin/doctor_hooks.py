"""`doctor`'s checks of what the hooks need."""

import glob
import os
import re
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path

from slurm_gpu.admin.diagnosis import Diagnosis
from slurm_gpu.admin.gpus import reporting_problems
from slurm_gpu.admin.setup import NOHOLD, scheduler_parameters
from slurm_gpu.config.health import HealthSettings
from slurm_gpu.health.launchers import LAUNCHERS
from slurm_gpu.slurm.reading import Reading
from slurm_gpu.slurm.site import Site

_NO_TIMEOUT = 65534
_SCRIPT_BYTES = 200_000
_NHC_CONF = "/etc/nhc/nhc.conf"


def check_hooks(settings: HealthSettings, reading: Reading) -> Iterator[Diagnosis]:
    site = reading.site
    for key in LAUNCHERS:
        yield _launcher(key, site)
    yield _timeouts(settings, site)
    if site.seconds("HealthCheckInterval"):
        yield Diagnosis("health_check_interval", "ok", site.setting("HealthCheckInterval"))
    else:
        problem = "nodes are never checked between jobs, given their drain reason, or resumed"
        yield Diagnosis("health_check_interval", "warn", problem, "set HealthCheckInterval=60 in slurm.conf")
    if site.option("SchedulerParameters", NOHOLD) is None:
        fix = f"set SchedulerParameters={scheduler_parameters(site)} in slurm.conf"
        yield Diagnosis(NOHOLD, "fail", "a job that meets a bad GPU would be held", fix)
    else:
        yield Diagnosis(NOHOLD, "ok", "a job that meets a bad GPU runs elsewhere")
    yield from _cgroups(site)
    if settings.report_only:
        fix = "once the log shows no false fault, set report_only = false in [health] on every node"
        yield Diagnosis("report_only", "warn", "the hooks only report: no fault drains a node", fix)
    else:
        yield Diagnosis("report_only", "ok", "faults drain nodes")
    problems = reporting_problems(reading.nodes, reading.time)
    yield from (Diagnosis("node_reports", "warn", *problem.split("; ", 1)) for problem in problems)
    if not problems:
        yield Diagnosis("node_reports", "ok", "every GPU node has reported")


def _launcher(key: str, site: Site) -> Diagnosis:
    check, name, patterns = re.sub("(?<=.)(?=[A-Z])", "_", key).lower(), LAUNCHERS[key], site.settings(key)
    add = f"run `slurm-gpu-sched setup`, and add its {key} line"
    if not patterns:
        return Diagnosis(check, "warn" if key == "TaskProlog" else "fail", f"slurm.conf has no {key}", add)
    scripts = [Path(path) for pattern in patterns for path in glob.glob(pattern.split()[0])]
    if not scripts:
        problem = f"{patterns[0]} is not on this machine; Slurm drains a node that lacks its Prolog or Epilog"
        return Diagnosis(check, "unchecked", problem, "run `slurm-gpu-sched setup` and `doctor` on each GPU node")
    if any(script.name == "nhc" for script in scripts):
        scripts.append(Path(_NHC_CONF))
    launcher = next(filter(None, (_find_launcher(script, name) for script in scripts)), None)
    if launcher is None:
        return Diagnosis(check, "warn", f"{patterns[0]} does not seem to run {name}", add)
    named = [shlex.split(value)[0] for value in re.findall(r"^(?:python|config)=(['/].*)$", _text(launcher), re.M)]
    for path in (launcher, *map(Path, named)):
        if not path.exists():
            return Diagnosis(check, "fail", f"{path} is missing", "run `slurm-gpu-sched setup` again")
        if unsafe := _first_unsafe(path, site):
            problem = f"other users can change {unsafe}, and through it what Slurm runs as root"
            return Diagnosis(check, "fail", problem, f"chown root {unsafe} && chmod go-w {unsafe}")
    if not launcher.stat().st_mode & stat.S_IXUSR:
        return Diagnosis(check, "fail", f"{launcher} is not executable", f"chmod 755 {launcher}")
    return Diagnosis(check, "ok", str(launcher))


def _find_launcher(script: Path, name: str) -> Path | None:
    """The script itself, or the launcher that one of its lines calls."""
    if name in script.name or name in script.resolve().name:
        return script
    called = re.search(rf"^[^#\n]*?(/[^\s\"']*{name})", _text(script), re.MULTILINE)
    return Path(called[1]) if called else None


def _text(path: Path) -> str:
    if not path.is_file() or not os.access(path, os.R_OK):
        return ""
    with path.open(errors="replace") as file:
        return file.read(_SCRIPT_BYTES)


def _first_unsafe(path: Path, site: Site) -> Path | None:
    trusted = {0, *(int(uid) for uid in re.findall(r"\((\d+)\)", site.setting("SlurmdUser")))}
    for part in (path, *path.parents, *path.resolve().parents):
        status = part.stat()
        writable = status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and status.st_gid not in trusted)
        if status.st_uid not in trusted or (writable and not status.st_mode & stat.S_ISVTX):
            return part
    return None


def _timeouts(settings: HealthSettings, site: Site) -> Diagnosis:
    needed = round(settings.deadline_seconds + 10)
    for key in ("PrologTimeout", "EpilogTimeout", "PrologEpilogTimeout"):
        if 0 < site.seconds(key) < min(needed, _NO_TIMEOUT):
            problem = f"{key} is {site.seconds(key)} s, so Slurm could kill a slow hook and drain a good node"
            fix = f"set {key}={needed} in slurm.conf, or lower deadline_seconds in [health]"
            return Diagnosis("hook_timeouts", "fail", problem, fix)
    return Diagnosis("hook_timeouts", "ok", "the hooks' own deadline comes first")


def _cgroups(site: Site) -> Iterator[Diagnosis]:
    if (tracking := site.setting("ProctrackType")) == "proctrack/cgroup":
        yield Diagnosis("process_tracking", "ok", tracking)
    else:
        problem = f"under {tracking}, processes outlive their job and it is harder to prove whose they are"
        yield Diagnosis("process_tracking", "warn", problem, "set ProctrackType=proctrack/cgroup in slurm.conf")
    if site.setting("ConstrainDevices").lower() == "yes" and "cgroup" in site.setting("TaskPlugin"):
        yield Diagnosis("constrain_devices", "ok", "a job sees only its own GPUs")
    else:
        fix = "set ConstrainDevices=yes in cgroup.conf, and add task/cgroup to TaskPlugin in slurm.conf"
        yield Diagnosis("constrain_devices", "warn", "a job can use GPUs that it was not given", fix)
