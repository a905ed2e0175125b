"""The what-if report: one HTML page that needs no network."""

from collections import defaultdict
from collections.abc import Sequence
from importlib.util import find_spec
from statistics import fmean
from typing import NamedTuple

from slurm_gpu.errors import UserError
from slurm_gpu.policy.free import Host
from slurm_gpu.policy.registry import find_ordering
from slurm_gpu.sim.compare import BASELINE, baseline_of, comparison, conditions, describe_model, gain, labels, remarks
from slurm_gpu.sim.results import Result
from slurm_gpu.sim.workload import Workload
from slurm_gpu.text import printable

_USERS_SHOWN = 10
# A user's mean wait counts as changed if it moves by both of these.
_NOTICEABLE_SHARE, _NOTICEABLE_SECONDS = 0.05, 30.0


class UserChange(NamedTuple):
    user: str
    jobs: int
    before: float
    after: float

    @property
    def saved(self) -> float:
        return self.before - self.after


def check_charts_installed() -> None:
    if find_spec("matplotlib") is None:
        raise UserError("--report needs matplotlib: install this package with the extra [report]")


def in_words(seconds: float) -> str:
    for unit, length, least in (("days", 86400, 2), ("h", 3600, 1.5), ("min", 60, 1.5)):
        if abs(seconds) >= least * length:
            return f"{seconds / length:,.{1 if abs(seconds) < 10 * length else 0}f} {unit}"
    return f"{seconds:.0f} s"


def render_report(workload: Workload, hosts: Sequence[Host], results: Sequence[Result]) -> str:
    """The results must include the baseline. The detail is for the first run's load and placement."""
    from slurm_gpu.resources import render
    from slurm_gpu.sim.charts import draw_all

    results = sorted(results, key=lambda result: result.scenario.policy != BASELINE)
    alike = [result for result in results if conditions(result) == conditions(results[0])]
    runs = dict(zip(labels(alike), alike, strict=True))
    baseline = baseline_of(results[0], results)
    assert baseline is not None
    # A policy that knows true durations is a yardstick, and no site could choose it.
    featured = min(
        runs,
        key=lambda label: (
            runs[label] is baseline,
            find_ordering(runs[label].scenario.policy).needs_durations,
            runs[label].summary["mean_wait_s"],
        ),
    )
    changes = user_changes(baseline, runs[featured])
    moved = [c for c in changes if abs(c.saved) > max(_NOTICEABLE_SECONDS, _NOTICEABLE_SHARE * abs(c.before))]
    winners, losers = [c for c in moved if c.saved > 0], [c for c in reversed(moved) if c.saved < 0]
    gpus = sum(host.gpus for host in hosts)
    scenario = baseline.scenario
    return render(
        "report.html.j2",
        headline=headline(featured, runs[featured], baseline),
        workload=printable(workload.name),
        cluster=f"{len(hosts):,} nodes with {gpus:,} GPUs",
        model=describe_model(results),
        load=f"{scenario.jobs_per_hour:g} jobs an hour" if scenario.jobs_per_hour else f"{scenario.load:g}x load",
        remarks=[printable(remark) for remark in remarks(workload, results)],
        rows=comparison(results)[1:],
        runs={label: result.summary for label, result in runs.items()},
        featured=featured,
        before=baseline.summary,
        users=len(changes),
        winners=winners,
        losers=losers,
        users_shown=_USERS_SHOWN,
        largest_change=max((abs(change.saved) for change in moved), default=1.0),
        charts=draw_all(runs, *_against_load(results), gpus),
        in_words=in_words,
    )


def headline(label: str, result: Result, baseline: Result) -> str:
    scenario = result.scenario
    stock = "stock Slurm" if scenario.model == "slurm" else f"Slurm's fair-share order in the {scenario.model} model"
    after, before = (in_words(run.summary["mean_wait_s"]) for run in (result, baseline))
    if result is baseline:
        return f"Under {stock} the mean wait is {before}."
    times_lower = gain(result, baseline)
    if times_lower is None:
        return f"With {label} the mean wait is {after}, against {before} under {stock}."
    if abs(times_lower - 1) < _NOTICEABLE_SHARE:
        return f"With {label} jobs wait about as long as under {stock}: {after} on average, against {before}."
    change = f"{times_lower:.1f}x less" if times_lower > 1 else f"{1 / times_lower:.1f}x longer"
    return f"With {label} jobs wait {change} than under {stock}: {after} on average, against {before}."


def user_changes(before: Result, after: Result) -> list[UserChange]:
    """The greatest saving first."""
    waits = defaultdict(list)
    for old, new in zip(before.outcomes, after.outcomes, strict=True):
        if old.tracked and old.job.user:
            waits[old.job.user].append((old.wait, new.wait))
    changes = [
        UserChange(printable(user), len(own), fmean(old for old, _ in own), fmean(new for _, new in own))
        for user, own in waits.items()
    ]
    return sorted(changes, key=lambda change: -change.saved)


def _against_load(results: Sequence[Result]) -> tuple[dict[str, list[tuple[float, float]]], str]:
    """Each policy's mean wait at each load, if there are several, and what the load is measured in."""
    by_load = defaultdict(list)
    for result in results:
        by_load[result.scenario.load * (result.scenario.jobs_per_hour or 1)].append(result)
    lines = defaultdict(list)
    for load, runs in sorted(by_load.items()):
        for label, result in zip(labels(runs), runs, strict=True):
            lines[label].append((load, result.summary["mean_wait_s"]))
    unit = "Jobs an hour" if results[0].scenario.jobs_per_hour else "Arrival rate, as a multiple of the trace's"
    return lines if len(by_load) > 1 else {}, unit
