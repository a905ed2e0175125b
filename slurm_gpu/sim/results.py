"""A run's figures."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from slurm_gpu.sim.scenario import Scenario
from slurm_gpu.sim.task import Outcome


class Result(NamedTuple):
    scenario: Scenario
    summary: dict[str, Any]  # as --json prints it
    skipped: Counter[str]
    outcomes: Sequence[Outcome]  # empty unless they were asked for


def percentile(ordered: Sequence[float], share: float) -> float:
    """By nearest rank."""
    return ordered[max(0, math.ceil(share * len(ordered)) - 1)]


def width_class(gpus: int) -> int:
    """The power of two at or above it."""
    return 1 << (gpus - 1).bit_length()


def summarise(outcomes: Sequence[Outcome], cluster_gpus: int) -> dict[str, Any]:
    """Waits are those of the tracked jobs. Use and preemptions count every job."""
    tracked = [outcome for outcome in outcomes if outcome.tracked]
    waits, by_width, multi_node = [], defaultdict(list), []
    for outcome in tracked:
        waits.append(wait := outcome.wait)
        by_width[outcome.job.gpus].append(wait)
        if outcome.nodes > 1:
            multi_node.append(wait)
    waits.sort()
    by_class: dict[int, list[float]] = defaultdict(list)
    for gpus, own in sorted(by_width.items()):
        by_class[width_class(gpus)] += own
    held = sum((stay.end - stay.start) * stay.gpus for outcome in outcomes for stay in outcome.stays)
    lost = sum(outcome.lost_gpu_seconds for outcome in outcomes)
    makespan = max(outcome.end or 0.0 for outcome in outcomes) - outcomes[0].job.submit
    return {
        "jobs": len(tracked),
        "mean_jct_s": fmean(outcome.completion for outcome in tracked),
        "mean_wait_s": fmean(waits),
        "median_wait_s": percentile(waits, 0.5),
        "p99_wait_s": percentile(waits, 0.99),
        "max_wait_s": waits[-1],
        "multi_node_mean_wait_s": fmean(multi_node) if multi_node else None,
        "preemptions": sum(outcome.preemptions for outcome in outcomes),
        "lost_gpu_hours": lost / 3600,
        "lost_gpu_share": lost / held if held else 0.0,
        "gpu_use": held / (makespan * cluster_gpus) if makespan else 0.0,
        "makespan_s": makespan,
        "by_width": [
            {"up_to_gpus": gpus, "jobs": len(own), "mean_wait_s": fmean(own), "max_wait_s": max(own)}
            for gpus, own in by_class.items()
        ],
    }
