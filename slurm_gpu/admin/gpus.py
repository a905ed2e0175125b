"""Every GPU of the cluster as its node last reported it, with the jobs on it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

from slurm_gpu.model import Snapshot, State
from slurm_gpu.slurm import extra
from slurm_gpu.slurm.records import NodeFacts
from slurm_gpu.text import span

UNREPORTED = "unreported"
_MAX_JOBS_NAMED = 5


class GpuRow(NamedTuple):
    node: str
    gpu: int
    type: str  # empty on a node of several types, where Slurm does not tell
    uuid: str
    model: str
    health: str
    note: str
    jobs: tuple[str, ...]
    users: tuple[str, ...]


def gpu_rows(nodes: Iterable[NodeFacts], snapshot: Snapshot) -> list[GpuRow]:
    holders: dict[tuple[str, int], dict[str, str]] = defaultdict(dict)
    for job in snapshot.started:
        for slot in job.run.slots if job.run and job.state is not State.ENDED else ():
            for index in slot.indices:
                holders[slot.node, index][job.id] = job.request.user
    rows = []
    for node in sorted(nodes, key=lambda node: (len(node.name), node.name)):
        report = extra.parse_report(node.extra)
        gpu_type = next(iter(node.gpus)) if len(node.gpus) == 1 else ""
        for index in range(sum(node.gpus.values())):
            gpu = report.gpus[index] if report and index < len(report.gpus) else extra.GpuReport("", "", UNREPORTED)
            if report and _is_stale(report, snapshot.time):
                gpu = gpu._replace(health=UNREPORTED, note=f"{gpu.health} {span(snapshot.time - report.time)} ago")
            jobs = holders.get((node.name, index), {})
            rows.append(GpuRow(node.name, index, gpu_type, *gpu, tuple(jobs), tuple(dict.fromkeys(jobs.values()))))
    return rows


def _is_stale(report: extra.NodeReport, now: float) -> bool:
    return now - report.time > extra.STALE_SECONDS


def reporting_problems(nodes: Iterable[NodeFacts], now: float) -> list[str]:
    """GPU nodes whose health is not known or not acted on, each with the fix."""
    affected = defaultdict(list)
    for node in nodes:
        report = extra.parse_report(node.extra)
        if not node.gpus or "powered_down" in node.state:
            continue
        if extra.is_foreign(node.extra):
            problem = "cannot report, because another tool uses the Extra field; run slurm-gpu-health check there"
        elif report is None:
            problem = "has not reported; set HealthCheckProgram and HealthCheckInterval in slurm.conf"
        elif _is_stale(report, now):
            problem = "has not reported for over a day; run slurm-gpu-health node there to see why"
        elif any(gpu.health == "unchecked" for gpu in report.gpus):
            problem = "could not check its GPUs; run slurm-gpu-health check there"
        elif report.report_only:
            problem = "is in report-only mode, so no fault drains it; unset report_only in [health]"
        else:
            continue
        affected[problem].append(node.name)
    return [f"{NodeSet.fromlist(names, resolver=RESOLVER_NOGROUP)} {problem}" for problem, names in affected.items()]


def impossible_requests(nodes: Sequence[NodeFacts], snapshot: Snapshot) -> Iterator[str]:
    """Pending jobs that ask for a GPU type that no node has."""
    known = {gpu_type for node in nodes for gpu_type in node.gpus}
    jobs: dict[str, list[str]] = defaultdict(list)
    for line in (*snapshot.waiting, *snapshot.blocked):
        if line and (wanted := line[0].request.gpu_type) and wanted.lower() not in map(str.lower, known):
            jobs[wanted] += (job.id for job in line)
    for wanted, ids in jobs.items():
        named = ", ".join(ids[:_MAX_JOBS_NAMED]) + (
            f" and {len(ids) - _MAX_JOBS_NAMED} more" if ids[_MAX_JOBS_NAMED:] else ""
        )
        offer = ", ".join(sorted(filter(None, known))) or "none"
        yield f"no node has GPUs of type {wanted}, so these jobs cannot start: {named}. The types here: {offer}"
