"""Orderings that are told how long a job takes: by its time limit, or in a simulation by the truth."""

import math

from slurm_gpu.model import Job
from slurm_gpu.policy.ordering import Ordering
from slurm_gpu.text import span


class Srtf(Ordering):
    """Shortest remaining time first. A job with no time limit goes last."""

    takes_durations = True
    preempts = True
    promotes = True
    steady = True

    def rank(self, job: Job, now: float) -> float:
        request = job.request
        length = request.time_limit if request.duration is None else request.duration
        return math.inf if length is None else self.ledger.time_left(job, now, length)

    def outranks(self, waiting_rank: float, running_rank: float) -> bool:
        return waiting_rank + self.settings.restart_seconds < running_rank

    def explain(self, job: Job, now: float) -> str:
        left = self.rank(job, now)
        if left == math.inf:
            return "It has no time limit, so it goes after every job that has one."
        return f"By its time limit it has at most {span(left)} to go; the shortest goes first."


class Oracle(Srtf):
    """True remaining GPU-seconds: what ranking could do if it knew everything."""

    needs_durations = True
    promotes = False

    def rank(self, job: Job, now: float) -> float:
        return job.request.gpus * super().rank(job, now)


class Sjf(Ordering):
    """Shortest job first, by true duration, with no preemption."""

    needs_durations = True
    steady = True

    def rank(self, job: Job, now: float) -> float:
        assert job.request.duration is not None
        return job.request.duration
