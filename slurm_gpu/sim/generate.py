"""A made-up workload, for when there is no trace."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from slurm_gpu.policy.free import Host
from slurm_gpu.sim.traces import CLASS_OF_MODEL
from slurm_gpu.sim.workload import TraceJob, Workload

MIXES = ("lab", "blox")
_USERS = 24
_SIZES = {1: 70, 2: 10, 4: 10, 8: 7, 16: 3}
_LIMITS = (1800.0, 3600.0, 4 * 3600.0, 12 * 3600.0, 86400.0, 3 * 86400.0, 7 * 86400.0)
_EARLY_FAILURES = 0.2
_SPREAD = 0.7  # of the logarithm of a habit's durations
_MEAN_GPU_SECONDS = 14 * 3600.0  # so that 8 jobs an hour keep 128 GPUs about 90% busy


class Habit(NamedTuple):
    """A kind of job that one user keeps submitting."""

    like: TraceJob  # with its usual duration
    weight: float


def generate(jobs: int, jobs_per_hour: float, hosts: Sequence[Host], seed: int = 0, mix: str = "lab") -> Workload:
    """Poisson arrivals. One seed gives the same jobs at every load."""
    chance = Random(seed)
    pools = Counter(host.pool for host in hosts for _ in range(host.gpus))
    source = _blox_jobs(chance, pools) if mix == "blox" else _lab_jobs(chance, pools)
    submit, made = 0.0, []
    for number, job in zip(range(jobs), source, strict=False):
        submit += chance.expovariate(1) * 3600 / jobs_per_hour
        made.append(job._replace(id=str(number), submit=float(math.ceil(submit))))
    return Workload(f"generated {mix} mix, seed {seed}", made, Counter())


def _blox_jobs(chance: Random, pools: Counter[str]) -> Iterator[TraceJob]:
    """Blox's default: one GPU, and mostly half an hour to a day."""
    while True:
        exponent = chance.uniform(1.5, 3) if chance.random() < 0.8 else chance.uniform(3, 4)
        [pool] = chance.choices(list(pools), list(pools.values()))
        yield TraceJob("", 0.0, round(60 * 10**exponent), 1, pool=pool)


def _lab_jobs(chance: Random, pools: Counter[str]) -> Iterator[TraceJob]:
    """A few busy users and many light ones, each with habits, generous time limits and jobs that fail early."""
    habits = []
    for place in range(1, _USERS + 1):
        for model, job_class in CLASS_OF_MODEL.items():
            [pool] = chance.choices(list(pools), list(pools.values()))
            [gpus] = chance.choices(list(_SIZES), list(_SIZES.values()))
            usual, user = 60 * 10 ** chance.uniform(1, 3.3), f"user{place:02}"
            like = TraceJob("", 0.0, usual, min(gpus, pools[pool]), user, pool, name=model, model=model)
            habits.append(Habit(like._replace(job_class=job_class), 1 / place))
    weights = [habit.weight for habit in habits]
    mean = sum(like.duration * like.gpus * weight for like, weight in habits) / sum(weights)
    scale = _MEAN_GPU_SECONDS / (mean * (1 - _EARLY_FAILURES) * math.exp(_SPREAD**2 / 2))
    while True:
        for like, _ in chance.choices(habits, weights, k=1024):
            usual = like.duration * scale
            limit = next((limit for limit in _LIMITS if limit >= 4 * usual), _LIMITS[-1])
            fails = chance.random() < _EARLY_FAILURES
            duration = chance.uniform(5, 300) if fails else usual * chance.lognormvariate(0, _SPREAD)
            yield like._replace(duration=min(limit, math.ceil(duration)), time_limit=limit)
