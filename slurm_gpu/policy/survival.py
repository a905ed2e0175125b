"""How long jobs run, learned as they run: for each band of age, the share of jobs that reached it and ended there.

A job counts in a band as soon as it has outlived it, so those still running weigh in as censored. Each band forgets
at its own pace, as new jobs reach it.
"""

import math
import struct
from base64 import b64decode, b64encode
from bisect import bisect_right
from collections.abc import Sequence

# Where each band of age begins, in seconds. The last entry is where the last band is taken to end.
EDGES = (0.0, *(30.0 * 2**step for step in range(19)))
BANDS = len(EDGES) - 1
# With nothing known, the longer a job has run the longer it is likely to go on.
UNINFORMED = tuple(max(0.15, 1 / (BANDS - band)) for band in range(BANDS))
_PACKING = struct.Struct(f"<{2 * BANDS}f")

Hazards = Sequence[float]  # for each band, the chance that a job that reaches it ends there


def band_of(seconds: float) -> int:
    return min(BANDS, bisect_right(EDGES, seconds)) - 1


class History:
    """Of one kind of job."""

    __slots__ = ("ended", "reached")

    def __init__(self, packed: str = "") -> None:
        counts = list(_PACKING.unpack(b64decode(packed))) if packed else [0.0] * 2 * BANDS
        self.reached, self.ended = counts[:BANDS], counts[BANDS:]

    def pack(self) -> str:
        return b64encode(_PACKING.pack(*self.reached, *self.ended)).decode()

    def add(self, band: int, ended: bool, keep: float) -> None:
        """What the band knew before is worth `keep` of what it was."""
        self.reached[band] = self.reached[band] * keep + 1
        self.ended[band] = self.ended[band] * keep + ended

    def hazards(self, broader: Hazards, worth_jobs: float) -> Hazards:
        """Leaning on those of a broader kind, which count as `worth_jobs` jobs."""
        return [
            (ended + worth_jobs * prior) / (reached + worth_jobs)
            for ended, reached, prior in zip(self.ended, self.reached, broader, strict=True)
        ]

    def busy_length(self) -> float:
        """The mean duration of the job that one finds running at a random moment."""
        alive, total, squares = 1.0, 0.0, 0.0
        for band, hazard in enumerate(self.hazards([0.5] * BANDS, 0.5)):
            middle, ending = (EDGES[band] + EDGES[band + 1]) / 2, alive * hazard if self.reached[band] else alive
            alive, total, squares = alive - ending, total + ending * middle, squares + ending * middle**2
        return squares / total


def typical_remaining(hazards: Hazards, band: int, limit: float, power: float) -> float:
    """A power mean of what is left. Below 1, `power` keeps a rare very long job from deciding it."""
    alive, total, begin = 1.0, 0.0, EDGES[band]
    below = 0.0
    for hazard, edge in zip(hazards[band:], EDGES[band + 1 :], strict=True):
        above = math.pow(max(1.0, min(edge, limit) - begin), power)
        total += alive * (1 - hazard / 2) * (above - below)
        alive, below = alive * (1 - hazard), above
        if edge >= limit:
            break
    return math.pow(total, 1 / power)


def seconds_per_completion(hazards: Hazards, band: int, limit: float, least_run: float, eviction: float) -> float:
    """The inverse of the Gittins index: run time for each job finished, giving up at the best moment.

    A job cannot be given up before `least_run`, and giving up costs `eviction` seconds.
    """
    alive, spent, best = 1.0, 0.0, math.inf
    for index in range(band, BANDS):
        begin, end, hazard = EDGES[index], EDGES[index + 1], hazards[index]
        if end >= limit:  # many jobs run right up to their limit
            return min(best, spent + alive * (1 - hazard / 4) * max(1.0, limit - begin))
        spent += alive * (1 - hazard / 2) * (end - begin)
        alive *= 1 - hazard
        if spent > best:
            break
        if end - EDGES[band] >= least_run and alive < 1:
            best = min(best, (spent + alive * eviction) / (1 - alive))
    return best if best < math.inf else spent
