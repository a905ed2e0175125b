"""Compare the policies on real traces, under the slurm model.

    python benchmarks/policies.py TRACES_FOLDER [--load 1] [--trace NAME ...] [--row NAME ...]

The folder has NAME.csv and NAME.cluster.csv for each trace. The first table has the mean waits, over all jobs and
over the later half, on which adaptive's constants were not tuned. The second has adaptive's guards.
"""

import argparse
import math
import sys
from pathlib import Path
from statistics import fmean, geometric_mean

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.sim.cluster import read_cluster
from slurm_gpu.sim.scenario import Scenario
from slurm_gpu.sim.sweep import Trial, run_here
from slurm_gpu.sim.traces import read_workload
from slurm_gpu.text import table

TRACES = ("venus", "theta-early", "philly-early")
BLEND = SchedulerSettings(mode="blend")
# Tiresias at its best for the mean: promotion only costs it.
OWNER = SchedulerSettings(promote_after_seconds=math.inf)
PER_JOB = OWNER._replace(owner="none")
ROWS = {
    "fairshare": Scenario("fairshare"),
    "fifo": Scenario("fifo"),
    "qssf": Scenario("qssf"),
    "adaptive": Scenario("adaptive"),
    "adaptive-blend": Scenario("adaptive", settings=BLEND),
    "oracle": Scenario("oracle"),
    "adaptive-quarter": Scenario("adaptive", preempt_share=0.25),
    "tiresias-owner-preempt": Scenario("tiresias", settings=OWNER, preempt_share=1),
    "tiresias-job-preempt": Scenario("tiresias", settings=PER_JOB, preempt_share=1),
    "tiresias-paper-preempt": Scenario(
        "tiresias", settings=PER_JOB._replace(queue_thresholds=(18e3,)), preempt_share=1
    ),
    "adaptive-preempt": Scenario("adaptive", preempt_share=1),
    "adaptive-blend-preempt": Scenario("adaptive", settings=BLEND, preempt_share=1),
    "oracle-preempt": Scenario("oracle", preempt_share=1),
}
GUARDS = {"mean_wait_s": 1.0, "p99_wait_s": 1.0, "max_wait_s": 1.5, "multi_node_mean_wait_s": 1.5}
MOST_LOST = 0.02


def measure(folder: Path, trace: str, rows: list[str], load: float) -> dict[str, dict]:
    workload, hosts = read_workload(f"{folder}/{trace}.csv"), read_cluster(f"{folder}/{trace}.cluster.csv")
    results = run_here([Trial(workload, hosts, ROWS[row]._replace(load=load), keep_outcomes=True) for row in rows])
    print(f"{trace} is done", file=sys.stderr)
    return {
        row: result.summary | {"later_half": fmean(job.wait for job in result.outcomes[len(result.outcomes) // 2 :])}
        for row, result in zip(rows, results, strict=True)
    }


def waits(figures: dict[str, dict], rows: list[str]) -> list[list[str]]:
    def overall(row: str, key: str = "mean_wait_s") -> float:
        return geometric_mean(runs[row][key] for runs in figures.values())

    lines = [["ROW", *figures, "GEOMEAN", "GAIN", "LATER_HALF_GAIN", "GAP_CLOSED"]]
    for row in rows:
        oracle, saved = "oracle-preempt" if ROWS[row].preempt_share else "oracle", overall("fairshare") - overall(row)
        lines.append(
            [
                *(row, *(f"{runs[row]['mean_wait_s']:.0f}" for runs in figures.values()), f"{overall(row):.0f}"),
                *(f"{overall('fairshare', key) / overall(row, key):.2f}x" for key in ("mean_wait_s", "later_half")),
                f"{saved / (overall('fairshare') - overall(oracle)):.0%}" if oracle in rows else "-",
            ]
        )
    return lines


def guards(figures: dict[str, dict], rows: list[str]) -> list[list[str]]:
    """Each wait as a multiple of fairshare's. A star marks a guard that is broken."""
    lines = [["ROW", "TRACE", "MEAN", "P99", "LONGEST", "MULTI_NODE", "GPU_TIME_LOST"]]
    for row in (row for row in rows if ROWS[row].policy == "adaptive"):
        for trace, runs in figures.items():
            ratios = {key: runs[row][key] / runs["fairshare"][key] if runs["fairshare"][key] else 0 for key in GUARDS}
            lost = runs[row]["lost_gpu_share"]
            marked = (f"{ratio:.2f}" + "*" * (ratio > GUARDS[key]) for key, ratio in ratios.items())
            lines.append([row, trace, *marked, f"{lost:.2%}" + "*" * (lost >= MOST_LOST)])
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trace", nargs="+", default=TRACES)
    parser.add_argument("--row", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--load", type=float, default=1.0, help="jobs arrive this many times as fast")
    arguments = parser.parse_args()
    rows = list(dict.fromkeys(["fairshare", *arguments.row]))
    figures = {trace: measure(arguments.folder, trace, rows, arguments.load) for trace in arguments.trace}
    print(table(waits(figures, rows)), table(guards(figures, rows)), sep="\n\n")


if __name__ == "__main__":
    main()
