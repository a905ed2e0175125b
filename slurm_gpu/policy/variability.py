"""PM-First and PAL (Jain et al., SC 2024): placement that gives the fastest GPUs to the jobs that care most."""

import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean, pstdev

from slurm_gpu.policy.free import Allocation, FreeGpus, Host, Shape, members
from slurm_gpu.policy.placement import Placement, gather


def slowdown(host: Host, gpu: int, job_class: str) -> float:
    """How many times longer a job of this class takes on this GPU."""
    measured = host.slowdowns.get(job_class) if host.slowdowns else None
    return (measured[gpu] if measured else 1.0) / host.speed


def bin_scores(scores: Sequence[float]) -> dict[float, float]:
    """Each score's bin, as the bin's mean: two bins by k-means, and one more for each far outlier."""
    limit = fmean(scores) + 3 * pstdev(scores)
    usual = sorted(score for score in scores if score <= limit)
    sums = [0.0, *accumulate(usual)]
    # In one dimension the best two clusters are found exactly, by trying each cut.
    cuts = [cut for cut in range(1, len(usual)) if usual[cut] > usual[cut - 1]]
    best = max(cuts, key=lambda cut: sums[cut] ** 2 / cut + (sums[-1] - sums[cut]) ** 2 / (len(usual) - cut), default=0)
    bins = {score: score for score in scores}
    for group in filter(None, (usual[:best], usual[best:])):
        bins |= dict.fromkeys(group, fmean(group))
    return bins


class PmFirst(Placement):
    """The free GPUs with the lowest binned scores, wherever they are."""

    sticky = False

    def __init__(self, free: FreeGpus, spread_penalty: float, chance: random.Random) -> None:
        super().__init__(free, spread_penalty, chance)
        self._bins: dict[str, list[tuple[float, dict[int, int]]]] = {}

    def pick_order(self, shape: Shape) -> str:
        return shape.job_class or "~"

    def place(self, shape: Shape, nodes: int) -> Allocation | None:
        found = self.fastest(shape, nodes)
        return found and found[1]

    def fastest(self, shape: Shape, nodes: int) -> tuple[float, Allocation] | None:
        """With the score of the slowest bin that it needs."""
        taken: list[tuple[int, int]] = []
        for score, by_node in self.bins(shape.job_class):
            offers = [
                (abs(idle.bit_count() - shape.gpus), node, idle)
                for node, gpus in by_node.items()
                if (idle := gpus & self.free.on_node[node]) and nodes >> node & 1
            ]
            for _, node, idle in sorted(offers):
                taken += [(node, gpu) for gpu in members(idle)]
                if len(taken) >= shape.gpus:
                    return score, gather(taken[: shape.gpus])
        return None

    def bins(self, job_class: str) -> list[tuple[float, dict[int, int]]]:
        """Fastest first: each bin's score, and its GPUs on each node."""
        if job_class not in self._bins:
            scores = {
                (node, gpu): slowdown(host, gpu, job_class)
                for node, host in enumerate(self.free.hosts)
                for gpu in range(host.gpus)
            }
            bin_of = bin_scores(list(scores.values()))
            bins = defaultdict(list)
            for gpu, score in scores.items():
                bins[bin_of[score]].append(gpu)
            self._bins[job_class] = [(score, dict(gather(bins[score]))) for score in sorted(bins)]
        return self._bins[job_class]


class Pal(PmFirst):
    """As PM-First, but a job that fits one node stays on one unless spreading is faster even with its penalty."""

    def place(self, shape: Shape, nodes: int) -> Allocation | None:
        spread = self.fastest(shape, nodes)
        if spread is None or not 1 < shape.gpus < len(self.free.nodes_with):
            return spread and spread[1]
        good_enough: dict[int, int] = defaultdict(int)
        for score, by_node in self.bins(shape.job_class):
            if score > spread[0] * self.spread_penalty:
                break
            for node, gpus in by_node.items():
                good_enough[node] |= gpus & self.free.on_node[node] if nodes >> node & 1 else 0
            if roomy := [node for node, gpus in good_enough.items() if gpus.bit_count() >= shape.gpus]:
                _, _, node, chosen = min(self._best_on(node, good_enough[node], shape) for node in roomy)
                return gather((node, gpu) for gpu in chosen)
        return spread[1]

    def _best_on(self, node: int, gpus: int, shape: Shape) -> tuple[float, int, int, list[int]]:
        scored = sorted((slowdown(self.free.hosts[node], gpu, shape.job_class), gpu) for gpu in members(gpus))
        return scored[shape.gpus - 1][0], len(scored), node, [gpu for _, gpu in scored[: shape.gpus]]
