"""Can a user gain by splitting jobs, flooding with arrays, or faking a history of short jobs?

    python benchmarks/gaming.py [--policy adaptive]

Four like users ask a cluster for a third more than it has, for four weeks, and one of them tries each trick. The table
has that user's share of the GPU time. The exit status is 1 if a trick has bought a tenth more in the last week.
"""

import argparse
import itertools
import random
import sys
from collections import Counter
from collections.abc import Iterator

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.sim.cluster import parse_nodes
from slurm_gpu.sim.results import Result
from slurm_gpu.sim.scenario import Scenario
from slurm_gpu.sim.sweep import Trial, run_here
from slurm_gpu.sim.workload import TraceJob, Workload, in_arrival_order
from slurm_gpu.text import table

DAY = 86400.0
DAYS, NODES, GPUS, LOAD = 28, "4x4", 16, 4 / 3
USERS = ("player", "ann", "bob", "cyd")
MEAN_SECONDS = 4 * 3600.0
TOLERANCE = 0.025  # a tenth of a fair share

TRICKS = {
    "honest": lambda job: [job],
    "split": lambda job: [job._replace(duration=job.duration / 16)] * 16,
    "flood": lambda job: [job._replace(array=str(job.submit))] * 10,
    "fake": lambda job: [job._replace(submit=job.submit - 60, duration=10.0)] * 10 + [job],
}


def honest_jobs(seed: int) -> Iterator[TraceJob]:
    chance, submit = random.Random(seed), 60.0
    while submit < DAYS * DAY:
        submit += chance.expovariate(GPUS * LOAD / MEAN_SECONDS)
        duration = MEAN_SECONDS * chance.lognormvariate(-0.125, 0.5)
        yield TraceJob("0", submit, duration, 1, chance.choice(USERS), name="train")


def workload(trick: str, seed: int) -> Workload:
    jobs = [made for job in honest_jobs(seed) for made in (TRICKS[trick](job) if job.user == "player" else [job])]
    # The one tracked job, which ends the run without the backlog being worked off.
    jobs.append(TraceJob("1", DAYS * DAY, 1.0, 1, "last"))
    return in_arrival_order(trick, jobs, Counter())


def share(result: Result, first_day: int, last_day: int) -> float:
    used: Counter[str] = Counter()
    for outcome in result.outcomes:
        for stay in outcome.stays:
            used[outcome.job.user] += (
                max(0, min(stay.end, last_day * DAY) - max(stay.start, first_day * DAY)) * stay.gpus
            )
    return used["player"] / used.total()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--policy", default=SchedulerSettings().policy)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    rows, met = [["POLICY", "PREEMPT", "TRICK", "FIRST_2_DAYS", "WEEK_2", "WEEK_4", "POINTS_GAINED"]], True
    workloads = [workload(trick, arguments.seed) for trick in TRICKS]
    for policy, preempt in (
        ("fairshare", False),
        ("qssf", False),
        *itertools.product([arguments.policy], (False, True)),
    ):
        scenario = Scenario(policy, preempt_share=float(preempt), tracked=(1, 1))
        results = run_here([Trial(jobs, parse_nodes(NODES), scenario, keep_outcomes=True) for jobs in workloads])
        for trick, result in zip(TRICKS, results, strict=True):
            gain = share(result, 21, 28) - share(results[0], 21, 28)
            shares = (f"{share(result, *days):.0%}" for days in ((0, 2), (7, 14), (21, 28)))
            rows.append([policy, "yes" if preempt else "no", trick, *shares, f"{100 * gain:+.1f}"])
            met &= policy != arguments.policy or gain < TOLERANCE
    print(table(rows))
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
