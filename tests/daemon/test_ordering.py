"""What the daemon does to a real queue, and what it leaves alone."""

import json
import time

import pytest

from slurm_gpu.sandbox.processes import wait_until
from slurm_gpu.slurm.shell import attempt
from tests.conftest import running_sandbox
from tests.sched import pending_order, run_job, site_factors

V100 = "--gres=gpu:v100:4"
PARTITIONS = ("gpu Nodes=ALL Default=YES", "other Nodes=ALL")


@pytest.fixture(scope="module")
def cluster():
    with running_sandbox(nodes={"n1": ("a100", 4), "n3": ("v100", 4)}, hooks=False, partitions=PARTITIONS) as sandbox:
        yield sandbox


@pytest.fixture
def heavy(cluster, request):
    """The option that submits as an owner who holds all the V100s."""
    option = f"--account=heavy{time.time_ns()}"
    run_job(cluster, V100, option)
    time.sleep(1.1)
    return option


def light():
    return f"--account=light{time.time_ns()}"


def test_a_light_owner_overtakes_under_las_and_tiresias_but_not_fifo(cluster, sched, heavy):
    backlog = [cluster.submit(V100, heavy) for _ in range(3)]
    newcomer = cluster.submit(V100, light())
    sched.configure(queue_thresholds=[2])
    for policy, order in [
        ("las", [newcomer, *backlog]),
        ("fifo", [*backlog, newcomer]),
        ("tiresias", [newcomer, *backlog]),
    ]:
        sched.once("--policy", policy)
        assert pending_order(cluster) == order, policy
    cluster.run("scancel", "--state=RUNNING", "--partition=gpu")
    cluster.await_state(newcomer, "RUNNING")


def test_jobs_of_one_second_keep_their_order_and_are_not_rewritten(cluster, sched, heavy):
    jobs = [cluster.submit(V100, f"--account=owner{number % 3}") for number in range(12)]
    sched.once("--policy=fifo")
    assert pending_order(cluster) == jobs
    wait_until(lambda: cluster.field(jobs[-1], "Reason") != "None", "Slurm to look at them")
    assert " 0 writes" in sched.once("--policy=fifo")


def test_an_unchanged_queue_gets_no_writes_and_a_started_job_is_cleared(cluster, sched, heavy):
    job = cluster.submit(V100, light())
    assert " 1 writes" in sched.once()
    assert " 0 writes" in sched.once()
    cluster.run("scancel", "--state=RUNNING", "--partition=gpu")
    cluster.await_state(job, "RUNNING")
    sched.once()
    assert [entry["value"] > 0 for entry in sched.audit("set_site_factor") if entry["job"] == job] == [True, False]


def test_only_eligible_gpu_jobs_in_managed_partitions_are_raised(cluster, sched, heavy):
    sched.configure(partitions=["gpu"])
    ours = cluster.submit(V100, heavy)
    held = cluster.submit(V100, light(), "--hold")
    cluster.submit("--exclusive", "--nodelist=n3", light())
    cluster.submit(V100, light(), "--partition=other")
    cluster.submit(V100, light(), "--partition=gpu,other")
    cluster.submit(V100, light(), f"--dependency=afterok:{ours}")
    sched.once()
    assert [entry["job"] for entry in sched.audit()] == [ours]
    assert cluster.field(held, "PriorityLong") == "0"
    move = ("scontrol", "update", f"JobId={ours}", "Partition=other")
    wait_until(lambda: attempt(*move)[0] == 0, "the move")  # Slurm 24.11 and later refuse it now and then
    sched.once()
    assert site_factors(cluster) == {}


def test_a_cpu_job_still_starts_behind_a_flood(cluster, sched, heavy):
    cluster.submit(V100, heavy, "--array=0-199")
    sched.once()
    cluster.await_state(cluster.submit("--partition=other", "--time=1"), "RUNNING", timeout=20)


def test_nice_and_an_admins_values_keep_their_say(cluster, sched, heavy):
    owner = light()
    niced, plain = cluster.submit(V100, owner, "--nice=100"), cluster.submit(V100, owner)
    favoured, marked = cluster.submit(V100, heavy), cluster.submit(V100, heavy)
    sched.once()
    cluster.run("scontrol", "update", f"JobId={favoured}", "Priority=5000")
    cluster.run("scontrol", "update", f"JobId={marked}", "SiteFactor=-5")
    sched.once()
    assert pending_order(cluster) == [favoured, plain, niced, marked]
    sched("reset")
    assert (cluster.field(niced, "Nice"), cluster.field(favoured, "PriorityLong")) == ("100", "5000")
    assert site_factors(cluster) == {marked: -5}


def test_an_array_is_raised_a_few_tasks_at_a_time(cluster, sched, heavy):
    rival = cluster.submit(V100, heavy)
    array = cluster.submit(V100, light(), "--array=0-99")
    for _ in range(2):
        sched.once()
        assert pending_order(cluster)[:9] == [*(f"{array}_{task}" for task in range(8)), rival]


