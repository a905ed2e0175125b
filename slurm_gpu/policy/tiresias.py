"""Tiresias (Gu et al., NSDI 2019): attained service cut into a few queues, and its Gittins variant."""

import math
from bisect import bisect_right
from collections import deque
from itertools import accumulate
from typing import Any

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.model import Job
from slurm_gpu.policy.ledger import Ledger
from slurm_gpu.policy.ordering import Las

_BEFORE_ANY_ARRIVAL = 1e11


class Tiresias(Las):
    """Queues keep jobs from swapping places all the time, as they do under plain LAS."""

    def __init__(self, settings: SchedulerSettings, ledger: Ledger) -> None:
        super().__init__(settings, ledger)
        self.thresholds = sorted(settings.queue_thresholds)
        self.service = ledger.service
        if settings.promote_ratio < math.inf:
            self.service, self.steady = self._service_since_promotion, False

    def rank(self, job: Job, now: float) -> float:
        return bisect_right(self.thresholds, self.service(job, now))

    def turn(self, job: Job) -> float:
        """Jobs go by first start, and those that never started follow by arrival."""
        record = self.ledger.records.get(job.id)
        return record.first_start - _BEFORE_ANY_ARRIVAL if record else job.submit

    def seconds_to_demotion(self, job: Job, now: float) -> float:
        if not self.steady:  # the owner's other jobs, or a promotion, can change the order at any time
            return 0.0
        service = self.service(job, now)
        queue = bisect_right(self.thresholds, service)
        return (self.thresholds[queue] - service) / job.request.gpus if queue < len(self.thresholds) else math.inf

    def explain(self, job: Job, now: float) -> str:
        queue = f"queue {int(self.rank(job, now)) + 1} of {len(self.thresholds) + 1}"
        if self.service(job, now) < self.ledger.service(job, now):
            return f"A long wait promoted it, and its service since then puts it in {queue}."
        return f"{self._describe_service(job, now)}, which puts it in {queue}."

    def _service_since_promotion(self, job: Job, now: float) -> float:
        """The paper's promote knob, worked out from the job's runs so that it needs no state of its own."""
        record = self.ledger.records.get(job.id)
        if record is None or not self.thresholds:
            return self.ledger.service(job, now)
        owners = self.ledger.owner_service(job.request, now)
        service = ran = waited = 0.0
        runs = sorted(record.runs.values(), key=lambda charge: charge.begin)
        for charge, resumed in zip(runs, [*(later.begin for later in runs[1:]), now], strict=True):
            end = now if charge.end is None else charge.end
            ran += end - charge.begin
            service += (end - charge.begin) * charge.rate
            waited += resumed - end
            demoted = service + owners >= self.thresholds[0]
            if demoted and resumed > end and waited >= self.settings.promote_ratio * ran:
                service = ran = waited = owners = 0.0
        return service + owners


class TiresiasGittins(Tiresias):
    """Within a queue, the job likeliest to finish there per GPU-second goes first. The last queue goes by service."""

    SAMPLES = 2000
    REFIT_EVERY = 20

    def __init__(self, settings: SchedulerSettings, ledger: Ledger) -> None:
        super().__init__(settings, ledger)
        self.steady = False
        self.samples: deque[float] = deque(maxlen=self.SAMPLES)
        self._fit()

    def rank(self, job: Job, now: float) -> float:
        service = self.service(job, now)
        queue = bisect_right(self.thresholds, service)
        if queue == len(self.thresholds):
            return queue + service / (service + 1e6)
        quantum = self.thresholds[queue]
        return queue + 0.999 / (1 + quantum * self.index(service, quantum))

    def index(self, service: float, quantum: float) -> float:
        """Pr(it ends within `quantum` more GPU-seconds) / E[GPU-seconds spent on finding out]."""
        first, last = bisect_right(self._sizes, service), bisect_right(self._sizes, service + quantum)
        ending = last - first
        spent = self._sums[last] - self._sums[first] - ending * service + (len(self._sizes) - last) * quantum
        return ending / spent if ending and spent > 0 else 0.0

    def learn(self, job: Job, now: float) -> None:
        self.samples.append(self.ledger.job_service(job, now))
        self._unfitted += 1
        if self._unfitted * self.REFIT_EVERY >= len(self.samples):
            self._fit()

    def dump(self) -> Any:
        return list(self.samples)

    def restore(self, data: Any) -> None:
        self.samples = deque(data or (), maxlen=self.SAMPLES)
        self._fit()

    def _fit(self) -> None:
        self._sizes = sorted(self.samples)
        self._sums = [0.0, *accumulate(self._sizes)]
        self._unfitted: int = 0
