"""Slurm's side of the queue: its fair-share, and a pool's pending jobs in priority order."""

import heapq
import math
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterator, Mapping

from slurm_gpu.policy.free import Shape
from slurm_gpu.policy.ledger import Usage
from slurm_gpu.sim.scenario import Site
from slurm_gpu.sim.task import Task


class FairTree:
    """Slurm's default algorithm for users with equal shares: evenly spaced priorities, the least used highest."""

    def __init__(self, users: Collection[str], site: Site) -> None:
        self.site = site
        self._usage = {user: Usage() for user in users}
        self._decay = math.log(2) / site.fairshare_half_life
        self._period = -1.0
        self._priorities: dict[str, float] = {}

    def charge(self, user: str, gpus: float, now: float) -> None:
        """The user holds `gpus` more from now on."""
        self._usage[user].change_rate(now, gpus, self._decay)

    def priorities(self, now: float) -> Mapping[str, float]:
        period = now // self.site.fairshare_seconds
        if period != self._period:
            self._period, moment = period, period * self.site.fairshare_seconds
            step, last, priority = self.site.fairshare_weight / len(self._usage), None, 0.0
            by_usage = sorted([(usage.at(moment, self._decay), user) for user, usage in self._usage.items()])
            for place, (used, user) in enumerate(by_usage):
                if used != last:
                    last, priority = used, self.site.fairshare_weight - place * step
                self._priorities[user] = priority
        return self._priorities


class Pending:
    """One pool's jobs that are eligible to start."""

    def __init__(self) -> None:
        self.by_user: dict[str, OrderedDict[Task, int]] = {}  # each with its place in order of submission
        self.site_factors: dict[Task, int] = {}
        self.limits: dict[Shape, Counter[float]] = {}  # the time limits that jobs of each shape have
        self._submitted = 0

    def add(self, task: Task) -> None:
        self._submitted += 1
        self.by_user.setdefault(task.spec.user, OrderedDict())[task] = self._submitted
        if task.shape not in self.limits:
            self.limits[task.shape] = Counter()
        self.limits[task.shape][task.spec.time_limit or math.inf] += 1

    def remove(self, task: Task) -> None:
        self.site_factors.pop(task, None)
        user, limits, limit = task.spec.user, self.limits[task.shape], task.spec.time_limit or math.inf
        del self.by_user[user][task]
        if not self.by_user[user]:
            del self.by_user[user]
        limits[limit] -= 1
        if not limits[limit]:
            limits.pop(limit)
            if not limits:
                del self.limits[task.shape]

    def in_order(self, shares: Mapping[str, float]) -> Iterator[Task]:
        """Highest priority first. Nothing may be added or removed meanwhile."""
        factors, by_user = self.site_factors, self.by_user
        heap: list[tuple[float, int, Task, Iterator[tuple[Task, int]] | None]] = [
            (-factor - shares[task.spec.user], by_user[task.spec.user][task], task, None)
            for task, factor in factors.items()
        ]
        for user, own in by_user.items():
            rest = iter(own.items())
            task, place = next(rest)
            heap.append((-shares[user], place, task, rest))
        heapq.heapify(heap)
        while heap:
            priority, _, task, others = heapq.heappop(heap)
            if others is None or task not in factors:
                yield task
            if others and (following := next(others, None)):
                heapq.heappush(heap, (priority, following[1], following[0], others))
