"""Replay one workload through a real Slurm and through the simulator, and compare the mean waits.

    python benchmarks/replay.py [--jobs 400] [--seed 1] [LEG ...]

Each leg has a sandbox of its own, with slurmdbd, and all run at once in about ten minutes. Accounts stand for users.
The exit status is 1 if a leg misses its tolerance.
"""

import argparse
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from slurm_gpu.config.scheduler import load_scheduler_settings
from slurm_gpu.sandbox.cluster import Sandbox
from slurm_gpu.sandbox.layout import Shape
from slurm_gpu.sandbox.processes import wait_until
from slurm_gpu.sim.cluster import parse_nodes
from slurm_gpu.sim.run import simulate
from slurm_gpu.sim.scenario import Scenario, Site
from slurm_gpu.sim.workload import TraceJob, Workload
from slurm_gpu.text import table


class Leg(NamedTuple):
    policy: str
    tolerance: float
    preempt: bool = False
    time_limits: bool = False


LEGS = {
    "fairshare": Leg("fairshare", 0.10),
    "fairshare-limits": Leg("fairshare", 0.10, time_limits=True),
    "tiresias": Leg("tiresias", 0.10),
    "tiresias-preempt": Leg("tiresias", 0.15, preempt=True),
}
NODES, GPUS_PER_NODE, LOAD = 4, 4, 1.6
USUAL_SECONDS = {"ann": 5, "bob": 8, "cyd": 12, "dee": 20, "eli": 40}
GRACE, RESTART = 2, 2
STARTING = threading.Lock()  # MariaDB servers that start together delete each other's temporary files
SITE = Site(backfill_seconds=5, backfill_resolution=1, fairshare_seconds=60)
# Where the real timers stand is not known, so the simulation is averaged over their positions.
TIMER_PHASES = [step / 4 - 2.5 for step in range(20)]
SCHEDULER = f"""
round_seconds = 2
mode = "lead"
owner = "account"
half_life_seconds = 120
queue_thresholds = [100, 200, 400, 800]
min_run_seconds = 8
default_grace_seconds = {GRACE}
restart_seconds = {RESTART}
"""
# It saves how much is left when it is warned, and pays for a restart.
SCRIPT = """
left={milliseconds}
if [ -n "$SLURM_RESTART_COUNT" ]; then sleep {restart}; [ -s {id}.left ] && left=$(< {id}.left); fi
due=$(( ${{EPOCHREALTIME/./}} / 1000 + left ))
trap 'left=$(( due - ${{EPOCHREALTIME/./}} / 1000 )); echo $(( left > 0 ? left : 0 )) > {id}.left' USR1
sleep ${{left}}e-3 & work=$!
until wait $work; do kill -0 $work || exit 1; done
echo $EPOCHREALTIME > {id}.end
"""


def make_jobs(count: int, seed: int, time_limits: bool) -> list[TraceJob]:
    chance, jobs = random.Random(seed), []
    for number in range(count):
        [user] = chance.choices(list(USUAL_SECONDS), [5, 4, 3, 2, 1.5])
        [gpus] = chance.choices([1, 2, 4], [70, 25, 5])
        duration = round(min(60, max(2, USUAL_SECONDS[user] * chance.lognormvariate(0, 0.4))), 1)
        limit = 60.0 * math.ceil((duration + 10) / 60) if time_limits else None
        jobs.append(TraceJob(str(number), 0, duration, gpus, user, time_limit=limit, account=user))
    period = sum(job.duration * job.gpus for job in jobs) / (NODES * GPUS_PER_NODE * LOAD)
    arrivals = sorted(chance.uniform(0, period) for _ in jobs)
    return [job._replace(submit=arrival) for job, arrival in zip(jobs, arrivals, strict=True)]


def submit(sandbox: Sandbox, job: TraceJob, preemptible: bool = False) -> None:
    # Slurm packs by CPUs, so they are asked for in step with GPUs, as most sites arrange.
    options = [f"--account={job.account}", f"--cpus-per-task={4 * job.gpus}", f"--gres=gpu:{job.gpus}"]
    options += [f"--time={job.time_limit // 60:.0f}"] if job.time_limit else []
    options += ["--comment=gpu-sched: preempt signal=USR1 to=batch"] if preemptible else []
    sandbox.submit(*options, script=SCRIPT.format(id=job.id, milliseconds=round(job.duration * 1000), restart=RESTART))


def await_ends(sandbox: Sandbox, jobs: list[TraceJob]) -> list[float]:
    files = [sandbox.folder / f"{job.id}.end" for job in jobs]
    for file in files:
        wait_until(lambda file=file: file.exists() and file.read_text().endswith("\n"), f"{file.name}", 3600)
    return [float(file.read_text()) for file in files]


