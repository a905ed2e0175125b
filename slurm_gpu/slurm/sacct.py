"""The one reader of accounting rows."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from slurm_gpu.slurm import shell
from slurm_gpu.slurm.tres import gpus_in_tres
from slurm_gpu.slurm.values import duration, number, text

FIELDS = (
    *("JobID", "User", "Account", "Partition", "State", "Submit", "Eligible", "Start", "End", "Suspended"),
    *("Timelimit", "AllocTRES", "JobName"),
)
# A run that ends in one of these states may be followed by another of the same job.
INTERRUPTED = ("REQUEUED", "PREEMPTED", "NODE_FAIL", "RESIZING")


class AccountedRun(NamedTuple):
    job_id: str
    user: str
    account: str
    partition: str
    state: str  # without the `by 1234` of a cancelled job
    submit: float
    eligible: float
    start: float | None
    end: float | None
    suspended: float
    time_limit: float | None
    gpus: Mapping[str, int]  # by type
    name: str


def parse_run(row: Mapping[str, str]) -> AccountedRun:
    """A row keyed by FIELDS, with times in epoch seconds."""
    return AccountedRun(
        job_id=row["JobID"],
        user=row["User"],
        account=text(row["Account"]),
        partition=row["Partition"],
        state=row["State"].partition(" ")[0],
        submit=number(row["Submit"]),
        eligible=number(row["Eligible"]) or number(row["Submit"]),
        start=number(row["Start"]) or None,
        end=number(row["End"]) or None,
        suspended=duration(row["Suspended"]) or 0,
        time_limit=duration(row["Timelimit"]),
        gpus=gpus_in_tres(row["AllocTRES"]),
        name=row["JobName"],
    )


def read_runs(since: float, until: float) -> list[AccountedRun]:
    """Every run of every job that was in the queue between the two times."""
    first, last = (time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment)) for moment in (since, until + 1))
    separator = shell.new_separator()
    output = shell.run(
        *("sacct", "--allusers", "--allocations", "--duplicates", "--parsable", "--noheader", "--noconvert"),
        *(f"--delimiter={separator}", f"--format={','.join(FIELDS)}", f"--starttime={first}", f"--endtime={last}"),
    )
    cells = output.split(separator)
    rows = (cells[index : index + len(FIELDS)] for index in range(0, len(cells) - 1, len(FIELDS)))
    return [parse_run(dict(zip(FIELDS, [row[0].lstrip("\n"), *row[1:]], strict=True))) for row in rows]
