"""Fitting our values into the room that the site's priority settings leave."""

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.errors import ConfigError
from slurm_gpu.policy.ladder import blending_ladder, leading_ladder
from slurm_gpu.slurm.site import Site


def require_multifactor(site: Site) -> None:
    if site.setting("PriorityType") != "priority/multifactor":
        raise ConfigError(
            f"slurm.conf has PriorityType={site.setting('PriorityType')}, under which SiteFactor has no effect; "
            "set PriorityType=priority/multifactor and restart slurmctld"
        )


def mode_of(settings: SchedulerSettings, site: Site) -> str:
    if settings.mode == "auto":
        return "blend" if site.weight("FairShare") else "lead"
    return settings.mode


def ladder_for(settings: SchedulerSettings, site: Site) -> tuple[int, ...]:
    if mode_of(settings, site) == "blend":
        return blending_ladder(min(site.room, site.weight("FairShare") or site.noise))
    return leading_ladder(site.noise, site.room)


def handover_rungs(ladder: tuple[int, ...]) -> tuple[int, ...]:
    """The top of the ladder, kept for jobs whose victims are leaving."""
    return ladder[-max(1, min(4, len(ladder) // 8)) :]


def front_size(settings: SchedulerSettings, site: Site) -> int:
    """Well short of the jobs that Slurm's quick pass looks at, so that it still reaches CPU jobs."""
    return max(1, min(settings.front_jobs, site.queue_depth * 3 // 5))
