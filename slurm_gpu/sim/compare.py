"""Runs side by side: their names, the baseline of each, and the comparison table."""

from collections.abc import Sequence
from statistics import fmean

from slurm_gpu.sim.results import Result
from slurm_gpu.sim.workload import Workload
from slurm_gpu.text import span

BASELINE = "fairshare"
_VARIANTS = {"admission": "admit={}", "placement": "{}", "load": "load={:g}", "jobs_per_hour": "{:g}/h"}


def labels(results: Sequence[Result]) -> list[str]:
    """Each run's policy, with whatever else differs between the runs."""
    varied = [key for key in _VARIANTS if len({result.summary[key] for result in results}) > 1]
    return [
        ",".join([result.scenario.policy, *(_VARIANTS[key].format(result.summary[key]) for key in varied)])
        for result in results
    ]


def conditions(result: Result) -> tuple[float, float | None, str]:
    """Runs can be compared only where these are the same."""
    return result.scenario.load, result.scenario.jobs_per_hour, result.scenario.placement


def baseline_of(result: Result, results: Sequence[Result]) -> Result | None:
    alike = [
        other for other in results if other.scenario.policy == BASELINE and conditions(other) == conditions(result)
    ]
    return min(alike, key=lambda other: other.summary["admission"] != "all", default=None)


def gain(result: Result, baseline: Result | None) -> float | None:
    """How many times lower its mean wait is."""
    if baseline is None or min(result.summary["mean_wait_s"], baseline.summary["mean_wait_s"]) <= 0:
        return None
    return float(baseline.summary["mean_wait_s"] / result.summary["mean_wait_s"])


def signed_span(seconds: float) -> str:
    """A job that was given more or faster GPUs can end sooner than its duration."""
    return ("-" if seconds <= -0.5 else "") + span(abs(seconds))


def comparison(results: Sequence[Result]) -> list[list[str]]:
    times = ("mean_jct_s", "mean_wait_s", "p99_wait_s", "max_wait_s")
    rows = [["POLICY", "JOBS", "MEAN_JCT", "MEAN_WAIT", "P99_WAIT", "MAX_WAIT", "GPU_USE", "PREEMPTIONS", "GAIN"]]
    for label, result in zip(labels(results), results, strict=True):
        summary, times_lower = result.summary, gain(result, baseline_of(result, results))
        rows.append(
            [
                *(label, str(summary["jobs"]), *(signed_span(summary[key]) for key in times)),
                *(f"{summary['gpu_use']:.0%}", str(summary["preemptions"])),
                "-" if times_lower is None else f"{times_lower:.2f}x",
            ]
        )
    return rows


def describe_model(results: Sequence[Result]) -> str:
    scenario = results[0].scenario
    if scenario.model == "slurm":
        mode = next((f" in {result.summary['mode']} mode" for result in results if result.summary["mode"]), "")
        text = f"slurm{mode}, a round every {scenario.settings.round_seconds:g} s"
    else:
        text = scenario.model + (f" of {scenario.settings.round_seconds:g} s" if scenario.model == "rounds" else "")
        text += ", blocked jobs are passed" if scenario.skip_blocked else ", strict order"
    share = max(result.summary["preempt_share"] for result in results)
    return f"{text}, " + (f"{share:.0%} of jobs preemptible" if share else "no preemption")


def remarks(workload: Workload, results: Sequence[Result]) -> list[str]:
    """What a reader must know before trusting the figures."""
    found = [f"Skipped: {rows:,} {reason}." for reason, rows in results[0].skipped.most_common(12)]
    recorded = [job.recorded_wait for job in workload.jobs if job.recorded_wait is not None]
    if recorded:
        found.append(
            f"The log's own mean wait is {span(fmean(recorded))}; the run of your present policy should be near it."
        )
    live_srtf = any(result.scenario.policy == "srtf" and result.scenario.model == "slurm" for result in results)
    if live_srtf and not any(job.time_limit for job in workload.jobs):
        found.append("Under this model srtf goes by time limits, and the workload has none.")
    return found
