"""How long a round takes on a long real queue, against a bare read of the same fields; and a flood.

python -m benchmarks.rounds [--jobs 50000]
"""

import argparse
import contextlib
import gc
import importlib.util
import os
import random
import re
import resource
import statistics
import subprocess
import sys
import time

from benchmarks.harness import await_empty_queue, cluster, memory_mb, submit_many
from slurm_gpu.config.scheduler import load_scheduler_settings
from slurm_gpu.daemon.metrics import Metrics
from slurm_gpu.daemon.rounds import Rounds
from slurm_gpu.slurm.backend import open_backend
from slurm_gpu.slurm.commands import job_fields
from slurm_gpu.slurm.shell import FIXED_ENV

FORMS = ("--gres=gpu:1", "--gres=gpu:a100:2", "--gpus-per-node=v100:4", "--gpus=2")
REPEATS = 7
BARE_PYSLURM = """
import gc, operator, time, pyslurm
gc.disable()
fields = operator.attrgetter(*'''id name comment account constraints gres_per_node state state_reason requeue_count
user_id partition qos nice time_limit num_nodes ntasks cpus sockets_per_node resource_sharing is_requeueable
is_batch_job submit_time eligible_time priority array_id heterogeneous_id'''.split())
began = time.perf_counter()
rows = [fields(job) for job in pyslurm.Jobs.load().values()]
print(time.perf_counter() - began)
"""


def bare_read(backend):
    if backend == "pyslurm":
        return float(subprocess.check_output([sys.executable, "-c", BARE_PYSLURM]))
    columns = ",".join(f"{field}:0|" for field in job_fields())
    command = ["squeue", "--all", "--noheader", "--noconvert", "--states=all", "--sort=i", f"--Format={columns}"]
    began = time.perf_counter()
    subprocess.run(command, capture_output=True, check=True, env=os.environ | FIXED_ENV)
    return time.perf_counter() - began


@contextlib.contextmanager
def rounds_on(sandbox, backend, policy):
    settings = load_scheduler_settings()._replace(state_dir=str(sandbox.folder / f"state-{backend}"))
    gc.set_threshold(500_000)  # as the daemon does
    with contextlib.closing(open_backend(backend)) as opened:
        rounds = Rounds(settings._replace(policy=policy or settings.policy), opened)
        rounds.folder.make()
        yield rounds


def time_rounds(sandbox, backend, policy):
    with rounds_on(sandbox, backend, policy) as rounds:
        metrics = Metrics(rounds)

        def timed():
            began = time.perf_counter()
            summary = rounds.run()
            metrics.record_round(summary)
            return time.perf_counter() - began - summary["write_seconds"], summary["writes"]

        first, _ = timed()
        bare, quiet, busy, writes = [], [], [], 0
        for _ in range(REPEATS):
            bare.append(bare_read(backend))
            seconds, written = timed()
            quiet.append(seconds)
            writes += written
            sandbox.submit("--gpus=1", f"--account=new{time.time_ns()}")
            raised = rounds.memory.actions.values
            sandbox.run("scancel", next(job.id for line in rounds.snapshot.waiting for job in line if job.id in raised))
            seconds, written = timed()
            if not written:
                raise RuntimeError("the busy round had nothing to write, so it proves nothing")
            busy.append(seconds)
        worker = memory_mb(rounds.backend._worker.pid) if backend == "pyslurm" else 0
    base = statistics.median(bare)
    print(
        f"{backend}: bare read {base:.2f} s; "
        + "; ".join(
            f"{name} {seconds:.2f} s ({seconds / base:.2f}x)"
            for name, seconds in [
                ("unchanged queue", statistics.median(quiet)),
                ("after an arrival and a departure", statistics.median(busy)),
                ("first round", first),
            ]
        )
        + f"; writes when unchanged {writes}; peak MB: daemon {memory_mb(os.getpid()):.0f}, worker {worker:.0f}, "
        + f"largest child {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:.0f}",
        flush=True,
    )


def flood(sandbox, backend, policy):
    with rounds_on(sandbox, backend, policy) as rounds:
        writes = [rounds.run()["writes"]]
        job = sandbox.submit("--gres=gpu:1", f"--account=newcomer-{backend}")
        while len(writes) < 6 and sandbox.run("squeue", "-h", "-t", "PD", "-S", "-p,i", "-o", "%i").split()[0] != job:
            writes.append(rounds.run()["writes"])
        print(f"flood, {backend}: the newcomer was first after {len(writes) - 1} rounds; writes {writes}", flush=True)
        sandbox.run("scancel", job)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=50_000, help="in all; two fifths are one owner's flood")
    parser.add_argument("--policy")
    options = parser.parse_args()
    backends = ["commands", *["pyslurm"] * bool(importlib.util.find_spec("pyslurm"))]
    draw = random.Random(1)
    conf = {"SchedulerParameters": "defer,bf_interval=30"}
    with cluster(hooks=False, slurm_conf=conf, scheduler='owner = "account"') as sandbox:
        # Enough history for a learning policy to be at work.
        sandbox.submit("--gpus=1", "--account=lab0", "--array=0-63", "--output=/dev/null", script="sleep 2")
        await_empty_queue(sandbox, 300)
        for backend in backends:
            with rounds_on(sandbox, backend, options.policy) as rounds:
                rounds.run()
        for kind in ("a100", "v100"):
            job = sandbox.submit(f"--gpus={kind}:8", "--account=occupant", script="sleep 9999")
            sandbox.await_state(job, "RUNNING", 120)
        flooded = options.jobs * 2 // 5
        submit_many(sandbox, [("--gres=gpu:1", "--account=flooder", f"--job-name=sweep-{n}") for n in range(flooded)])
        for backend in backends:
            flood(sandbox, backend, options.policy)
        mixed = [
            (
                draw.choice(FORMS),
                f"--account=lab{draw.randrange(200)}",
                f"--time={draw.choice((60, 1440))}",
                f"-Jrun-{n}",
            )
            for n in range(options.jobs - flooded)
        ]
        submit_many(sandbox, mixed)
        print(
            re.sub(r"\s+", " ", sandbox.run("sinfo", "-V")),
            len(sandbox.run("squeue", "-h", "-o", "%i").split()),
            "jobs",
        )
        for backend in backends:
            time_rounds(sandbox, backend, options.policy)


if __name__ == "__main__":
    main()
