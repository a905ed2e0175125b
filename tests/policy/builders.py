"""Short ways to write jobs, nodes and rounds."""

from collections import defaultdict

from hypothesis import HealthCheck, Phase, settings

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.model import Job, Node, Request, Run, Slot, Snapshot, State, Terms
from slurm_gpu.policy.ladder import leading_ladder
from slurm_gpu.policy.registry import find_ordering
from slurm_gpu.policy.round import Scheduler

HOUR, DAY = 3600.0, 86400.0
LADDER = leading_ladder(0)


def seeded(examples):
    """With no shrinking, which can take minutes."""
    return settings(
        phases=[Phase.generate],
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def scheduler(policy="tiresias", **changes):
    return Scheduler(SchedulerSettings(**changes), find_ordering(policy))


def waiting(job_id, user="ann", gpus=1, submit=0.0, **request):
    request.setdefault("parts", (gpus,))
    return Job(str(job_id), Request(user, gpus, **request), State.PENDING, submit, submit)


def running(job_id, user="ann", start=0.0, on=None, gpu_type="", cpus=0, **request):
    """`on` has its GPUs by node. It has opted in unless `terms` says otherwise."""
    slots = tuple(Slot(name, gpus, gpu_type, cpus) for name, gpus in (on or {"n1": 1}).items())
    request.setdefault("terms", Terms())
    job = waiting(job_id, user, sum(slot.gpus for slot in slots), start, gpu_type=gpu_type, **request)
    return job._replace(state=State.RUNNING, run=Run(start, slots=slots))


def ended(job, end):
    return job._replace(state=State.ENDED, run=job.run._replace(end=end))


def requeued(job, at):
    return job._replace(state=State.PENDING, run=None, submit=at, eligible=at, restarts=job.restarts + 1)


def node(name, gpus=4, free=0, gpu_type="", pool="", **rest):
    return Node(name, pool, {gpu_type: gpus}, {gpu_type: free}, **rest)


def lines(jobs):
    by_request = defaultdict(list)
    for job in jobs:
        by_request[job.request, job.restarts and job.id].append(job)
    return list(by_request.values())


def plan(sched, now, jobs, started=(), nodes=(), current=None, ceilings=None, **options):
    for job in started:
        sched.observe(job, now)
    snapshot = Snapshot(now, lines(jobs), started, nodes, ceilings=ceilings or {})
    return sched.plan(snapshot, LADDER, current or {}, **options)


def order(sched, now, jobs, **rest):
    return [job.id for job in plan(sched, now, jobs, **rest).front]


def victims(made):
    return {eviction.job.id: {victim.id for victim in eviction.victims} for eviction in made.evictions}


def teach(sched, user, seconds, times, start=0.0, **request):
    """Run jobs one after another, and return when the last ended."""
    for _ in range(times):
        job = running(f"past {user} {start}", user, start, **request)
        start += seconds
        sched.observe(ended(job, start), start)
    return start
