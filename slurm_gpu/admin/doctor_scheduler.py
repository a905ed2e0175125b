"""`doctor`'s checks of what the daemon needs."""

import contextlib
import os
from collections.abc import Iterator

from slurm_gpu.admin.diagnosis import Diagnosis
from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.daemon import room
from slurm_gpu.errors import ConfigError, SlurmError
from slurm_gpu.policy.ladder import FEWEST_RUNGS, OUR_VALUES
from slurm_gpu.slurm import control, shell
from slurm_gpu.slurm.backend import open_backend
from slurm_gpu.slurm.reading import Reading
from slurm_gpu.slurm.site import Site
from slurm_gpu.slurm.values import user_name


def check_scheduler(settings: SchedulerSettings, reading: Reading) -> Iterator[Diagnosis]:
    site = reading.site
    yield from _privileges(site)
    try:
        room.require_multifactor(site)
    except ConfigError as error:
        yield Diagnosis("priority_plugin", "fail", *str(error).split("; ", 1))
    else:
        yield Diagnosis("priority_plugin", "ok", "priority/multifactor")
        yield _weights(settings, site)
        yield _rivals(site)
    yield _partitions(settings, reading)
    yield _mixed_jobs(settings, reading)
    yield _pyslurm(settings)
    yield _accounting(site)
    yield _min_job_age(settings, site)
    if site.appends_output or not settings.preempt:
        yield Diagnosis("job_file_append", "ok", "no eviction can wipe a job's output")
    else:
        problem = "a restart would wipe a job's output, so nothing is preempted"
        yield Diagnosis("job_file_append", "warn", problem, "set JobFileAppend=1 in slurm.conf")


def _privileges(site: Site) -> Iterator[Diagnosis]:
    user = user_name(os.getuid())
    exempt = os.getuid() == 0 or site.setting("SlurmUser").endswith(f"({os.getuid()})")
    fix = "run the daemon as root or as SlurmUser"
    if exempt or (site.has_accounting and control.is_operator(user)):
        yield Diagnosis("privileges", "ok", f"{user} may update any job")
    else:
        yield Diagnosis("privileges", "fail", f"{user} may not update other users' jobs", fix)
    if exempt or site.option("SlurmctldParameters", "rl_enable") is None:
        yield Diagnosis("rate_limit", "ok", f"no RPC rate limit applies to {user}")
    else:
        yield Diagnosis("rate_limit", "fail", f"rl_enable would hold {user} to a few updates a second", fix)


def _weights(settings: SchedulerSettings, site: Site) -> Diagnosis:
    ladder, mode = room.ladder_for(settings, site), room.mode_of(settings, site)
    found = f"{mode} mode, with {len(ladder)} levels up to {max(ladder, default=0):,}"
    if len(ladder) >= FEWEST_RUNGS and (mode == "blend" or ladder[0] > site.noise):
        return Diagnosis("priority_weights", "ok", found)
    if mode == "blend" and site.weight("FairShare") < site.room:
        fix = 'multiply every PriorityWeight by 1000, or set mode = "lead" in [scheduler]'
    else:
        factor = 10 ** len(str(200 * max(site.noise, 1000) // max(site.room, site.noise // 10, 1)))
        fix = f"multiply PriorityWeightQOS and PriorityWeightPartition by {factor}, or lower the other weights"
    problem = f"{found}: too little room to outrank the {site.noise:,} that age, size and fair-share can add"
    return Diagnosis("priority_weights", "warn" if len(ladder) > 2 else "fail", problem, fix)


def _rivals(site: Site) -> Diagnosis:
    if (plugin := site.setting("PrioritySiteFactorPlugin")) and not plugin.endswith("none"):
        problem = f"the plugin {plugin} sets SiteFactor too, and would overwrite our values"
        return Diagnosis("site_factor", "fail", problem, "remove PrioritySiteFactorPlugin from slurm.conf")
    others = [job for job, value in control.read_site_factors().items() if value and value not in OUR_VALUES]
    if others:
        problem = f"somebody else set SiteFactor on {len(others)} jobs (such as {others[0]}), so we leave those alone"
        return Diagnosis("site_factor", "warn", problem, "if a job_submit script or a cron job sets it, turn that off")
    return Diagnosis("site_factor", "ok", "nobody else uses it")


def _partitions(settings: SchedulerSettings, reading: Reading) -> Diagnosis:
    with_gpus = reading.interpreter.pools.partitions
    if not with_gpus:
        return Diagnosis("partitions", "fail", "no partition has a GPU", "declare Gres=gpu:N on the GPU nodes")
    if unknown := [name for name in settings.partitions if name not in with_gpus]:
        fix = f"in [scheduler] partitions, use some of: {', '.join(with_gpus)}"
        return Diagnosis("partitions", "fail", f"{', '.join(unknown)}: no such partition with GPUs", fix)
    return Diagnosis("partitions", "ok", f"managing {', '.join(settings.partitions or with_gpus)}")


def _mixed_jobs(settings: SchedulerSettings, reading: Reading) -> Diagnosis:
    pools = reading.interpreter.pools
    mixed = {name for name, nodes in pools.partitions.items() if len(reading.site.partitions[name].nodes) > len(nodes)}
    for facts in reading.queue:
        if not reading.interpreter.request(facts).gpus:
            mixed.update(facts.partition.split(","))
    if mixed := mixed.intersection(settings.partitions or pools.partitions):
        problem = f"{', '.join(sorted(mixed))}: CPU-only jobs here wait for backfill when a raised GPU job is blocked"
        return Diagnosis("mixed_partitions", "warn", problem, "give CPU-only jobs a partition of their own")
    return Diagnosis("mixed_partitions", "ok", "no managed partition has CPU-only jobs or nodes")


def _pyslurm(settings: SchedulerSettings) -> Diagnosis:
    if settings.backend == "commands":
        return Diagnosis("pyslurm", "ok", "not used, as configured")
    try:
        with contextlib.closing(open_backend("pyslurm")):
            return Diagnosis("pyslurm", "ok", "it fits this Slurm")
    except SlurmError as error:
        problem = str(error).partition(";")[0]
        if settings.backend == "auto" and "not installed" in problem:
            return Diagnosis("pyslurm", "ok", "not installed, so Slurm's commands are used")
        fix = 'install pyslurm {}.{}.x, or set backend = "commands" in [scheduler]'.format(*shell.release())
        return Diagnosis("pyslurm", "fail" if settings.backend == "pyslurm" else "warn", problem, fix)


def _accounting(site: Site) -> Diagnosis:
    if site.accounts_gpus:
        return Diagnosis("gpu_accounting", "ok", "GPUs are accounted")
    fix = ("" if site.has_accounting else "run slurmdbd, and ") + "add gres/gpu to AccountingStorageTRES in slurm.conf"
    return Diagnosis("gpu_accounting", "warn", "jobs that run while the daemon is down go uncharged", fix)


def _min_job_age(settings: SchedulerSettings, site: Site) -> Diagnosis:
    kept, needed = site.seconds("MinJobAge"), round(3 * settings.round_seconds)
    if not kept or kept >= needed:
        return Diagnosis("min_job_age", "ok", "finished jobs stay listed for at least three rounds")
    problem = f"Slurm forgets a finished job after {kept} s, so a round can miss a short one"
    return Diagnosis("min_job_age", "warn", problem, f"set MinJobAge={needed} in slurm.conf, or lower round_seconds")
