"""One suite for both backends, on real Slurm."""

import contextlib
import os

import pytest

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.errors import SlurmError
from slurm_gpu.model import State
from slurm_gpu.sandbox.processes import wait_until
from slurm_gpu.slurm.backend import open_backend
from slurm_gpu.slurm.reader import Reader
from tests.conftest import running_sandbox
from tests.sched import run_job, site_factors

NODES = {"n1": ("a100", 4), "n2": ("a100", 4), "n3": ("v100", 4), "n4": ("1g.10gb", 7)}


@pytest.fixture(scope="module", params=[False, True], ids=["no-accounting", "accounting"])
def cluster(request):
    with running_sandbox(nodes=NODES, hooks=False, shards_per_gpu=4, accounting=request.param) as sandbox:
        yield sandbox


@pytest.fixture
def reader(cluster, backend_name):
    with contextlib.closing(open_backend(backend_name)) as backend:
        assert backend.name == backend_name
        yield Reader(backend, SchedulerSettings())
    cluster.cancel_all()


def jobs_of(reader):
    snapshot = reader.read().snapshot()
    return {job.id: job for line in (*snapshot.waiting, *snapshot.blocked, snapshot.started) for job in line}


REQUESTS = {
    "--gres=gpu": (1, ""),
    "--gres=gpu:2": (2, ""),
    "--gres=gpu:a100:3": (3, "a100"),
    "--gres=gpu:2 --constraint=v100": (2, "v100"),
    "--gres=gpu:a100:2 --nodes=2": (4, "a100"),
    "--gres=gpu:2 --ntasks=40": (6, ""),
    "--gpus=5": (5, ""),
    "--gpus=a100:6": (6, "a100"),
    "--gpus-per-node=v100:2": (2, "v100"),
    "--gpus-per-node=2 --nodes=2-3": (4, ""),
    "--gpus-per-task=1 --ntasks=3": (3, ""),
    "--gpus-per-task=a100:2 --ntasks=3": (6, "a100"),
    "--gpus-per-socket=1 --sockets-per-node=2": (2, ""),
    "--gres=gpu:a100:1 --exclusive": (4, "a100"),
    "--gres=gpu:1g.10gb:2": (2, "1g.10gb"),
    "--gres=shard:2": (0.5, ""),
}


def test_counts_gpus_in_every_form_of_request(cluster, reader):
    ids = {options: cluster.submit("--hold", *options.split()) for options in REQUESTS}
    cpu_only = cluster.submit("--hold")
    jobs = jobs_of(reader)
    assert {o: (jobs[i].request.gpus, jobs[i].request.gpu_type) for o, i in ids.items()} == REQUESTS
    assert cpu_only not in jobs


def test_arrays_and_heterogeneous_jobs_are_addressed_part_by_part(cluster, reader):
    array = cluster.submit("--begin=now+1hour", "--gpus=2", "--array=0-2")
    mixed = cluster.submit("--hold", "--gpus=1", ":", "--gres=gpu:v100:3")
    reader.backend.set_site_factors({f"{array}_0": 17, f"{mixed}+1": 17})
    assert {job.id: job.request.gpus for job in jobs_of(reader).values() if job.state is State.PENDING} == {
        **{f"{array}_{task}": 2 for task in range(3)},
        f"{mixed}+0": 1,
        f"{mixed}+1": 3,
    }


def test_running_jobs_count_what_they_hold(cluster, reader):
    spread = run_job(cluster, "--gpus=a100:6")
    whole = run_job(cluster, "--gres=gpu:v100:1", "--exclusive")
    shard = run_job(cluster, "--gres=shard:1", "--nodelist=n4")
    snapshot = reader.read().snapshot()
    held = {
        job.id: sorted((slot.gpus, slot.gpu_type) for slot in job.run.slots)
        for job in snapshot.started
        if job.state is State.RUNNING
    }
    assert sum(gpus for gpus, _ in held[spread]) == 6
    assert held[whole] == [(4, "v100")]
    assert held[shard] == [(0.25, "1g.10gb")]
    assert [len(job.run.slots[0].indices) for job in snapshot.started if job.id == shard] == [1]
    free = {node.name: sum(node.free_gpus.values()) for node in snapshot.nodes}
    assert (free["n1"] + free["n2"], free["n3"], free["n4"]) == (2, 0, 6)


def test_no_name_or_comment_breaks_or_forges_a_row(cluster, reader):
    forged_layout = "x\n   JOB_GRES=gpu:a100:0\n     Nodes=n2 CPU_IDs=0 Mem=0 GRES=gpu:a100:0(IDX:0)\n"
    texts = ["a|b|c", "two\nlines\n999999|PENDING", os.fsdecode(b"bad\xff\xfe"), "\x1f$\n", forged_layout]
    ids = [cluster.submit("--gres=gpu:a100:1", f"--job-name={text}", f"--comment={text}") for text in texts]
    for job in ids:
        cluster.await_state(job, "RUNNING")
    live = [job for job in jobs_of(reader).values() if job.state is State.RUNNING]
    assert {job.id: sum(slot.gpus for slot in job.run.slots) for job in live} == dict.fromkeys(ids, 1)
    assert {job.name for job in live} == {os.fsencode(text).decode(errors="replace") for text in texts}


def test_sets_and_clears_site_factors_and_shrugs_at_a_job_that_has_gone(cluster, reader):
    run_job(cluster, "--gres=gpu:v100:4")
    job = cluster.submit("--gres=gpu:v100:1")
    reader.backend.set_site_factors({"4000000": 17, job: 1007})
    assert site_factors(cluster) == {job: 1007}
    reader.backend.set_site_factors({job: 0})
    assert site_factors(cluster) == {}


def test_a_write_lifts_no_hold_that_was_placed_since_the_read(cluster, reader):
    job = cluster.submit("--gpus=1", "--hold", "--nice=7")
    for value in (1007, 0):
        reader.backend.set_site_factors({job: value})
        assert (cluster.field(job, "PriorityLong"), cluster.field(job, "Nice")) == ("0", "7")


def test_a_drained_node_is_not_available(cluster, reader):
    cluster.run("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=a | b")
    try:
        reading = reader.read()
    finally:
        cluster.run("scontrol", "update", "NodeName=n1", "State=RESUME")
    assert [node.name for node in reading.snapshot().nodes if not node.available] == ["n1"]
    assert {node.name: node.reason for node in reading.nodes if node.reason} == {"n1": "a | b"}
    wait_until(lambda: all(node.available for node in reader.read().snapshot().nodes), "n1 to return")


def test_the_callers_squeue_settings_hide_nothing(cluster, reader, monkeypatch):
    job = cluster.submit("--hold", "--gpus=1")
    monkeypatch.setenv("SQUEUE_PARTITION", "elsewhere")
    monkeypatch.setenv("SQUEUE_FORMAT", "%i")
    assert job in jobs_of(reader)


def test_a_dead_controller_is_an_error_and_never_an_empty_queue(cluster, reader):
    job = cluster.submit("--hold", "--gpus=1")
    reader.read()
    cluster.processes.stop("slurmctld")
    try:
        with pytest.raises(SlurmError):
            reader.backend.read_queue(["gpu"])
    finally:
        cluster.start_controller()
    assert job in jobs_of(reader)
