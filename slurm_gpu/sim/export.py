"""Writing results to files."""

import csv
import io
import os
from collections.abc import Iterable, Sequence

from slurm_gpu.errors import UserError
from slurm_gpu.files import write_atomically
from slurm_gpu.sim.compare import labels
from slurm_gpu.sim.results import Result
from slurm_gpu.text import printable

_COLUMNS = (
    *("job_id", "policy", "run", "user", "pool", "gpus", "submit_s", "duration_s", "first_start_s", "end_s"),
    *("jct_s", "wait_s", "preemptions", "lost_gpu_seconds"),
)


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """Refuse, before the run, an output that could not be written or would replace another file of this run."""
    taken = [path for path in inputs if path]
    for path in filter(None, outputs):
        for other in taken:
            both_exist = os.path.exists(path) and os.path.exists(other)
            if os.path.samefile(path, other) if both_exist else os.path.realpath(path) == os.path.realpath(other):
                raise UserError(f"{path} would overwrite {other}, which this run also uses; choose another name")
        if os.path.isdir(path):
            raise UserError(f"{path} is a folder; name a file")
        if not _is_stream(path) and not os.access(os.path.dirname(os.path.realpath(path)), os.W_OK):
            raise UserError(f"cannot write {path}: its folder is missing or read-only")
        taken.append(path)


def write_output(path: str, text: str) -> None:
    if _is_stream(path):
        with open(path, "ab") as stream:
            stream.write(text.encode())
    else:
        umask = os.umask(0o077)
        os.umask(umask)
        write_atomically(os.path.realpath(path), text.encode(), 0o666 & ~umask, sync=False)


def jobs_csv(results: Sequence[Result]) -> str:
    """One row for each tracked job of each run. Times are on the trace's clock."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for label, result in zip(labels(results), results, strict=True):
        for outcome in result.outcomes:
            if outcome.tracked and outcome.end is not None:
                job = outcome.job
                figures = [job.submit, job.duration, outcome.stays[0].start, outcome.end, outcome.completion]
                figures += [outcome.wait, outcome.preemptions, outcome.lost_gpu_seconds]
                names = (job.id, result.scenario.policy, label, job.user, outcome.pool)
                writer.writerow([*map(_as_text, names), job.gpus, *map(_as_number, figures)])
    return text.getvalue()


def _is_stream(path: str) -> bool:
    return path in ("/dev/stdout", "/dev/stderr") or (os.path.exists(path) and not os.path.isfile(path))


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula."""
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _as_number(value: float) -> str:
    return f"{round(value, 3) + 0.0:.3f}".rstrip("0").rstrip(".")
