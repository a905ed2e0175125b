"""What the three models share: the clock, and what starting, stopping and finishing do to a job."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from random import Random
from typing import Any

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.errors import UserError
from slurm_gpu.model import Job, Request, Run, Slot, State, Terms
from slurm_gpu.policy.free import Allocation, Host, Shape, members
from slurm_gpu.policy.registry import find_ordering, find_placement
from slurm_gpu.policy.round import Scheduler
from slurm_gpu.policy.variability import slowdown
from slurm_gpu.sim.pool import Pool
from slurm_gpu.sim.scenario import Scenario
from slurm_gpu.sim.task import Outcome, Stay, Task
from slurm_gpu.sim.workload import TraceJob, Workload
from slurm_gpu.slurm.reading import family_of
from slurm_gpu.text import printable

Progress = Callable[[float], None]  # the share of jobs done


class Engine:
    def __init__(self, workload: Workload, hosts: Sequence[Host], scenario: Scenario) -> None:
        self.scenario = scenario
        ordering = find_ordering(scenario.policy)
        settings = scenario.settings._replace(preempt=scenario.preempt_share > 0)
        if not any(job.user or job.account for job in workload.jobs):
            settings = settings._replace(owner="none")
        self.scheduler = Scheduler(self.adjust(settings), ordering)
        self.settings, self.ordering = self.scheduler.settings, self.scheduler.ordering
        self.tell_durations = ordering.needs_durations or (ordering.takes_durations and scenario.model != "slurm")

        by_pool = defaultdict(list)
        for host in hosts:
            by_pool[host.pool].append(host)
        placement, chance = find_placement(scenario.placement), Random(f"placement {scenario.seed}")
        self.pools = {name: Pool(own, placement, scenario.spread_penalty, chance) for name, own in by_pool.items()}
        self._named_pools = {name: self.pools[host.pool] for host in hosts for name in (host.pool, *host.partitions)}
        if len(self.pools) == 1:
            self._named_pools[""] = self.pools[hosts[0].pool]
        self._any_pool = self.pools.get("")
        self.skipped: Counter[str] = Counter()
        self.jobs = [job for job in workload.jobs if self._can_run(job)]

        self.now = 0.0
        self.active: dict[str, Task] = {}
        self.outcomes: dict[int, Outcome] = {}
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._serial = count()
        self._requests: dict[Request, tuple[Request, int]] = {}
        self._slots: dict[tuple[str, int], Slot] = {}
        self._opt_in = Random(f"opt in {scenario.seed}")
        self._tracked_left = sum(map(self._is_tracked, self.jobs))

    def adjust(self, settings: SchedulerSettings) -> SchedulerSettings:
        """The settings as this model applies them."""
        return settings

    def describe(self) -> dict[str, Any]:
        """What was really run."""
        scenario, settings = self.scenario, self.settings
        admission = f"{settings.admission_factor:g}x" if settings.admission == "load" else settings.admission
        return {
            "mode": None,
            "admission": "all" if self.scheduler.admission.accepts_all else admission,
            "placement": scenario.placement,
            "sticky": True,
            "preempt_share": scenario.preempt_share if settings.preempt else 0.0,
            "load": scenario.load,
            "jobs_per_hour": scenario.jobs_per_hour,
        }

    def arrived(self, task: Task) -> None:
        raise NotImplementedError

    def finished(self, task: Task) -> None:
        raise NotImplementedError

    def react(self) -> None:
        """Called once at each moment at which anything happened."""

    def noticed(self, time: float) -> float:
        """When the scheduler learns of an arrival or an end that happens at `time`."""
        return time

    def run(self, progress: Progress | None = None) -> list[Outcome]:
        total = self._tracked_left
        if not total:
            reasons = "".join(f"; {jobs} {reason}" for reason, jobs in self.skipped.items())
            raise UserError(f"no {'tracked ' if self.scenario.tracked else ''}job can run on this cluster{reasons}")
        events, arrivals = self._events, self._arrivals()
        due, task = next(arrivals)
        for moment in count():
            if not self._tracked_left:
                break
            self.now = now = min(due, events[0][0]) if events else due
            if now == math.inf:
                raise UserError(f"{len(self.active)} jobs wait on an idle cluster: a policy never lets them start")
            while events and events[0][0] == now:
                _, _, action, arguments = heapq.heappop(events)
                action(*arguments)
            while task and due == now:
                self.active[task.job.id] = task
                self.arrived(task)
                due, task = next(arrivals)
            self.react()
            if progress and not moment & 1023:
                progress(1 - self._tracked_left / total)
        for task in self.active.values():
            if task.allocation:
                self.vacate(task)
            self._record(task, None)
        return [self.outcomes[index] for index in range(len(self.outcomes))]

    def at(self, time: float, action: Callable[..., None], *arguments: Any) -> None:
        heapq.heappush(self._events, (time, next(self._serial), action, arguments))

    def start(self, task: Task, allocation: Allocation) -> None:
        task.pool.free.take(allocation)
        task.pool.running[task] = None
        restart = self.settings.restart_seconds if task.preemptions else 0.0
        self.occupy(task, allocation, self.now + restart)
        slots = tuple([self._slot(task.pool.hosts[node], gpus.bit_count()) for node, gpus in allocation])
        job = task.job
        run = Run(self.now, None, 0.0, slots)
        task.job = job = Job(job.id, job.request, State.RUNNING, job.submit, job.eligible, job.restarts, run)
        self.scheduler.observe(job, self.now)

    def occupy(self, task: Task, allocation: Allocation, working_from: float) -> None:
        """Begin a stay on GPUs that are already taken for it."""
        task.allocation, task.placed, task.working_from = allocation, self.now, working_from
        task.gpus = task.shape.gpus
        task.pace = self.pace(task)
        self.at(self.noticed(working_from + task.work / task.pace), self._finish, task, task.turn)

    def pace(self, task: Task) -> float:
        """A job runs at the speed of its slowest GPU, and slower still on more nodes than it needs."""
        pool, shape = task.pool, task.shape
        if pool.uniform:
            return 1.0
        worst = max(
            slowdown(pool.hosts[node], gpu, shape.job_class) for node, gpus in task.allocation for gpu in members(gpus)
        )
        return 1 / (worst * (self.scenario.spread_penalty if len(task.allocation) > len(shape.parts) else 1.0))

    def vacate(self, task: Task) -> None:
        """End a stay, keeping the work done. The GPUs are the caller's to release."""
        if self.now > task.placed or not task.stays:
            task.stays.append(Stay(task.placed, self.now, task.gpus, task.allocation))
        task.lost += (min(self.now, task.working_from) - task.placed) * task.gpus
        task.work = max(0.0, task.work_left(self.now))
        task.allocation = ()
        task.turn += 1

    def stop(self, task: Task, state: State) -> None:
        task.pool.free.release(task.allocation)
        del task.pool.running[task]
        self.vacate(task)
        job = task.job
        assert job.run is not None
        run = Run(job.run.start, self.now, 0.0, job.run.slots)
        self.scheduler.observe(Job(job.id, job.request, state, job.submit, job.eligible, job.restarts, run), self.now)

    def evict(self, task: Task) -> None:
        self.stop(task, State.COMPLETING)
        job = task.job
        task.preemptions += 1
        task.line = -1 - task.index
        task.job = Job(job.id, job.request, State.PENDING, self.now, self.now, task.preemptions)
        self.scheduler.ledger.records[job.id].evictions += 1

    def _finish(self, task: Task, turn: int) -> None:
        if turn == task.turn:
            self.stop(task, State.ENDED)
            del self.scheduler.ledger.records[task.job.id], self.active[task.job.id]
            self._tracked_left -= self._record(task, self.now).tracked
            self.finished(task)

    def _record(self, task: Task, end: float | None) -> Outcome:
        spec, nodes = task.spec, len(task.shape.parts)
        self.outcomes[task.index] = outcome = Outcome(
            spec, task.pool.name, tuple(task.stays), end, task.preemptions, task.lost, nodes, self._is_tracked(spec)
        )
        return outcome

    def _arrivals(self) -> Iterator[tuple[float, Task | None]]:
        share = self.scenario.preempt_share if self.settings.preempt else 0.0
        terms = Terms(grace=min(self.settings.default_grace_seconds, self.settings.max_grace_seconds))
        for index, spec in enumerate(self.jobs):
            pool = self._pool_of(spec)
            assert pool is not None
            shape = pool.shape_of(spec)
            assert shape is not None
            request, line = self._request(spec, pool, shape, terms if self._opt_in.random() < share else None)
            job = Job(str(index), request, State.PENDING, spec.submit, spec.submit)
            yield self.noticed(spec.submit), Task(index, spec, job, line, shape, pool)
        yield math.inf, None

    def _request(self, spec: TraceJob, pool: Pool, shape: Shape, terms: Terms | None) -> tuple[Request, int]:
        request = Request(
            spec.user,
            spec.gpus,
            pool.name,
            shape.gpu_type,
            spec.account,
            family=family_of(printable(spec.name)),
            array=spec.array,
            time_limit=spec.time_limit,
            terms=terms,
            parts=shape.parts,
            duration=spec.duration if self.tell_durations else None,
        )
        if len(self._requests) > 100_000:  # forgetting only costs a like job a new line
            self._requests.clear()
        return self._requests.setdefault(request, (request, next(self._serial)))

    def _slot(self, host: Host, gpus: int) -> Slot:
        key = host.name, gpus
        return self._slots.get(key) or self._slots.setdefault(key, Slot(host.name, gpus, host.gpu_type))

    def _pool_of(self, job: TraceJob) -> Pool | None:
        """A pool with no name takes the jobs that no other does."""
        return self._named_pools.get(job.pool, self._any_pool)

    def _can_run(self, job: TraceJob) -> bool:
        pool = self._pool_of(job)
        if pool is None:
            self.skipped[f"in a pool that the cluster lacks ({job.pool or 'none named'})"] += 1
        elif pool.shape_of(job) is not None:
            return True
        elif job.gpu_type in pool.free.nodes_of_type or len(pool.free.nodes_of_type) == 1:
            self.skipped["too big for the cluster"] += 1
        else:
            self.skipped[f"for a GPU type that the pool lacks ({job.gpu_type})"] += 1
        return False

    def _is_tracked(self, job: TraceJob) -> bool:
        if self.scenario.tracked is None:
            return True
        number = job.id.partition("_")[0].partition("+")[0]
        return number.isdecimal() and self.scenario.tracked[0] <= int(number) <= self.scenario.tracked[1]
