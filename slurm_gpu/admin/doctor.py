"""Checking a site's setup, and saying how to put it right."""

import contextlib
from collections.abc import Iterator

from slurm_gpu.admin.diagnosis import Diagnosis
from slurm_gpu.admin.doctor_hooks import check_hooks
from slurm_gpu.admin.doctor_scheduler import check_scheduler
from slurm_gpu.config.file import find_config
from slurm_gpu.config.health import HealthSettings, load_health_settings
from slurm_gpu.config.scheduler import SchedulerSettings, load_scheduler_settings
from slurm_gpu.errors import SlurmError, UserError
from slurm_gpu.policy.registry import find_ordering
from slurm_gpu.policy.round import Scheduler
from slurm_gpu.slurm.commands import Commands
from slurm_gpu.slurm.reader import Reader


def diagnose(config: str | None, config_only: bool = False) -> Iterator[Diagnosis]:
    scheduler, health, problems = SchedulerSettings(), HealthSettings(), list[str]()

    @contextlib.contextmanager
    def collecting() -> Iterator[None]:
        try:
            yield
        except UserError as error:
            problems.extend(str(error).splitlines())

    with collecting():
        scheduler = load_scheduler_settings(config)
        Scheduler(scheduler, find_ordering(scheduler.policy, live=True))
    with collecting():
        health = load_health_settings(config)
    for problem in dict.fromkeys(problems):
        yield Diagnosis("config", "fail", problem, "correct the file; until then the hooks check nothing")
    if not problems:
        yield Diagnosis("config", "ok", find_config(config) or "no file, so the defaults apply")
    if config_only:
        return

    try:
        reading = Reader(Commands(), scheduler).read()
        yield Diagnosis("slurmctld", "ok", f"Slurm {reading.site.setting('SLURM_VERSION')} answers")
        yield from check_scheduler(scheduler, reading)
        yield from check_hooks(health, reading)
    except SlurmError as error:
        fix = "start slurmctld and munge, or point SLURM_CONF at the cluster's slurm.conf; `scontrol ping` must work"
        yield Diagnosis("slurmctld", "fail", str(error), fix)
