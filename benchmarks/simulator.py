"""Time `slurm-gpu-sched simulate`, as a whole process.

    python benchmarks/simulator.py [TRACES_FOLDER] [--most-jobs 1000000]

With no folder, only generated workloads are timed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from slurm_gpu.sim.cluster import parse_nodes
from slurm_gpu.sim.generate import generate
from slurm_gpu.text import table

BLOX_CPU_SECONDS = 263.0  # for the same run of jobs_1gpu.csv
NODES, JOBS_PER_HOUR = "32x8", 15.0


def measure(*arguments: object) -> tuple[float, float]:
    """CPU seconds, and the most memory in MB."""
    command = [sys.executable, "-m", "slurm_gpu", "simulate", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def write_trace(path: Path, jobs: int) -> None:
    """In a process of its own, because a child's peak memory starts at its parent's."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    with path.open("w") as file:
        file.write("job_id,submit_s,duration_s,gpus,user,name,time_limit_s\n")
        for job in generate(jobs, JOBS_PER_HOUR, parse_nodes(NODES)).jobs:
            print(job.id, job.submit, job.duration, job.gpus, job.user, job.name, job.time_limit, sep=",", file=file)
    os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--most-jobs", type=int, default=1_000_000)
    arguments = parser.parse_args()
    rows = [["RUN", "CPU_S", "MB", "NOTE"]]

    if folder := arguments.folder:
        seconds, memory = measure(folder / "blox/jobs_1gpu.csv", "--nodes=32x4", "--model=rounds", "--policy=las")
        rows.append(
            ["jobs_1gpu rounds las", f"{seconds:.2f}", f"{memory:.0f}", f"{BLOX_CPU_SECONDS / seconds:.0f}x Blox"]
        )
        for model in ("ideal", "slurm"):
            for policy, *preempt in (["fairshare"], ["tiresias"], ["adaptive"], ["adaptive", "--preempt"]):
                cluster = f"--cluster={folder}/venus.cluster.csv"
                seconds, memory = measure(
                    folder / "venus.csv", cluster, f"--model={model}", f"--policy={policy}", *preempt
                )
                rows.append([" ".join(["venus", model, policy, *preempt]), f"{seconds:.1f}", f"{memory:.0f}", ""])

    with tempfile.TemporaryDirectory() as scratch:
        trace = Path(scratch, "jobs.csv")
        for model, policy, most in (("ideal", "fifo", 1), ("slurm", "fairshare", 1), ("slurm", "adaptive", 10)):
            before = 0.0
            for jobs in (arguments.most_jobs // most // 10, arguments.most_jobs // most):
                write_trace(trace, jobs)
                seconds, memory = measure(trace, f"--nodes={NODES}", f"--model={model}", f"--policy={policy}")
                note = f"{seconds / before:.1f}x the time" if before else ""
                rows.append([f"{jobs:,} jobs {model} {policy}", f"{seconds:.1f}", f"{memory:.0f}", note])
                before = seconds
    print(table(rows))


if __name__ == "__main__":
    main()
