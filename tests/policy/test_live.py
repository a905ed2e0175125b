"""The policies in the real daemon, one round at a time, on a real Slurm with one node of four GPUs."""

import subprocess
import sys
from pathlib import Path

import pytest

from slurm_gpu.policy.adaptive import Adaptive
from slurm_gpu.sandbox.processes import wait_until
from tests.conftest import running_sandbox


@pytest.fixture(scope="module")
def cluster():
    with running_sandbox(nodes={"n1": ("a100", 4)}, hooks=False) as sandbox:
        yield sandbox


@pytest.fixture
def sched(cluster, tmp_path):
    def run(*arguments, settings=""):
        config = Path(tmp_path, "config.toml")
        config.write_text(f'[scheduler]\nstate_dir = "{tmp_path}/state"\n{settings}')
        command = [sys.executable, "-m", "slurm_gpu", *arguments, f"--config={config}"]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    yield run
    cluster.cancel_all()


def fill(cluster):
    cluster.await_state(cluster.submit("--gres=gpu:4"), "RUNNING")


def priorities(cluster, *job_ids):
    return [int(cluster.field(job_id, "PriorityLong")) for job_id in job_ids]


def test_srtf_orders_by_time_limit_and_admission_leaves_the_rest_alone(cluster, sched):
    fill(cluster)
    jobs = [cluster.submit("--gres=gpu:2", f"--time={minutes}") for minutes in (60, 10, 1)]
    untouched = priorities(cluster, jobs[2])[0]
    sched("daemon", "--once", settings='policy = "srtf"\nadmission_factor = 1.6')
    long, short, unadmitted = priorities(cluster, *jobs)
    assert short > long > unadmitted == untouched


def test_qssf_orders_by_what_like_jobs_took(cluster, sched):
    for name, seconds in (("train1", 4), ("test1", 0)):
        job = cluster.submit("--gres=gpu:1", f"--job-name={name}", script=f"sleep {seconds}")
        cluster.await_state(job, "COMPLETED")
    fill(cluster)
    jobs = [cluster.submit("--gres=gpu:1", f"--job-name={name}") for name in ("train2", "test2")]
    sched("daemon", "--once", settings='policy = "qssf"')
    train, test = priorities(cluster, *jobs)
    assert test > train


def test_adaptive_learns_and_explains_from_the_state_file(cluster, sched):
    cluster.submit("--gres=gpu:1", f"--array=1-{Adaptive.LEAST_HISTORY}", "--job-name=probe", script="true")
    wait_until(lambda: not cluster.run("squeue", "--noheader"), "the array", 180)
    fill(cluster)
    job = cluster.submit("--gres=gpu:1", "--job-name=probe")
    sched("daemon", "--once", settings='policy = "adaptive"')
    sentence = " ".join(sched("explain", job, settings='policy = "adaptive"').split())
    assert "It is predicted to need about" in sentence
    assert "going by its owner's jobs of this name, size and time limit" in sentence
