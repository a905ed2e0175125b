"""Placement: which GPUs a job gets. On a real cluster Slurm decides, so these are only simulated."""

import random
from collections import defaultdict
from collections.abc import Iterable
from typing import ClassVar

from slurm_gpu.policy.free import Allocation, FreeGpus, Shape, first_members, members


class Placement:
    """One for each pool."""

    sticky: ClassVar[bool] = True  # by default, a running job keeps its GPUs

    def __init__(self, free: FreeGpus, spread_penalty: float, chance: random.Random) -> None:
        self.free = free
        self.spread_penalty = spread_penalty
        self.chance = chance

    def place(self, shape: Shape, nodes: int) -> Allocation | None:
        """Free GPUs for the job on the set `nodes`, or None if it has to wait. It takes nothing."""
        raise NotImplementedError

    def pick_order(self, shape: Shape) -> str:
        """When all jobs are placed afresh, the lowest picks first."""
        return ""

    def fill(self, nodes: Iterable[int], gpus: int) -> Allocation | None:
        """What is still needed from each node in turn."""
        taken = []
        for node in nodes:
            count = min(gpus, self.free.on_node[node].bit_count())
            taken.append((node, first_members(self.free.on_node[node], count)))
            gpus -= count
            if not gpus:
                return tuple(taken)
        return None

    def free_gpus(self, nodes: int) -> list[tuple[int, int]]:
        """Each as its node and its index there."""
        return [(node, gpu) for node in members(nodes) for gpu in members(self.free.on_node[node])]

    def best_fit(self, parts: Iterable[int], nodes: int) -> Allocation | None:
        """Each part on the fullest node that holds it."""
        taken = []
        for gpus in parts:
            for with_count in self.free.nodes_with[gpus:]:
                if fitting := with_count & nodes:
                    break
            else:
                return None
            node = (fitting & -fitting).bit_length() - 1
            nodes ^= 1 << node
            taken.append((node, first_members(self.free.on_node[node], gpus)))
        return tuple(taken)


def gather(gpus: Iterable[tuple[int, int]]) -> Allocation:
    by_node: dict[int, int] = defaultdict(int)
    for node, gpu in gpus:
        by_node[node] |= 1 << gpu
    return tuple(sorted(by_node.items()))


class Consolidated(Placement):
    """Best fit on the fewest nodes. It waits rather than spreads, as a job that asks Slurm for `-N` does."""

    def place(self, shape: Shape, nodes: int) -> Allocation | None:
        return self.best_fit(shape.parts, nodes)


class FirstFit(Placement):
    def place(self, shape: Shape, nodes: int) -> Allocation | None:
        return self.fill(members(nodes & ~self.free.nodes_with[0]), shape.gpus)


class Packed(Placement):
    """Best fit on one node, or else the emptiest nodes first. It spreads rather than waits."""

    def place(self, shape: Shape, nodes: int) -> Allocation | None:
        emptiest = (node for with_count in self.free.nodes_with[:0:-1] for node in members(with_count & nodes))
        return self.best_fit((shape.gpus,), nodes) or self.fill(emptiest, shape.gpus)


class Random(Placement):
    def place(self, shape: Shape, nodes: int) -> Allocation | None:
        gpus = self.free_gpus(nodes & ~self.free.nodes_with[0])
        return gather(self.chance.sample(gpus, shape.gpus)) if len(gpus) >= shape.gpus else None
