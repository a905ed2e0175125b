"""A site's own history: the jobs in saved sacct output."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from slurm_gpu.errors import UserError
from slurm_gpu.sim.dates import Dates
from slurm_gpu.sim.table import MissingColumns, Table
from slurm_gpu.sim.workload import LATEST_TIME, TraceJob
from slurm_gpu.slurm.sacct import FIELDS, INTERRUPTED, AccountedRun, parse_run
from slurm_gpu.slurm.tres import parse_gres
from slurm_gpu.slurm.values import text

EXPORT_COMMAND = (
    "SLURM_TIME_FORMAT=%s sacct --allusers --allocations --duplicates --parsable2 --starttime=now-30days "
    f"--format={','.join(FIELDS)}"
)
_COLUMNS = {field: (field,) for field in FIELDS} | {"JobID": ("JobID", "JobIDRaw")}
_REQUIRED = ("JobID", "Submit", "Start", "End", "AllocTRES")
_MOMENTS = ("Submit", "Eligible", "Start", "End")
# Slurm resubmits a requeued job as its nodes are released. Any later, and the id has been given out again.
_REQUEUED_WITHIN = 86400.0


def read_accounting(
    path: str, head: Sequence[str], rest: Iterator[str], dates: Dates, skipped: Counter[str]
) -> Iterator[TraceJob]:
    try:
        table = Table(path, head, rest, _COLUMNS, _REQUIRED)
    except MissingColumns as error:
        raise UserError(f"{error}. Export with: {EXPORT_COMMAND}") from error

    def epoch(cell: str) -> str:
        if not text(cell):
            return ""
        seconds = dates.seconds(cell) if re.search(r"\d[-/:]\d", cell) else table.whole(cell)
        if seconds > LATEST_TIME:
            raise ValueError("that is too late to be in seconds")
        return str(round(seconds))

    runs: dict[str, list[tuple[AccountedRun, int]]] = defaultdict(list)
    for row in table.rows(free_text="JobName"):
        cells = {field: table.text(row, field) for field in FIELDS}
        if "." in cells["JobID"]:
            skipped["job steps"] += 1
            continue
        cells |= {field: table.read(row, field, epoch) for field in _MOMENTS if field in table.positions}
        try:
            run = parse_run(cells)
        except (ValueError, OverflowError) as error:
            raise table.error(f"not a row of sacct: {error}") from error
        nodes = sum(item.amount for item in parse_gres(cells["AllocTRES"]) if item.name == "node")
        runs[run.job_id].append((run._replace(state=run.state.upper()), nodes))
    if table.short_rows:
        skipped["lines cut short, as a line break in a job's name leaves"] = table.short_rows
    if runs and not any(run.gpus for own in runs.values() for run, _ in own):
        raise UserError(f"{path}: no job has GPUs in AllocTRES; slurm.conf needs AccountingStorageTRES=gres/gpu")
    for own in runs.values():
        for one_job in _split_reused(sorted(own, key=lambda entry: (entry[0].submit, entry[0].start or LATEST_TIME))):
            job = _join(one_job)
            if isinstance(job, str):
                skipped[job] += 1
            else:
                yield job


def _split_reused(runs: list[tuple[AccountedRun, int]]) -> Iterator[list[tuple[AccountedRun, int]]]:
    job = runs[:1]
    for entry in runs[1:]:
        run, before = entry[0], job[-1][0]
        if run == before:  # exports that overlap, joined into one file
            continue
        resumes = before.state in INTERRUPTED and run.submit <= (before.end or before.submit) + _REQUEUED_WITHIN
        if not resumes or run.user != before.user:
            yield job
            job = []
        job.append(entry)
    yield job


def _join(runs: list[tuple[AccountedRun, int]]) -> TraceJob | str:
    """One job from its runs, or why there is none. It arrives when no hold or dependency kept it waiting."""
    ran = [(run, nodes) for run, nodes in runs if run.start and (nodes or run.gpus or run.end != run.start)]
    if not ran:
        return "that never started"
    last, nodes = ran[-1]
    if not last.gpus:
        return "without GPUs"
    if runs[-1][0].end is None:
        return "that had not ended"
    duration = sum(max(0.0, run.end - run.start - run.suspended) for run, _ in ran if run.start and run.end)
    first = ran[0][0]
    submit = min(max(first.submit, first.eligible), first.start or LATEST_TIME)
    return TraceJob(
        last.job_id,
        submit,
        duration,
        sum(last.gpus.values()),
        last.user,
        last.partition,
        last.time_limit or None,
        last.name,
        last.account,
        next(iter(last.gpus)).lower() if len(last.gpus) == 1 else "",
        nodes,
        array=last.job_id.partition("_")[0] if "_" in last.job_id else "",
        recorded_wait=max(0.0, (last.end or 0) - submit - duration),
    )
