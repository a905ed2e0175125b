"""The report that a node publishes in its Extra field.

It is JSON, as Slurm's extra constraints require, and it is compact, as every sinfo fetches it for every node.
"""

import json
from typing import Any, NamedTuple

KEY = "slurm-gpu"
FORMAT = 1
REFRESH_SECONDS = 6 * 3600  # an unchanged report is written again this often, so that silence can be told
STALE_SECONDS = 24 * 3600


class GpuReport(NamedTuple):
    uuid: str
    model: str
    health: str  # ok, warn, fault or unchecked
    note: str = ""


class NodeReport(NamedTuple):
    time: int
    driver: str
    gpus: tuple[GpuReport, ...]  # in the order of Slurm's indices
    unchecked: tuple[str, ...] = ()  # checks that could not be made
    report_only: bool = False


def _document(extra: str) -> dict[str, Any] | None:
    try:
        document = json.loads(extra)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) and KEY in document else None


def is_foreign(extra: str) -> bool:
    """Whether the field is another tool's."""
    return bool(extra) and _document(extra) is None


def parse_report(extra: str) -> NodeReport | None:
    """None if the field holds no report that this release can read."""
    try:
        body = (_document(extra) or {})[KEY]
        if body["format"] != FORMAT:
            return None
        gpus = tuple(
            GpuReport(str(uuid), str(body["models"][model]), *map(str, health)) for uuid, model, *health in body["gpus"]
        )
        unchecked = tuple(map(str, body.get("unchecked", ())))
        return NodeReport(int(body["time"]), str(body["driver"]), gpus, unchecked, bool(body.get("report_only")))
    except (LookupError, TypeError, ValueError, OverflowError):
        return None


def with_report(extra: str, report: NodeReport) -> str:
    """The field's new content, keeping any keys that someone added beside ours."""
    if is_foreign(extra):
        raise ValueError("another tool uses the Extra field")
    models = list(dict.fromkeys(gpu.model for gpu in report.gpus))
    body = {
        "format": FORMAT,
        "time": report.time,
        "driver": report.driver,
        "models": models,
        "gpus": [[gpu.uuid, models.index(gpu.model), gpu.health, *filter(None, [gpu.note])] for gpu in report.gpus],
        **({"unchecked": report.unchecked} if report.unchecked else {}),
        **({"report_only": True} if report.report_only else {}),
    }
    return json.dumps((_document(extra) or {}) | {KEY: body}, separators=(",", ":"))
