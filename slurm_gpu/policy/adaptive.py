"""The job that is likely to be over soonest goes first, as judged from how like jobs have gone."""

import math
from typing import Any, NamedTuple

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.model import Job, Request
from slurm_gpu.policy.forecast import Forecast
from slurm_gpu.policy.ledger import Ledger
from slurm_gpu.policy.survival import Hazards, seconds_per_completion, typical_remaining
from slurm_gpu.policy.tiresias import Tiresias
from slurm_gpu.text import span


class Outlook(NamedTuple):
    """What has been worked out for one owner's jobs, kept until there is news of them."""

    ageing: float
    hazards: dict[tuple[object, ...], Hazards]
    seconds: dict[tuple[object, ...], float]


class Adaptive(Tiresias):
    """It is Tiresias until it has history."""

    ages = True

    LEAST_HISTORY = 30  # jobs ended
    # Wide jobs are charged less than their GPUs: a chance to start one is rare, and narrow ones backfill anyway.
    WIDTH_POWER = 0.5
    CHANCE_POWER = 4.0
    MEAN_POWER = 0.3
    # Waits are measured against the busy length, so that ageing suits a cluster of hours and one of weeks alike.
    PATIENCE = 1.0
    PROMOTION = 4.0
    MOST_AGEING = 100.0
    FAIRNESS_POWER = 3.0
    # Forecasts are rough, so an eviction must promise this many times the completions that it puts off.
    EVICTION_MARGIN = 2.0
    REVIEW_SECONDS, REVIEW_NEWS = 3600.0, 500

    def __init__(self, settings: SchedulerSettings, ledger: Ledger) -> None:
        super().__init__(settings, ledger)
        self.steady = False
        self.forecast = Forecast(ledger, self._take_news)
        self.informed = False
        self._outlooks: dict[str, Outlook] = {}  # by user or account, whichever a job's history goes by
        self._by_account = settings.owner == "account"
        self._patience = self._usual_service = math.inf
        self._review_at, self._news = 0.0, 0

    def rank(self, job: Job, now: float) -> float:
        if not self.informed:
            return super().rank(job, now)
        seconds, ageing = self._judge(job, now)
        return math.pow(job.request.gpus, self.WIDTH_POWER) * seconds * math.exp(-ageing)

    def queue_rank(self, job: Job, now: float) -> float:
        """With no time limits Slurm keeps no nodes for a wide job, which must take its chance when they come free.

        Standing first costs the others little, as backfill starts them while it does not fit.
        """
        rank, nodes = self.rank(job, now), len(job.request.parts)
        takes_chances = nodes > 1 and job.request.time_limit is None and self.informed
        return rank / math.pow(nodes, self.CHANCE_POWER) if takes_chances else rank

    def turn(self, job: Job) -> float:
        return self.ledger.arrival(job) if self.informed else super().turn(job)

    def eviction_cost(self, job: Job, rank: float, wasted_gpu_seconds: float) -> float:
        """Jobs finished a second. One long job is cheap to stop however wide it is, and eight short ones are dear."""
        return math.pow(job.request.gpus, self.WIDTH_POWER) / rank if self.informed else wasted_gpu_seconds

    def is_worth(self, job: Job, rank: float, cost: float) -> bool:
        return not self.informed or rank <= 0 or cost * self.EVICTION_MARGIN < self.eviction_cost(job, rank, 0.0)

    def explain(self, job: Job, now: float) -> str:
        if not self.informed:
            ended = f"Only {self.forecast.jobs_ended} of the {self.LEAST_HISTORY} jobs needed for a forecast have ended"
            return f"{ended}, so it is ranked as by tiresias: i{super().explain(job, now)[1:]}"
        seconds, ageing = self._judge(job, now)
        record = self.ledger.records.get(job.id)
        source = self.forecast.source(job.request, record.studied if record else 0)
        text = f"It is predicted to need about {span(seconds)}{' more' if record else ''}, going by {source}"
        if ageing > 0.1:
            text += f", and its wait counts as dividing that by {math.exp(ageing):.3g}"
        if job.run is None and self.queue_rank(job, now) < self.rank(job, now):
            return f"{text}; it is moved up, because Slurm keeps no nodes for a multi-node job with no time limit."
        return f"{text}; short and narrow jobs go first."

    def watch(self, job: Job, now: float) -> None:
        self.forecast.follow(job, now)

    def learn(self, job: Job, now: float) -> None:
        self.forecast.add_ended(job, now)
        self.informed = self.forecast.jobs_ended >= self.LEAST_HISTORY

    def dump(self) -> Any:
        return self.forecast.dump()

    def restore(self, data: Any) -> None:
        self.forecast.restore(data)
        self.informed = self.forecast.jobs_ended >= self.LEAST_HISTORY
        self._review_at = 0.0

    def _judge(self, job: Job, now: float) -> tuple[float, float]:
        """The seconds that it is predicted to need, and the logarithm of what its wait divides them by."""
        due, request = self.forecast.due, job.request
        if due and due[0][0] <= now:
            self.forecast.catch_up(now)
        if now >= self._review_at:
            self._review(now)
        outlook = self._outlooks.get(request.account if self._by_account else request.user) or self._look(request, now)
        record = self.ledger.records.get(job.id)
        if record is None:
            band, waited, left = 0, now - max(job.submit, job.eligible), math.inf
            limit, evictable = request.time_limit or math.inf, request.terms is not None
        else:
            band, waited = record.studied, record.waited + (0.0 if job.run else now - job.eligible)
            left = self.ledger.time_left(job, now, request.time_limit) if request.time_limit else math.inf
            # A job that requeues itself starts its limit afresh.
            limit = request.time_limit if request.time_limit and job.restarts <= record.evictions else math.inf
            evictable = request.terms is not None and record.evictions < self.settings.max_preemptions_per_job
        key = request.gpus, request.time_limit, request.family, band, limit, evictable
        seconds = outlook.seconds.get(key)
        if seconds is None:
            hazards = outlook.hazards.get(key[:3]) or outlook.hazards.setdefault(
                key[:3], self.forecast.hazards(request)
            )
            seconds = outlook.seconds[key] = self._predict(hazards, band, limit, evictable)
        if left < seconds:
            seconds = max(1.0, left)
        age = waited / self._patience if waited > 0 else 0.0
        return seconds, outlook.ageing * min(self.MOST_AGEING, age * age)

    def _predict(self, hazards: Hazards, band: int, limit: float, evictable: bool) -> float:
        """A job that can be evicted is worth a try, as a wrong guess can be undone."""
        if evictable and self.settings.preempt:
            eviction = self.settings.restart_seconds + self.settings.default_grace_seconds
            return max(1.0, seconds_per_completion(hazards, band, limit, self.settings.min_run_seconds, eviction))
        return max(1.0, typical_remaining(hazards, band, limit, self.MEAN_POWER))

    def _look(self, request: Request, now: float) -> Outlook:
        """A heavy owner's jobs age slowly, so when waits grow long the order turns into fair-share."""
        share = self.ledger.owner_service(request, now) / self._usual_service
        outlook = Outlook(2 / (1 + math.pow(share, self.FAIRNESS_POWER)) if share else 2.0, {}, {})
        self._outlooks[request.account if self._by_account else request.user] = outlook
        return outlook

    def _take_news(self, request: Request) -> None:
        self._outlooks.pop(request.account if self._by_account else request.user, None)
        self._news += 1
        if self._news >= min(self.REVIEW_NEWS, self.forecast.jobs_ended // 4):
            self._review_at = 0.0

    def _review(self, now: float) -> None:
        """Take in what has changed for everybody."""
        self._outlooks.clear()
        self._review_at, self._news = now + self.REVIEW_SECONDS, 0
        busy_length = self.forecast.histories[()].busy_length()
        self._patience = self.PATIENCE * busy_length
        self.ledger.postpone_promotion(self.PROMOTION * busy_length)
        services = [usage.at(now, self.ledger.decay) for usage in self.ledger.owners.values()]
        # Weighted by service, so that any number of idle accounts leaves it the same.
        self._usual_service = sum(used * used for used in services) / sum(services) if sum(services) > 1 else math.inf
