"""Everything that one simulated run depends on, other than its jobs and its cluster."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, NamedTuple

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.config.schema import About, convert, settings_of, suggestion
from slurm_gpu.errors import UserError

MODELS = ("slurm", "ideal", "rounds")
BLOX_ROUND_SECONDS = 300.0


class Site(NamedTuple):
    """How the simulated Slurm behaves. The defaults are Slurm's own, or were measured on it."""

    backfill_seconds: Annotated[float, About("bf_interval", 0.1, 86400)] = 30.0
    backfill_depth: Annotated[int, About("bf_max_job_test", 1, 1e6)] = 500
    backfill_window: Annotated[float, About("bf_window, in seconds", 0, 1e9)] = 86400.0
    backfill_resolution: Annotated[float, About("bf_resolution", 0.1, 3600)] = 60.0
    fairshare_seconds: Annotated[float, About("PriorityCalcPeriod, in seconds", 1, 1e9)] = 300.0
    fairshare_half_life: Annotated[float, About("PriorityDecayHalfLife, in seconds", 1, 1e12)] = 7 * 86400.0
    fairshare_weight: Annotated[int, About("PriorityWeightFairshare", 1000, 1e7)] = 100_000
    pass_seconds: Annotated[float, About("How often slurmctld looks whether a main pass is due", 0.01, 3600)] = 1.0
    handover_seconds: Annotated[float, About("From the last victim's exit to the nodes' reopening", 0, 30)] = 1.0
    requeue_seconds: Annotated[float, About("From the waiting job's start until its victims may run", 0.1, 3600)] = 3.0
    quiet_rounds: Annotated[int, About("While no job comes or goes, one round in this many is planned", 1, 1e6)] = 10


class Scenario(NamedTuple):
    policy: str
    model: str = "slurm"
    settings: SchedulerSettings = SchedulerSettings()
    placement: str = "consolidated"
    sticky: bool | None = None  # None: as the placement usually is
    spread_penalty: float = 1.0
    skip_blocked: bool = False
    preempt_share: float = 0.0
    load: float = 1.0  # how many times as fast as in the workload jobs arrive
    jobs_per_hour: float | None = None  # of a generated workload
    tracked: tuple[int, int] | None = None  # job ids, inclusive
    seed: int = 0
    site: Site = Site()
    speedups: Mapping[str, Sequence[float]] | None = None  # by model: its speed on 1, 2, 3 ... GPUs


def with_changes(scenario: Scenario, changes: Iterable[str]) -> Scenario:
    """Each change is KEY=VALUE, for a key of the `[scheduler]` section or of Site."""
    declared = {setting.key: setting for section in (SchedulerSettings, Site) for setting in settings_of(section)}
    for change in changes:
        key, _, text = (part.strip() for part in change.partition("="))
        if key not in declared:
            raise UserError(f"--set {change}: unknown setting; {suggestion(key, declared)}")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text  # a bare word
        try:
            changed = {key: convert(value, declared[key].kind, declared[key].about)}
        except ValueError as fix:
            raise UserError(f"--set {change}: {fix}") from fix
        if key in Site._fields:
            scenario = scenario._replace(site=scenario.site._replace(**changed))
        else:
            scenario = scenario._replace(settings=scenario.settings._replace(**changed))
    return scenario


def with_admission(scenario: Scenario, admission: str) -> Scenario:
    """`admission` is a policy's name, or a factor such as 1.2x."""
    if re.fullmatch(r"\d*\.?\d+x?", admission):
        return with_changes(scenario, ["admission=load", f"admission_factor={float(admission.rstrip('x'))}"])
    return scenario._replace(settings=scenario.settings._replace(admission=admission))
