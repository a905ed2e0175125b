"""Quasi-shortest-service-first (Hu et al., SC 2021), on the paper's history estimate."""

from typing import Any

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.model import Job, Request
from slurm_gpu.policy.ledger import Ledger
from slurm_gpu.policy.ordering import Ordering
from slurm_gpu.text import span

# Widest last: a job is judged by the first of these that has any history.
_SOURCES = ("its user's jobs of this name and size", "its user's jobs of this size", "jobs of this size", "all jobs")

Key = tuple[str | float, ...]


class Qssf(Ordering):
    """GPUs x a decaying mean of earlier durations. It neither preempts nor ages."""

    MOST_MEANS = 20_000
    # The least weight that the newest job gets, for each source.
    WEIGHTS: tuple[float, ...] = (0.3, 0.3, 0.001, 0.001)

    def __init__(self, settings: SchedulerSettings, ledger: Ledger) -> None:
        super().__init__(settings, ledger)
        self.means: dict[Key, tuple[float, int]] = {}  # with the number of jobs; the longest unused comes first

    def rank(self, job: Job, now: float) -> float:
        return job.request.gpus * self._estimate(job.request)[0]

    def explain(self, job: Job, now: float) -> str:
        seconds, source = self._estimate(job.request)
        if not source:
            return "No job has ended yet, so the fewest GPUs go first."
        return f"It is expected to run {span(seconds)}, going by {source}; the fewest GPU-seconds go first."

    def learn(self, job: Job, now: float) -> None:
        seconds = self.ledger.job_seconds(job, now)
        for key, weight in zip(_keys(job.request), self.WEIGHTS, strict=True):
            mean, jobs = self.means.pop(key, (0.0, 0))
            self.means[key] = mean + (seconds - mean) * max(weight, 1 / (jobs + 1)), jobs + 1
        while len(self.means) > self.MOST_MEANS:
            del self.means[next(iter(self.means))]

    def dump(self) -> Any:
        return list(self.means.items())

    def restore(self, data: Any) -> None:
        self.means = {tuple(key): (mean, jobs) for key, (mean, jobs) in data or ()}

    def _estimate(self, request: Request) -> tuple[float, str]:
        for level, key in enumerate(_keys(request)):
            if known := self.means.get(key):
                return known[0], _SOURCES[level]
        return 1.0, ""


def _keys(request: Request) -> tuple[Key, ...]:
    return (request.gpus, request.user, request.family), (request.gpus, request.user), (request.gpus,), ()