@contextmanager
def daemon(sandbox: Sandbox, policy: str):
    if policy == "fairshare":
        yield
        return
    with open(sandbox.folder / "log/daemon.log", "w") as log:
        command = [sys.executable, "-m", "slurm_gpu", "daemon", "--policy", policy]
        process = subprocess.Popen(command, env=os.environ | sandbox.env, stderr=log)
    try:
        yield
        if process.poll() is not None:
            raise RuntimeError(f"the daemon stopped: {Path(log.name).read_text()[-2000:]}")
    finally:
        process.terminate()
        process.wait()


def run_leg(name: str, count: int, seed: int) -> tuple[bool, list[str]]:
    leg = LEGS[name]
    shape = Shape(
        nodes={f"n{number}": ("a100", GPUS_PER_NODE) for number in range(1, NODES + 1)},
        accounting=True,
        hooks=False,
        slurm_conf={
            "PriorityWeightFairshare": str(SITE.fairshare_weight),
            "PriorityCalcPeriod": "1",
            # Without this Slurm charges a job only up to the last calculation before its end.
            "AccountingStorageEnforce": "limits",
            "SchedulerParameters": "batch_sched_delay=0,bf_interval=5,bf_resolution=1",
        },
        partitions=("gpu Nodes=ALL Default=YES TRESBillingWeights=GRES/gpu=1",),
        scheduler=SCHEDULER,
    )
    with tempfile.TemporaryDirectory(prefix="slurm-gpu-") as folder:
        sandbox = Sandbox(Path(folder))
        with STARTING:
            sandbox.up(shape)
        try:
            # Fair-share is worked out each minute from slurmctld's start, which is the simulation's time zero.
            zero = (sandbox.folder / "run/slurmctld.pid").stat().st_mtime
            for account in USUAL_SECONDS:
                sandbox.add_account(account)
            jobs = []
            with daemon(sandbox, leg.policy):
                begin = time.time() + 5
                for job in make_jobs(count, seed, leg.time_limits):
                    time.sleep(max(0, begin + job.submit - time.time()))
                    submit(sandbox, job, leg.preempt)
                    jobs.append(job._replace(submit=time.time() - zero))
                ends = await_ends(sandbox, jobs)
            states = sandbox.run("sacct", "--allocations", "--duplicates", "--noheader", "--format=State").split()
            settings = load_scheduler_settings(sandbox.env["SLURM_GPU_CONFIG"])
        finally:
            sandbox.down()

    completion = statistics.fmean(end - zero - job.submit for job, end in zip(jobs, ends, strict=True))
    real = completion - statistics.fmean(job.duration for job in jobs)
    scenario = Scenario(leg.policy, settings=settings, preempt_share=float(leg.preempt), site=SITE)
    hosts = parse_nodes(f"{NODES}x{GPUS_PER_NODE}")
    shifted = ([job._replace(submit=job.submit + phase) for job in jobs] for phase in TIMER_PHASES)
    runs = [simulate(Workload(name, moved, Counter()), hosts, scenario).summary for moved in shifted]
    waits = [run["mean_wait_s"] for run in runs]
    error = statistics.fmean(waits) / real - 1
    met = abs(error) <= leg.tolerance and real >= completion / 2
    preemptions = f"{states.count('REQUEUED')}/{statistics.fmean(run['preemptions'] for run in runs):.0f}"
    return met, [
        *(name, f"{real:.1f}", f"{statistics.fmean(waits):.1f}", f"{min(waits):.0f}-{max(waits):.0f}", f"{error:+.1%}"),
        *(f"{real / completion:.0%}", preemptions, "met" if met else "MISSED"),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("legs", nargs="*", metavar="LEG", help=f"of {', '.join(LEGS)}; by default all")
    parser.add_argument("--jobs", type=int, default=400)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    if unknown := set(arguments.legs) - set(LEGS):
        parser.error(f"no such leg: {', '.join(unknown)}")
    with ThreadPoolExecutor(len(LEGS)) as threads:
        results = list(threads.map(lambda leg: run_leg(leg, arguments.jobs, arguments.seed), arguments.legs or LEGS))
    header = ["LEG", "REAL_WAIT_S", "SIMULATED_S", "RANGE", "ERROR", "WAIT_SHARE", "PREEMPTIONS_REAL/SIM", "TARGET"]
    print(table([header, *(row for _, row in results)]))
    return int(not all(met for met, _ in results))


if __name__ == "__main__":
    sys.exit(main())
