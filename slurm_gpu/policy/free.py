"""A simulated pool's free GPUs. Sets of nodes, and of the GPUs on a node, are the bits of an int."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

# For each node that a job is on: its position in the pool, and which of its GPUs the job has.
Allocation = tuple[tuple[int, int], ...]


class Host(NamedTuple):
    name: str
    pool: str
    gpus: int
    gpu_type: str = ""
    speed: float = 1.0
    slowdowns: Mapping[str, Sequence[float]] | None = None  # by job class, then by GPU: run time over the median's
    partitions: tuple[str, ...] = ()  # other names by which a job may ask for its pool


class Shape(NamedTuple):
    """All that placement knows of a job."""

    gpus: int
    parts: tuple[int, ...]  # GPUs on each node if it is kept together, largest first
    gpu_type: str = ""
    job_class: str = ""  # how much a slow GPU hurts it: a is the most sensitive


def members(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


@lru_cache(maxsize=1 << 16)
def first_members(bits: int, count: int) -> int:
    rest = bits
    for _ in range(count):
        rest &= rest - 1
    return bits ^ rest


class FreeGpus:
    def __init__(self, hosts: Sequence[Host]) -> None:
        self.hosts = hosts
        self.on_node = [(1 << host.gpus) - 1 for host in hosts]
        self.total = self.capacity = sum(host.gpus for host in hosts)
        self.nodes_with = [0] * (max(host.gpus for host in hosts) + 1)  # by exact number of free GPUs
        self.nodes_of_type = {"": (1 << len(hosts)) - 1}
        for node, host in enumerate(hosts):
            self.nodes_with[host.gpus] |= 1 << node
            self.nodes_of_type[host.gpu_type] = self.nodes_of_type.get(host.gpu_type, 0) | 1 << node

    def take(self, allocation: Allocation) -> None:
        for node, gpus in allocation:
            if gpus & ~self.on_node[node]:
                raise ValueError(f"the placement chose a GPU of {self.hosts[node].name} that is not free")
            self._flip(node, gpus)

    def release(self, allocation: Allocation) -> None:
        for node, gpus in allocation:
            self._flip(node, gpus)

    def _flip(self, node: int, gpus: int) -> None:
        before = self.on_node[node].bit_count()
        self.on_node[node] ^= gpus
        after = self.on_node[node].bit_count()
        self.nodes_with[before] ^= 1 << node
        self.nodes_with[after] ^= 1 << node
        self.total += after - before
