import json
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

from slurm_gpu.cli.sched import main
from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.sim.cluster import parse_nodes
from slurm_gpu.sim.run import simulate
from slurm_gpu.sim.scenario import Scenario
from slurm_gpu.sim.workload import TraceJob, Workload

TRACES = Path(__file__).parents[3] / "shared/traces"
needs_traces = pytest.mark.skipif(not TRACES.is_dir(), reason="the public traces are not beside the checkout")


def command(*arguments):
    return CliRunner().invoke(main, ["simulate", *map(str, arguments)], catch_exceptions=False)


def runs(*arguments):
    result = command(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["runs"]


def refusal(*arguments):
    result = command(*arguments)
    assert result.exit_code != 0, result.output
    return result.stderr


def job(submit, duration, gpus=1, **rest):
    return TraceJob("", submit, duration, gpus, **rest)


def run(jobs, nodes="1x4", policy="fifo", model="ideal", settings=None, **scenario):
    """Each job's outcome."""
    workload = Workload("test", [job._replace(id=str(number)) for number, job in enumerate(jobs)], Counter())
    hosts = parse_nodes(nodes) if isinstance(nodes, str) else nodes
    return simulate(workload, hosts, Scenario(policy, model, SchedulerSettings(**settings or {}), **scenario)).outcomes


def starts(outcomes):
    return [outcome.stays[0].start for outcome in outcomes]
