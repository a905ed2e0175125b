"""The plan that Slurm's backfill pass makes: whole nodes, kept for blocked jobs from when time limits free them."""

import math
from bisect import bisect_right
from collections.abc import Sequence

from slurm_gpu.policy.free import Shape, first_members
from slurm_gpu.sim.pool import Pool
from slurm_gpu.sim.scenario import Site


class Timeline:
    """A job whose start cannot be foreseen within the window gets no reservation, so any job that fits may pass it."""

    def __init__(self, pool: Pool, now: float, site: Site) -> None:
        self.pool, self.now, self.site = pool, now, site
        self._reservations: list[tuple[float, float, int]] = []  # start, end and nodes
        self._earliest: dict[tuple[Shape, float], float] = {}
        self._moments: list[float] = []  # when a reservation could start
        self.forget_running()

    def forget_running(self) -> None:
        """Call it when a job has started."""
        self._ends: list[float] | None = None
        self._roomy: dict[int, list[int]] = {}

    def unreserved(self, start: float, limit: float) -> int:
        end, nodes = start + limit, 0
        for reserved_from, reserved_until, reserved in self._reservations:
            if reserved_from < end and start < reserved_until:
                nodes |= reserved
        return ~nodes

    def reserve(self, shape: Shape, limit: float) -> bool:
        """Keep nodes for a job that cannot start now. False if it has no start in the window."""
        ends = self._foreseen_ends()
        earliest = self._earliest.get((shape, limit), self.now)  # reservations only add up, so it is never sooner
        for start in self._moments[bisect_right(self._moments, earliest - 1e-6) :]:
            step = bisect_right(ends, start)
            usable = self.pool.free.nodes_of_type[shape.gpu_type]
            if (self._nodes_with(shape.parts[-1])[step] & usable).bit_count() < len(shape.parts):
                continue
            if nodes := self._choose(shape.parts, step, usable & self.unreserved(start, limit)):
                self._earliest[shape, limit] = start
                # Slurm rounds both ends down, so a job cannot slip in that would end just before the start.
                begin = start - start % self.site.backfill_resolution
                end = max(start + 1, begin + limit)
                self._reservations.append((begin, end, nodes))
                if end < self.now + self.site.backfill_window and end not in self._moments:
                    self._moments.insert(bisect_right(self._moments, end), end)
                return True
        self._earliest[shape, limit] = math.inf
        return False

    def _choose(self, parts: Sequence[int], step: int, usable: int) -> int:
        chosen = 0
        for gpus in sorted(set(parts), reverse=True):
            offered, wanted = self._nodes_with(gpus)[step] & usable & ~chosen, parts.count(gpus)
            if offered.bit_count() < wanted:
                return 0
            chosen |= first_members(offered, wanted)
        return chosen

    def _foreseen_ends(self) -> list[float]:
        if self._ends is None:
            horizon = self.now + self.site.backfill_window
            self._leaving = sorted(
                (max(end, self.now + 1), task.allocation)
                for task in self.pool.running
                if task.spec.time_limit and (end := task.placed + task.spec.time_limit) < horizon
            )
            self._ends = [end for end, _ in self._leaving]
            self._moments = sorted({*self._moments, *self._ends})
        return self._ends

    def _nodes_with(self, gpus: int) -> list[int]:
        """The nodes with that many free GPUs: now, and after each foreseen end."""
        if gpus not in self._roomy:
            free = list(self.pool.free.on_node)
            nodes = sum(self.pool.free.nodes_with[gpus:])
            self._roomy[gpus] = steps = [nodes]
            for _, allocation in self._leaving:
                for node, held in allocation:
                    free[node] |= held
                    nodes |= (free[node].bit_count() >= gpus) << node
                steps.append(nodes)
        return self._roomy[gpus]
