"""The calls that both backends make through Slurm's commands, because pyslurm lacks them or their safe form."""

import math
from collections.abc import Collection

from slurm_gpu.errors import SlurmError
from slurm_gpu.model import Terms
from slurm_gpu.slurm import shell
from slurm_gpu.slurm.values import hosts, number, record

GUARD_PREFIX = "slurm-gpu-"
# These are made once a second during a hand-over, so none may hang for long.
_TIMEOUT_SECONDS = 15.0


def read_site_factors() -> dict[str, int]:
    """SiteFactor by record number, for the jobs that sprio lists: those that are pending and eligible."""
    status, output, errors = shell.attempt("sprio", "--noheader", "--format=%i %S")
    if status and "Unable to find jobs" not in output + errors:
        raise SlurmError(f"sprio failed: {errors.strip()}")
    pairs = (line.split() for line in output.splitlines())
    return {pair[0]: int(pair[1]) for pair in pairs if len(pair) == 2 and pair[0].isdecimal()}


def is_operator(user: str) -> bool:
    level = shell.run("sacctmgr", "--noheader", "--parsable2", "show", "user", user, "format=AdminLevel")
    return level.strip() in ("Operator", "Administrator")


def read_reservations() -> dict[str, tuple[int, tuple[str, ...]]]:
    """Start time and nodes, by name."""
    records = map(record, shell.run("scontrol", "--oneliner", "show", "reservation").splitlines())
    return {
        fields["ReservationName"]: (number(fields["StartTime"]), hosts(fields["Nodes"]))
        for fields in records
        if "ReservationName" in fields
    }


def guard_nodes(name: str, nodes: Collection[str], seconds: float) -> None:
    """Let no new job start on the nodes. Running jobs are untouched, and the guard expires by itself."""
    terms = ("StartTime=now", f"Duration={math.ceil(seconds / 60)}", "Users=root", "Flags=IGNORE_JOBS")
    _scontrol("create", "reservation", f"ReservationName={name}", f"Nodes={','.join(nodes)}", *terms)


def drop_guard(name: str) -> None:
    _scontrol("delete", f"ReservationName={name}", harmless="reservation is invalid")


def warn(job_id: str, terms: Terms) -> None:
    target = ["--batch"] if terms.to_batch else []
    shell.run("scancel", "--quiet", f"--signal={terms.signal}", *target, job_id, timeout=_TIMEOUT_SECONDS)


def requeue(job_id: str) -> None:
    """Without `incomplete`, a job that had just finished or been cancelled would run again."""
    _scontrol("requeue", "incomplete", job_id)


def end_requeue_delay(job_id: str) -> None:
    # slurmctld takes a past time as its own now; the word `now` would go by this machine's clock.
    _scontrol("update", f"JobId={job_id}", "StartTime=2001-01-01", harmless="no longer pending")


def _scontrol(*arguments: str, harmless: str | None = None) -> None:
    status, output, errors = shell.attempt("scontrol", *arguments, timeout=_TIMEOUT_SECONDS)
    if status and not (harmless and harmless in errors + output):
        raise SlurmError(f"scontrol {arguments[0]} failed: {' '.join((errors + output).split())}")
