"""The frozen records that the rest passes around. Times are seconds on the cluster's clock."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from types import MappingProxyType
from typing import NamedTuple


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    SUSPENDED = "suspended"
    COMPLETING = "completing"  # stopped, but its nodes are not yet released
    ENDED = "ended"


class Terms(NamedTuple):
    """How a job that opted in to preemption wants to be warned."""

    signal: str = ""
    to_batch: bool = False
    grace: float = 0.0


class Request(NamedTuple):
    """Who asks for what. Like jobs share one, which is what keeps a flood of them cheap to rank."""

    user: str
    gpus: float  # shards are fractions of a GPU
    pool: str = ""  # partitions that share GPU nodes form one pool
    gpu_type: str = ""  # empty: any
    account: str = ""
    partition: str = ""
    qos: str = ""
    family: str = ""  # the job's name without its digits
    array: str = ""
    time_limit: float | None = None
    nice: int = 0
    tier: int = 0  # the site's QOS and partition settings put a higher tier first, whatever we do
    managed: bool = True
    terms: Terms | None = None  # set only if the job can be evicted
    # GPUs on each of its nodes, largest first. Empty if we cannot tell where it would fit; it then evicts nobody.
    parts: tuple[int, ...] = ()
    cpus_per_node: int = 0
    memory_per_node: int = 0  # MB
    whole_nodes: bool = False
    usable_nodes: frozenset[str] | None = None  # None: all of its pool
    duration: float | None = None  # the truth, which only a simulation knows


class Slot(NamedTuple):
    """What a job holds of one GPU type on one node."""

    node: str
    gpus: float
    gpu_type: str = ""
    cpus: int = 0
    memory: int = 0
    indices: tuple[int, ...] = ()


class Run(NamedTuple):
    """One stay on the nodes. A requeued job has several."""

    start: float
    end: float | None = None  # also set while it is suspended
    suspended: float = 0.0  # seconds between start and end that it did not run
    slots: tuple[Slot, ...] = ()


class Job(NamedTuple):
    id: str  # as Slurm's commands take it: 12, 12_3 or 12+1
    request: Request
    state: State
    submit: float  # a requeue resets it; the ledger keeps the first
    eligible: float  # since when nothing but the queue has kept it waiting
    restarts: int = 0
    run: Run | None = None
    name: str = ""
    priority: int = 0
    reason: str = ""  # Slurm's: why it waits, or how it ended


class Node(NamedTuple):
    name: str
    pool: str
    gpus: Mapping[str, int]  # by type
    free_gpus: Mapping[str, float]
    cpus: int = 0
    free_cpus: int = 0
    memory: int = 0
    free_memory: int = 0
    available: bool = True  # up, and not drained, completing or reserved
    reserved_from: float | None = None  # start of its next reservation


# Pending jobs with one request, longest-waiting first. A job that has run before stands in a line of its own.
Line = Sequence[Job]


class Snapshot(NamedTuple):
    """The GPU jobs and nodes at one moment."""

    time: float
    waiting: Sequence[Line]  # could start now, and are ours to order
    started: Sequence[Job] = ()  # running, suspended, completing or lately ended
    nodes: Sequence[Node] = ()
    blocked: Sequence[Line] = ()  # held, dependent, over a limit, or not ours to order
    # By pool: what our values must stay under, so that a job that an admin put ahead stays ahead.
    ceilings: Mapping[str, int] = MappingProxyType({})


class Write(NamedTuple):
    """Set a job's SiteFactor. Zero hands it back to Slurm's own order."""

    job_id: str
    value: int
    reason: str


class Eviction(NamedTuple):
    job: Job  # the waiting job that the GPUs are for
    victims: tuple[Job, ...]
    nodes: tuple[str, ...]
    reason: str


class Plan(NamedTuple):
    front: tuple[Job, ...] = ()  # best first
    writes: tuple[Write, ...] = ()
    evictions: tuple[Eviction, ...] = ()
