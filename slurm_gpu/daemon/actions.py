"""What the daemon has done to the cluster, or is about to. Saved before it acts, so that a crash loses none of it."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from slurm_gpu.model import Terms


class Stage(StrEnum):
    WARNING = "warning"  # the signals may or may not have gone out
    GRACE = "grace"
    LEAVING = "leaving"
    STARTING = "starting"
    CLOSING = "closing"  # over, but for sparing the victims their requeue delay


@dataclass
class Preemption:
    """One eviction of one job."""

    time: float
    run_start: float
    for_job: str
    cause: str
    outcome: str = "warned"  # then: requeued, requeued itself, ended in its grace time, or called off


@dataclass
class Victim:
    job_id: str
    restarts: int
    terms: Terms
    requeued_by_us: bool = False
    left: bool = False
    pending_since: float | None = None
    settled: bool = False  # nothing more to do for it


@dataclass
class Handover:
    """GPUs on their way from victims to a waiting job. Its times are on the monotonic clock."""

    job_id: str
    gpus: float
    nodes: list[str]
    victims: list[Victim]
    guard: str  # the reservation's name, or empty once it is dropped
    due: float  # when the present stage ends
    began: float
    stage: Stage = Stage.WARNING


@dataclass
class Actions:
    serial: int = 0  # which of two saved copies is the newer
    values: dict[str, int] = field(default_factory=dict)  # our SiteFactor, by job
    handovers: list[Handover] = field(default_factory=list)
    preemptions: dict[str, list[Preemption]] = field(default_factory=dict)  # by victim
    backoff: dict[str, list[float]] = field(default_factory=dict)  # by waiting job: since when, and for how long

    def dump(self) -> dict[str, Any]:
        self.serial += 1
        return asdict(self)

    @classmethod
    def restore(cls, data: dict[str, Any]) -> "Actions":
        handovers = [
            Handover(
                **saved
                | {
                    "stage": Stage(saved["stage"]),
                    "victims": [Victim(**victim | {"terms": Terms(*victim["terms"])}) for victim in saved["victims"]],
                }
            )
            for saved in data["handovers"]
        ]
        preemptions = {job: [Preemption(**saved) for saved in each] for job, each in data["preemptions"].items()}
        return cls(data["serial"], data["values"], handovers, preemptions, data["backoff"])

    def back_off(self, job_id: str, now: float) -> None:
        """Let the job evict nobody for a while, and twice as long each time."""
        _, seconds = self.backoff.get(job_id, (0, 30))
        self.backoff[job_id] = [now, min(3600, 2 * seconds)]

    def backing_off(self, now: float) -> set[str]:
        return {job_id for job_id, (since, seconds) in self.backoff.items() if since <= now < since + seconds}
