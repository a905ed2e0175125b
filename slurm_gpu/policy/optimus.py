"""Optimus (Peng et al., EuroSys 2018) for GPUs alone: each GPU goes to the job that it shortens most."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from slurm_gpu.policy.shortest import Srtf


class Stretchable(NamedTuple):
    """A job that can run on any number of GPUs."""

    work: float  # left to do, in the unit of `speeds`
    speeds: Sequence[float]  # on 1, 2, 3 ... GPUs, up to the most that it can use


class Elastic(Srtf):
    """An ordering that also decides how many GPUs each job gets. Slurm cannot resize a job, so it is only simulated."""

    needs_durations = True

    def allot(self, jobs: Sequence[Stretchable], gpus: int) -> list[int]:
        """How many of `gpus` each job gets."""
        raise NotImplementedError


class Optimus(Elastic):
    def allot(self, jobs: Sequence[Stretchable], gpus: int) -> list[int]:
        counts = [0] * len(jobs)
        served = heapq.nsmallest(gpus, range(len(jobs)), key=lambda index: jobs[index].work / jobs[index].speeds[0])
        gains: list[tuple[float, int]] = []

        def give_one(index: int) -> None:
            counts[index] = count = counts[index] + 1
            work, speeds = jobs[index]
            if count < len(speeds) and (gain := work / speeds[count - 1] - work / speeds[count]) > 0:
                heapq.heappush(gains, (-gain, index))

        for index in served:
            give_one(index)
        for _ in range(gpus - len(served)):
            if not gains:
                break
            give_one(heapq.heappop(gains)[1])
        return counts
