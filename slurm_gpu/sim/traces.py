"""Reading a workload file. Its header tells sacct's output from a table with one row for each job."""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from slurm_gpu.config.schema import suggestion
from slurm_gpu.errors import UserError
from slurm_gpu.sim.dates import Dates, check_not_serial, read_with_dates
from slurm_gpu.sim.table import MissingColumns, Table, open_lines, plain
from slurm_gpu.sim.workload import LATEST_TIME, LONGEST_SECONDS, MOST_GPUS, TraceJob, Workload, in_arrival_order

# Ours first, then the headings of Helios, Philly and PAL.
COLUMNS = {
    "job_id": ("job_id", "id"),
    "submit_s": ("submit_s", "submit_time", "timestamp", "submit"),
    "duration_s": ("duration_s", "duration"),
    "gpus": ("gpus", "gpu_num", "num_gpus", "num_gpu"),
    "user": ("user",),
    "pool": ("pool", "vc", "partition"),
    "time_limit_s": ("time_limit_s",),
    "name": ("name", "job_name"),
    "account": ("account",),
    "gpu_type": ("gpu_type",),
    "nodes": ("nodes",),
    "array": ("array",),
    "model": ("model", "model_name"),
    "job_class": ("job_class",),
}
_REQUIRED = ("submit_s", "duration_s", "gpus")
_UNITS = {"ms": 0.001, "s": 1.0, "min": 60.0, "h": 3600.0}
_TIMES = ("submit_s", "duration_s", "time_limit_s")
_NO_VALUE = frozenset(("", "none", "null", "nan", "n/a", "na", "unknown", "unlimited", "-"))
# How much PAL's models suffer on a slow GPU.
CLASS_OF_MODEL = {"resnet50": "a", "bert": "b", "gpt2": "b", "dcgan": "b", "vgg16": "c", "vgg19": "c", "pointnet": "d"}


def read_workload(path: str, column_map: Iterable[str] = (), date_format: str = "") -> Workload:
    """Each of `column_map` is OURS=THEIRS, or for a time OURS=THEIRS:UNIT."""
    headings, units = _parse_column_map(column_map)

    def read(dates: Dates) -> Workload:
        skipped: Counter[str] = Counter()
        with open_lines(path) as (head, rest):
            if not headings and _has_columns(head, {"jobid", "start"}, {*map(plain, COLUMNS["duration_s"])}):
                from slurm_gpu.sim.accounting import read_accounting

                jobs = read_accounting(path, head, rest, dates, skipped)
            else:
                is_philly = _has_columns(head, {"timestamp", "gputime", "cluster"})
                columns = COLUMNS | ({"user": ("user", "cluster")} if is_philly else {}) | headings
                try:
                    table = Table(path, head, rest, columns, dict.fromkeys((*_REQUIRED, *headings)))
                except MissingColumns as error:
                    if head and head[0].split()[:1] == ["JobID"]:
                        raise UserError(
                            f"{path}: sacct cuts its columns short without --parsable2; add that"
                        ) from error
                    raise UserError(f"{error}. Name a column with --column, as --column gpus=HEADING") from error
                jobs = _read_rows(table, dates, units, skipped)
            workload = in_arrival_order(os.path.basename(path), jobs, skipped)
        if not workload.jobs:
            raise UserError(f"{path}: no GPU job" + "".join(f"; {rows} {why}" for why, rows in skipped.items()))
        if "submit_s" not in headings:
            check_not_serial(path, [job.submit for job in workload.jobs])
        return workload

    return read_with_dates(path, date_format, read)


def _has_columns(head: Iterable[str], wanted: set[str], unwanted: Iterable[str] = ()) -> bool:
    lines = ({plain(word).removesuffix("raw") for word in re.split("[,;|\t]", line)} for line in head)
    return any(wanted <= words and words.isdisjoint(unwanted) for words in lines)


def _parse_column_map(column_map: Iterable[str]) -> tuple[dict[str, tuple[str]], dict[str, float]]:
    headings, units = {}, dict.fromkeys(_TIMES, 1.0)
    for item in column_map:
        ours, _, theirs = item.partition("=")
        ours = f"{ours}_s" if f"{ours}_s" in COLUMNS else ours
        if ours not in COLUMNS or not theirs:
            raise UserError(f"--column {item}: write OURS=THEIRS; for OURS, {suggestion(ours, COLUMNS)}")
        heading, _, unit = theirs.rpartition(":")
        if heading and ours in units and unit in _UNITS:
            theirs, units[ours] = heading, _UNITS[unit]
        headings[ours] = (theirs,)
    return headings, units


def _read_rows(table: Table, dates: Dates, units: Mapping[str, float], skipped: Counter[str]) -> Iterator[TraceJob]:
    def moment(text: str) -> float:
        is_date = not text.isdecimal() and re.search(r"\d[-/:]\d|[A-Za-z]{3}|\.\d+\.\d{4}", text)
        seconds = dates.seconds(text) if is_date or dates.formats else table.number(text) * units["submit_s"]
        if seconds > LATEST_TIME:
            raise ValueError("that is too late to be in seconds; for milliseconds give --column submit_s=HEADING:ms")
        return seconds

    def length(column: str) -> Callable[[str], float]:
        def parse(text: str) -> float:
            clock = re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}):(\d\d):(\d\d)", text)
            if clock:
                days, hours, minutes, rest = (int(part or 0) for part in clock.groups())
            seconds = (
                ((days * 24 + hours) * 60 + minutes) * 60.0 + rest if clock else table.number(text) * units[column]
            )
            if seconds > LONGEST_SECONDS:
                raise ValueError("write ten years or less, in seconds")
            return seconds

        return parse

    def count(text: str) -> int:
        return table.whole(text, 0, MOST_GPUS)

    duration, limit = length("duration_s"), length("time_limit_s")
    required = [(column.removesuffix("_s"), table.positions[column]) for column in _REQUIRED]
    texts = [column for column in ("user", "pool", "name", "account", "array") if column in table.positions]
    extras = [
        column for column in ("time_limit_s", "gpu_type", "nodes", "model", "job_class") if column in table.positions
    ]
    for number, row in enumerate(table.rows()):
        if missing := [name for name, position in required if row[position].lower() in _NO_VALUE]:
            skipped[f"with no {missing[0]} given"] += 1
            continue
        gpus = table.read(row, "gpus", count)
        if not gpus:
            skipped["without GPUs"] += 1
            continue
        job = TraceJob(
            table.text(row, "job_id") or str(number),
            table.read(row, "submit_s", moment),
            table.read(row, "duration_s", duration),
            gpus,
            **{column: sys.intern(row[table.positions[column]]) for column in texts},  # type: ignore[arg-type]
        )
        if extras:
            given = {column: text for column in extras if (text := table.text(row, column).lower()) not in _NO_VALUE}
            job = job._replace(
                time_limit=table.read(row, "time_limit_s", limit) or None if "time_limit_s" in given else None,
                nodes=table.read(row, "nodes", count) if "nodes" in given else 0,
                gpu_type=given.get("gpu_type", ""),
                model=given.get("model", ""),
                job_class=given.get("job_class") or CLASS_OF_MODEL.get(plain(given.get("model", "")), ""),
            )
        yield job
