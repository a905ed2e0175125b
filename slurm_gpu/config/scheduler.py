"""The `[scheduler]` section."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, NamedTuple

from slurm_gpu.config.file import load_section
from slurm_gpu.config.schema import About

BACKENDS = ("auto", "pyslurm", "commands")


class SchedulerSettings(NamedTuple):
    state_dir: Annotated[str, About("Folder for round checkpoints and the audit log.", path=True)] = (
        "/var/lib/slurm-gpu/scheduler"
    )
    round_seconds: Annotated[float, About("Time from one round to the next.", 1, 3600)] = 30.0
    keep_rounds: Annotated[int, About("How many round checkpoints to keep.", 2, 10_000)] = 30
    backend: Annotated[str, About("How to reach Slurm. auto uses pyslurm where it works.", choices=BACKENDS)] = "auto"
    policy: Annotated[str, About("The ordering policy: see the policies page.")] = "adaptive"
    mode: Annotated[
        str,
        About(
            "blend: our range equals the fair-share weight. lead: our order outranks age, size and fair-share. "
            "auto: blend where the site weights fair-share, else lead.",
            choices=("auto", "blend", "lead"),
        ),
    ] = "auto"
    partitions: Annotated[tuple[str, ...], About("Partitions to manage. Empty means all.")] = ()
    owner: Annotated[
        str, About("Whose decaying service counts against a job.", choices=("user", "account", "none"))
    ] = "user"
    half_life_seconds: Annotated[float, About("Half-life of an owner's service.", 1, 1e9)] = 7 * 86400.0
    gpu_weights: Annotated[
        Mapping[str, float], About("What a second on each GPU type costs, as { h100 = 2.0 }. Others weigh 1.", 0, 1e6)
    ] = MappingProxyType({})
    queue_thresholds: Annotated[
        tuple[float, ...], About("GPU-seconds of service at which tiresias moves a job down a queue.", 0)
    ] = (18e3, 18e4, 18e5, 18e6)
    promote_after_seconds: Annotated[
        float,
        About(
            "Eligible waiting after which an owner's longest-waiting job goes to the front; inf for never. "
            "0 means two days, or under adaptive longer where jobs run for days.",
            0,
        ),
    ] = 0.0
    promote_ratio: Annotated[
        float,
        About("tiresias returns a job to its first queue once it has waited this many times as long as it has run.", 0),
    ] = math.inf
    admission: Annotated[str, About("The admission policy: load, all, or one that another package adds.")] = "load"
    admission_factor: Annotated[
        float, About("Raise only the earliest jobs, up to this multiple of a pool's GPUs (1.2, say). 0 admits all.", 0)
    ] = 0.0
    front_jobs: Annotated[
        int, About("Most jobs raised at once. Also kept under Slurm's default_queue_depth.", 1, 10_000)
    ] = 60
    writes_per_round: Annotated[int, About("Most priority updates in one round.", 1)] = 500
    preempt: Annotated[bool, About("Evict jobs that opted in, for jobs that the policy ranks higher.")] = True
    preempt_qos: Annotated[tuple[str, ...], About("Batch jobs in these QOS count as opted in.")] = ()
    preempt_partitions: Annotated[tuple[str, ...], About("Batch jobs in these partitions count as opted in.")] = ()
    min_run_seconds: Annotated[float, About("How long a job runs after each start before it can be evicted.", 0)] = (
        600.0
    )
    default_grace_seconds: Annotated[float, About("Grace time of a job that names a signal but no grace.", 0, 3600)] = (
        60.0
    )
    max_grace_seconds: Annotated[float, About("Cap on the grace time that a job may ask for.", 0, 3600)] = 300.0
    restart_seconds: Annotated[float, About("What a restart is taken to cost a job, in lost run time.", 0)] = 150.0
    max_preemptions_per_job: Annotated[int, About("After this many evictions a job is left alone.", 0)] = 20
    max_preemptions_per_round: Annotated[int, About("Most jobs evicted in one round.", 0)] = 16
    preemptible_discount: Annotated[
        float, About("Share of its owner's charge that a job is spared while it can be evicted.", 0, 1)
    ] = 0.5
    metrics_file: Annotated[
        str, About("Prometheus textfile, rewritten each round. Empty: metrics.prom in state_dir.", path=True)
    ] = ""
    metrics_port: Annotated[int, About("Also serve metrics on this loopback port. 0 opens none.", 0, 65535)] = 0
    publish_dir: Annotated[
        str, About("Shared folder from which job owners' queue and explain read. Empty publishes nothing.", path=True)
    ] = ""


def load_scheduler_settings(named: str | None = None) -> SchedulerSettings:
    return load_section(SchedulerSettings, "scheduler", named)