def test_a_flood_stays_in_the_budget_and_blocks_no_other_type_or_owner(cluster, sched, heavy):
    sched.configure(front_jobs=6, writes_per_round=4, policy="tiresias")
    run_job(cluster, "--gres=gpu:a100:4", heavy)
    flooder = light()
    for _ in range(12):
        cluster.submit(V100, flooder)
    other_type, other_owner = cluster.submit("--gres=gpu:a100:1", heavy), cluster.submit(V100, light())
    sched.once()
    sched.once()
    assert [one["writes"] for one in sched.json("rounds")["rounds"]] == [4, 2]
    assert set(pending_order(cluster)[:2]) == {other_type, other_owner}


def test_srtf_goes_by_time_limits_and_admission_keeps_late_jobs_down(cluster, sched, heavy):
    long, short, late = (cluster.submit(V100, heavy, f"--time={minutes}") for minutes in (600, 60, 5))
    sched.once("--policy=srtf")
    assert pending_order(cluster) == [late, short, long]
    sched.configure(admission_factor=2.2)
    sched.once("--policy=srtf")
    assert pending_order(cluster) == [short, long, late]
    assert cluster.field(late, "PriorityLong") == "1"
    assert "admission limit" in sched("explain", late).stdout


@pytest.mark.parametrize("policy", ["qssf", "adaptive"])
def test_a_learning_policy_keeps_what_it_learned_from_one_start_to_the_next(cluster, sched, policy):
    sched.configure(policy=policy)
    for _ in range(2):
        jobs = [cluster.submit("--gpus=1", script="sleep 1") for _ in range(8)]
        for job in jobs:
            cluster.await_state(job, "COMPLETED")
    sched.once()
    first = json.loads(max(sched.state.glob("round-*")).read_text())["state"]["learned"][policy]
    sched.once("--policy=fifo")
    sched.once()
    assert first
    assert json.loads(max(sched.state.glob("round-*")).read_text())["state"]["learned"][policy] == first
    assert sched.json("explain", cluster.submit("--gpus=1", "--hold"))["why"][1]


def test_a_vast_backlog_that_ranks_better_leads_heavier_owners_but_not_a_newcomer(cluster, sched, heavy):
    array = cluster.submit(V100, light(), "--array=0-2000", "--time=1")
    cluster.submit(V100, heavy, "--time=60")
    sched.once("--policy=srtf")
    assert pending_order(cluster)[0] == f"{array}_0"
    newcomer = cluster.submit(V100, light(), "--time=30")
    sched.once("--policy=srtf")
    assert pending_order(cluster)[0] == newcomer


def test_a_dry_run_changes_nothing(cluster, sched, heavy):
    job = cluster.submit(V100, light())
    assert f"would set job {job} SiteFactor=" in sched.once("--dry-run")
    assert site_factors(cluster) == {}
    assert not sched.state.exists()


def test_pause_resume_a_second_daemon_and_the_clean_stop(cluster, sched, heavy):
    first = cluster.submit(V100, heavy)
    sched.start()
    wait_until(lambda: site_factors(cluster), "a raise")
    assert "already running" in sched.attempt("daemon", "--once").stderr
    sched("pause")
    second = cluster.submit(V100, light())
    sched.await_rounds()
    assert list(site_factors(cluster)) == [first]
    sched("resume")
    wait_until(lambda: pending_order(cluster) == [second, first], "the light job to lead")
    sched("reset")
    sched.await_rounds()
    assert site_factors(cluster) == {}
    assert sched.json("status")["paused"]
    sched("resume")
    wait_until(lambda: len(site_factors(cluster)) == 2, "the values to return")
    assert sched.stop() == 0
    assert site_factors(cluster) == {}


def test_reset_needs_no_state_and_lifts_no_hold(cluster, sched, heavy):
    held, _ = cluster.submit(V100, heavy), cluster.submit(V100, heavy, "--array=0-20")
    sched.once()
    cluster.run("scontrol", "hold", held)
    sched.configure(state_dir=str(sched.folder / "lost"))
    sched("reset")
    assert cluster.field(held, "PriorityLong") == "0"
    cluster.run("scontrol", "release", held)
    wait_until(lambda: cluster.field(held, "EligibleTime") != "N/A", "the job to be eligible")
    assert site_factors(cluster) == {}
    assert cluster.field(held, "PriorityLong") == "1"


def test_views(cluster, sched, heavy):
    behind = cluster.submit(V100, heavy, "--job-name=evil\x1b[2J\nname")
    ahead = cluster.submit(V100, light(), "--partition=other")
    cpu = cluster.submit("--hold")
    assert sched.json("status")["round"] == 0
    sched.once()
    status = sched.json("status")
    assert (status["round"], status["policy"], status["backend"]) == (1, "las", sched.settings["backend"])
    assert [(pool["gpu_type"], pool["stranded"], pool["waiting_jobs"]) for pool in status["pools"]] == [
        *(("a100", 4, 0), ("v100", 0, 2))
    ]
    lines = sched("queue", "--noheader").stdout.splitlines()
    assert [line.split()[0] for line in lines[:2]] == [ahead, behind]
    assert lines[1].endswith(r"evil\x1b[2J\nname")
    assert [job["job_id"] for job in sched.json("queue", "-p", "other")["jobs"]] == [ahead]
    assert sched("queue", "-h", "-u", "nobody").stdout == ""
    assert "number 2 for v100 GPUs" in sched("explain", behind).stdout
    assert "asks for no GPU" in sched("explain", cpu).stdout
    assert "no job 999999" in sched.attempt("explain", "999999").stderr
