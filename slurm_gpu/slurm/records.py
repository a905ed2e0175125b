"""What a backend reports, before any of it is interpreted."""

from collections.abc import Mapping
from typing import NamedTuple

from slurm_gpu.slurm.tres import Gres


class Size(NamedTuple):
    """How a job asked for GPUs, in Slurm's spelling. pyslurm sees only the first."""

    per_node: str = ""
    per_job: str = ""
    per_task: str = ""
    per_socket: str = ""
    totals: str = ""


class Demand(NamedTuple):
    """What else a job needs in order to start. Read only for a job that we would evict others for."""

    min_cpus: int = 0
    cpus_per_gpu: int = 0
    memory: int | None = None  # MB a node; 0 is all of it
    memory_per_gpu: int = 0
    required_nodes: tuple[str, ...] = ()
    excluded_nodes: tuple[str, ...] = ()
    obstacle: str = ""  # why free GPUs might not be enough


class Facts(NamedTuple):
    """All that like jobs have in common."""

    state: str
    reason: str
    restarts: int
    start: int  # these four are zero or empty for a pending job
    end: int
    seconds_run: int
    nodelist: str
    user: str
    account: str
    partition: str
    qos: str
    nice: int
    time_limit: int | None
    nodes: int
    tasks: int
    cpus: int
    sockets: int
    exclusive: str  # `node`, `user`, `mcs`, `topo` or empty
    requeueable: bool  # and a batch job
    features: str
    size: Size


# A plain tuple, as there are many: id, number of Slurm's record, submit time, eligible time, priority, name, comment.
Row = tuple[str, str, int, int, int, str, str]
Queue = dict[Facts, list[Row]]


class Holding(NamedTuple):
    """What a job holds on one node."""

    node: str
    gres: tuple[Gres, ...]
    cpus: int
    memory: int


Layout = tuple[Holding, ...]


class NodeFacts(NamedTuple):
    name: str
    state: str  # lower case, such as `mixed` or `idle+drain`
    gpus: Mapping[str, int]  # by type
    shared: Mapping[str, int]  # how many of `shard` or `mps` all its GPUs make
    cpus: int
    used_cpus: int
    memory: int
    used_memory: int
    features: frozenset[str]
    reason: str
    extra: str
