"""A job's state during a simulation, and what is left of it afterwards."""

from typing import TYPE_CHECKING, NamedTuple

from slurm_gpu.model import Job
from slurm_gpu.policy.free import Allocation, Shape
from slurm_gpu.sim.workload import TraceJob

if TYPE_CHECKING:
    from slurm_gpu.sim.pool import Pool


class Stay(NamedTuple):
    """A stretch of time on one set of GPUs."""

    start: float
    end: float
    gpus: int
    allocation: Allocation


class Outcome(NamedTuple):
    job: TraceJob
    pool: str
    stays: tuple[Stay, ...]
    end: float | None  # None if the run stopped first, with every tracked job done
    preemptions: int
    lost_gpu_seconds: float  # to grace times and restarts
    nodes: int  # the fewest that hold it
    tracked: bool

    @property
    def completion(self) -> float:
        assert self.end is not None
        return self.end - self.job.submit

    @property
    def wait(self) -> float:
        return self.completion - self.job.duration


class Task:
    __slots__ = (
        "allocation", "gpus", "index", "job", "line", "lost", "pace", "placed", "pool", "preemptions", "shape",
        "spec", "stays", "turn", "work", "working_from",
    )  # fmt: skip

    def __init__(self, index: int, spec: TraceJob, job: Job, line: int, shape: Shape, pool: "Pool") -> None:
        self.index = index  # in arrival order
        self.spec = spec
        self.job = job  # all that a policy sees
        self.line = line  # shared with the waiting jobs that must rank as it does
        self.shape = shape
        self.pool = pool
        self.allocation: Allocation = ()
        self.gpus = 0
        self.placed = 0.0
        self.work = spec.duration  # left as of `working_from`
        self.working_from = 0.0  # later than `placed` while it restarts
        self.pace = 1.0
        self.turn = 0  # counts changes, so that a timer set before one is ignored
        self.stays: list[Stay] = []
        self.preemptions = 0
        self.lost = 0.0

    def work_left(self, now: float) -> float:
        return self.work - max(0.0, now - self.working_from) * self.pace if self.allocation else self.work
