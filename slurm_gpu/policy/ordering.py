"""What an ordering policy is, and the ones that go by arrival and attained service."""

import math
from typing import Any, ClassVar

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.model import Job
from slurm_gpu.policy.ledger import Ledger


class Ordering:
    """Ranks jobs, lowest first. Jobs with one request that have never run must rank alike."""

    needs_durations: ClassVar[bool] = False  # true durations, which only a simulation has
    takes_durations: ClassVar[bool] = False  # the papers' models give it true durations, though it can do without
    preempts: ClassVar[bool] = False
    promotes: ClassVar[bool] = False  # whether a long wait sends a job to the front
    ages: ClassVar[bool] = False  # of jobs with one request, those that have waited longer may rank lower
    steady = False  # a job's rank cannot change while it waits, which lets a simulation keep the queue sorted

    def __init__(self, settings: SchedulerSettings, ledger: Ledger) -> None:
        self.settings = settings
        self.ledger = ledger

    def rank(self, job: Job, now: float) -> float:
        raise NotImplementedError

    def queue_rank(self, job: Job, now: float) -> float:
        """The rank by which a waiting job is laid in Slurm's queue, where that is not the one by which it evicts."""
        return self.rank(job, now)

    def turn(self, job: Job) -> float:
        """Settles a tie in rank, lowest first."""
        return self.ledger.arrival(job)

    def seconds_to_demotion(self, job: Job, now: float) -> float:
        """How long a running job keeps its rank at least, so that an event-driven simulation knows when to look."""
        return math.inf

    def outranks(self, waiting_rank: float, running_rank: float) -> bool:
        """Whether the gap between two ranks is worth an eviction."""
        return waiting_rank < running_rank

    def eviction_cost(self, job: Job, rank: float, wasted_gpu_seconds: float) -> float:
        """Of the running jobs that a waiting one outranks, the cheapest that make room are evicted."""
        return wasted_gpu_seconds

    def is_worth(self, job: Job, rank: float, cost: float) -> bool:
        """Whether to go ahead, now that the cost of all its victims is known."""
        return True

    def explain(self, job: Job, now: float) -> str:
        """One sentence on why the job ranks as it does."""
        return f"Its rank is {self.rank(job, now):,.0f}; the lowest goes first."

    def watch(self, job: Job, now: float) -> None:
        """Told of a job that has run and not ended: at each change, and perhaps at every round."""

    def learn(self, job: Job, now: float) -> None:
        """Told once of each job that has ended, after the ledger has charged it."""

    def dump(self) -> Any:
        """What it has learned, as plain data for the state file."""
        return None

    def restore(self, data: Any) -> None:
        """Take back what `dump` gave."""


class Fifo(Ordering):
    steady = True

    def rank(self, job: Job, now: float) -> float:
        return 0.0

    def explain(self, job: Job, now: float) -> str:
        return "Jobs go in order of arrival."


class FairShare(Ordering):
    """Stock Slurm, which the simulator runs with no daemon: the user's decayed GPU-seconds, least first."""

    def rank(self, job: Job, now: float) -> float:
        return self.ledger.owner_service(job.request, now)


class Las(Ordering):
    """Least attained service: the job's own GPU-seconds plus its owner's."""

    preempts = True
    promotes = True

    def __init__(self, settings: SchedulerSettings, ledger: Ledger) -> None:
        super().__init__(settings, ledger)
        self.steady = settings.owner == "none"

    def rank(self, job: Job, now: float) -> float:
        return self.ledger.service(job, now)

    def seconds_to_demotion(self, job: Job, now: float) -> float:
        return 0.0

    def explain(self, job: Job, now: float) -> str:
        return f"{self._describe_service(job, now)}; the least goes first."

    def _describe_service(self, job: Job, now: float) -> str:
        text = f"It has had {self.ledger.job_service(job, now):,.0f} GPU-seconds"
        if owner := self.ledger.owner_of(job.request):
            text += f" and its owner ({owner}) {self.ledger.owner_service(job.request, now):,.0f}, after decay"
        return text
