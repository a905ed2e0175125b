"""Running one scenario."""

import gc
from collections.abc import Sequence

from slurm_gpu.errors import UserError
from slurm_gpu.policy.free import Host
from slurm_gpu.policy.optimus import Elastic
from slurm_gpu.policy.ordering import FairShare
from slurm_gpu.policy.registry import find_admission, find_ordering, find_placement
from slurm_gpu.sim.elastic import ElasticIdeal, ElasticRounds
from slurm_gpu.sim.engine import Engine, Progress
from slurm_gpu.sim.ideal import Ideal
from slurm_gpu.sim.results import Result, summarise
from slurm_gpu.sim.rounds import Rounds
from slurm_gpu.sim.scenario import Scenario
from slurm_gpu.sim.stock import StockSlurm
from slurm_gpu.sim.with_daemon import WithDaemon
from slurm_gpu.sim.workload import Workload, at_load


def engine_for(scenario: Scenario) -> type[Engine]:
    """Refuses what makes no sense, so call it for every scenario before running any."""
    ordering = find_ordering(scenario.policy)
    find_placement(scenario.placement)
    find_admission(scenario.settings.admission)
    if scenario.model == "slurm":
        if issubclass(ordering, Elastic):
            raise UserError(f"{scenario.policy} resizes jobs, which Slurm cannot; use --model ideal or rounds")
        if scenario.sticky is False:
            raise UserError("Slurm cannot move a running job; use --no-sticky with --model ideal or rounds")
        return StockSlurm if ordering is FairShare else WithDaemon
    if issubclass(ordering, Elastic):
        return ElasticRounds if scenario.model == "rounds" else ElasticIdeal
    return Rounds if scenario.model == "rounds" else Ideal


def simulate(
    workload: Workload,
    hosts: Sequence[Host],
    scenario: Scenario,
    keep_outcomes: bool = True,
    progress: Progress | None = None,
) -> Result:
    engine = engine_for(scenario)(at_load(workload, scenario.load), hosts, scenario)
    # A run keeps all that it makes, so the collector would only walk it again and again.
    collecting = gc.isenabled()
    gc.disable()
    try:
        outcomes = engine.run(progress)
        figures = summarise(outcomes, sum(host.gpus for host in hosts))
    finally:
        if collecting:
            gc.enable()
    summary = {"policy": scenario.policy, "model": scenario.model, **engine.describe(), **figures}
    return Result(scenario, summary, workload.skipped + engine.skipped, outcomes if keep_outcomes else ())
