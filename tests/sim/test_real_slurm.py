"""The simulator's dealings with a real Slurm: its accounting, its nodes, and a sweep as a job array."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from slurm_gpu.sandbox.processes import wait_until
from slurm_gpu.sim.accounting import EXPORT_COMMAND
from slurm_gpu.sim.cluster import read_live_cluster
from slurm_gpu.sim.traces import read_workload
from tests.conftest import running_sandbox
from tests.sim.helpers import command, runs

ODD_NAME = "a|b,c"


@pytest.fixture(scope="module")
def sandbox():
    partitions = ("gpu Nodes=n[1-3] Default=YES MaxTime=60", "debug Nodes=n1", "old Nodes=n4")
    with running_sandbox(accounting=True, hooks=False, partitions=partitions) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def history(sandbox):
    """Job ids by what happened to them, once accounting has it all."""
    submit = sandbox.submit
    ids = {
        "requeued": submit("--gres=gpu:1", script='[ -n "$SLURM_RESTART_COUNT" ] && sleep 2 || sleep 600'),
        "steps": submit("--gres=gpu:a100:2", "--time=5", f"--job-name={ODD_NAME}", script="srun sleep 1"),
        "array": submit("--gres=gpu:1", "--array=0-1", "--partition=old", script="true"),
        "wide": submit("--nodes=2", "--gres=gpu:a100:1", script="true"),
        "cpu": submit("--job-name=two\nlines", script="true"),
        "running": submit("--gres=gpu:1", "--partition=debug"),
    }
    sandbox.await_state(ids["running"], "RUNNING")
    sandbox.run("scancel", submit("--gres=gpu:4", "--partition=debug"))
    sandbox.await_state(ids["requeued"], "RUNNING")
    wait_until(lambda: sandbox.field(ids["requeued"], "TimeUsed") >= "0:02", "the first run")
    sandbox.run("scontrol", "requeue", ids["requeued"])
    sandbox.await_state(ids["requeued"], "PENDING")
    time.sleep(2)  # a relaunch in the second of the requeue would fail
    sandbox.run("scontrol", "update", f"JobId={ids['requeued']}", "StartTime=now")
    sandbox.await_state(ids["requeued"], "COMPLETED", 120)
    states = ("sacct", "--allocations", "--duplicates", "--noheader", "--format=State")
    wait_until(lambda: sandbox.run(*states).split().count("COMPLETED") == 6, "accounting")
    return ids


def export(path, line=EXPORT_COMMAND):
    path.write_bytes(
        subprocess.run(line, shell=True, check=True, capture_output=True, env=os.environ | {"TZ": "UTC"}).stdout
    )
    return str(path)


def test_the_docs_give_the_command_that_is_tested():
    page = (Path(__file__).parents[2] / "docs/simulator.md").read_text()
    assert EXPORT_COMMAND in " ".join(page.replace("\\\n", "").split())


def test_real_sacct_output(sandbox, history, tmp_path):
    workload = read_workload(export(tmp_path / "jobs.txt"))
    assert all(odd in (tmp_path / "jobs.txt").read_text() for odd in ("CANCELLED by", "Partition_Limit"))
    jobs, array = {job.id: job for job in workload.jobs}, history["array"]
    assert jobs.keys() == {history["requeued"], history["steps"], history["wide"], f"{array}_0", f"{array}_1"}
    steps, wide = jobs[history["steps"]], jobs[history["wide"]]
    assert (steps.gpus, steps.gpu_type, steps.name, steps.time_limit) == (2, "a100", ODD_NAME, 300)
    assert (wide.gpus, wide.nodes, jobs[f"{array}_1"].array, jobs[f"{array}_1"].pool) == (2, 2, array, "old")
    elapsed = sandbox.run("sacct", "-XDn", "--format=ElapsedRaw", f"--jobs={history['requeued']}").split()
    assert len(elapsed) == 2
    assert jobs[history["requeued"]].duration == sum(map(int, elapsed)) >= 4
    assert {reason.split(",")[0]: rows for reason, rows in workload.skipped.items()} == {
        **dict.fromkeys(("that never started", "that had not ended", "without GPUs", "lines cut short"), 1)
    }


def test_steps_dates_and_another_column_order_change_nothing(history, tmp_path):
    other = (
        EXPORT_COMMAND.replace("SLURM_TIME_FORMAT=%s ", "")
        .replace("--allocations", "")
        .replace("parsable2", "parsable")
    )
    other = other.replace("JobID,", "JobID,Elapsed,").replace("AllocTRES,JobName", "AllocTRES,JobName,NodeList")
    workload = read_workload(export(tmp_path / "other.txt", other))
    assert workload.jobs == read_workload(export(tmp_path / "jobs.txt")).jobs
    assert workload.skipped["job steps"] > 5


def test_a_sites_history_runs_on_its_live_shape(history, tmp_path):
    assert [(host.pool, host.gpus, host.gpu_type) for host in read_live_cluster()] == [
        *[("debug", 4, "a100")] * 2,
        *[("debug", 4, "v100"), ("old", 4, "v100")],
    ]
    path = export(tmp_path / "jobs.txt")
    assert runs(path, "--from-slurm", "--policy=fairshare")[0]["jobs"] == 5
    assert "The log's own mean wait is" in command(path, "--from-slurm").stdout


def test_a_sweep_as_a_job_array(sandbox, history):
    pytest.importorskip("submitit")
    sweep = ("--jobs=50", "--nodes=2x4", "--model=ideal", "--policy=fifo,sjf")
    assert runs(*sweep, f"--submit={sandbox.folder}/sweep", "--sbatch=time=5") == runs(*sweep)
    assert (
        len(sandbox.run("squeue", "--states=all", "--array", "--noheader", "--name=slurm-gpu-sweep").splitlines()) == 2
    )
