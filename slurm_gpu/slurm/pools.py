"""Which GPU nodes a job can use, and which partitions compete for the same ones."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from slurm_gpu.slurm.records import NodeFacts
from slurm_gpu.slurm.site import Site


class Reach(NamedTuple):
    """The GPU nodes open to a job."""

    pool: str = ""
    nodes: frozenset[str] = frozenset()
    gpu_type: str = ""  # empty if it could get several
    fewest_gpus: int = 0  # on any one of those nodes
    most_gpus: int = 0
    certain: bool = False  # false if its constraint is too involved for us to follow


class Pools:
    def __init__(self, site: Site, nodes: Iterable[NodeFacts]) -> None:
        self.nodes = {node.name: node for node in nodes if node.gpus}
        self.partitions = {
            name: members
            for name, partition in site.partitions.items()
            if (members := frozenset(partition.nodes).intersection(self.nodes))
        }
        groups: list[tuple[set[str], frozenset[str]]] = []
        for name, members in self.partitions.items():
            touching = [group for group in groups if not group[1].isdisjoint(members)]
            groups = [group for group in groups if group not in touching]
            groups.append(({name}.union(*(g[0] for g in touching)), members.union(*(g[1] for g in touching))))
        self.of_partition = {name: min(names) for names, _ in groups for name in names}
        self.of_node = {node: min(names) for names, members in groups for node in members}
        self._reaches: dict[tuple[str, str, str], Reach] = {}

    def reach(self, partitions: str, gpu_type: str, constraint: str) -> Reach:
        key = (partitions, gpu_type, constraint)
        if key not in self._reaches:
            self._reaches[key] = self._reach(*key)
        return self._reaches[key]

    def _reach(self, partitions: str, gpu_type: str, constraint: str) -> Reach:
        ours = [name for name in partitions.split(",") if name in self.partitions]
        if not ours:
            return Reach(gpu_type=gpu_type)
        pool = self.of_partition[ours[0]]
        names = frozenset().union(*(self.partitions[name] for name in ours if self.of_partition[name] == pool))
        certain = not re.search(r"[\[(*!]", constraint) and not ("|" in constraint and re.search("[&,]", constraint))
        nodes = [
            node
            for node in map(self.nodes.__getitem__, names)
            if (not gpu_type or gpu_type in node.gpus) and (not certain or _satisfies(node, constraint))
        ]
        types = {gpu_type} if gpu_type else {kind for node in nodes for kind in node.gpus}
        counts = [node.gpus[gpu_type] if gpu_type else sum(node.gpus.values()) for node in nodes] or [0]
        only_type = types.pop() if len(types) == 1 else ""
        return Reach(pool, frozenset(node.name for node in nodes), only_type, min(counts), max(counts), certain)


def _satisfies(node: NodeFacts, constraint: str) -> bool:
    if "|" in constraint:
        return not node.features.isdisjoint(constraint.split("|"))
    return node.features.issuperset(filter(None, re.split("[&,]", constraint)))
