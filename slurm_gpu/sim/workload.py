"""The jobs that a simulation replays."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from slurm_gpu.errors import UserError

MOST_JOBS = 5_000_000
MOST_GPUS = 1_000_000
LONGEST_SECONDS = 10 * 365 * 86400.0
LATEST_TIME = 1e10  # the year 2286 in epoch seconds, and far below any date in milliseconds


class TraceJob(NamedTuple):
    id: str
    submit: float
    duration: float  # on the GPUs that it asked for, at normal speed
    gpus: int
    user: str = ""
    pool: str = ""
    time_limit: float | None = None
    name: str = ""
    account: str = ""
    gpu_type: str = ""
    nodes: int = 0  # 0: as few as hold it
    array: str = ""
    model: str = ""  # names its speed-up curve
    job_class: str = ""  # how much a slow GPU hurts it
    recorded_wait: float | None = None  # what the log says that it really waited


class Workload(NamedTuple):
    name: str
    jobs: Sequence[TraceJob]  # by submit time
    skipped: Counter[str]  # rows left out, by reason


def in_arrival_order(name: str, found: Iterable[TraceJob], skipped: Counter[str]) -> Workload:
    """Jobs that arrive together keep their order if the file is in order of arrival, and otherwise go by id."""
    jobs = list(islice(found, MOST_JOBS + 1))
    if len(jobs) > MOST_JOBS:
        raise UserError(f"{name}: more than {MOST_JOBS:,} jobs; take a shorter period")
    if any(job.submit > following.submit for job, following in pairwise(jobs)):
        jobs.sort(key=lambda job: (job.submit, len(job.id), job.id))
    return Workload(name, jobs, skipped)


def at_load(workload: Workload, factor: float) -> Workload:
    """The same jobs, arriving `factor` times as fast."""
    if factor == 1:
        return workload
    first = workload.jobs[0].submit
    return workload._replace(jobs=[job._replace(submit=first + (job.submit - first) / factor) for job in workload.jobs])
