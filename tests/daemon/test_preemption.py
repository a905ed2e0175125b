"""Live preemption, on real Slurm with its usual two-minute requeue delay."""

import time

import pytest

from slurm_gpu.sandbox.processes import wait_until
from tests.conftest import running_sandbox
from tests.sched import run_job

NODE = "--gres=gpu:a100:4"
NOTES_SIGNAL = "echo start; trap 'echo warned' USR1; touch ready-$SLURM_JOB_ID; while true; do sleep 0.2; done"


@pytest.fixture(scope="module")
def cluster():
    conf = {"SelectTypeParameters": "CR_Core_Memory", "DefMemPerCPU": "100"}
    with running_sandbox(nodes={"n1": ("a100", 4), "n3": ("v100", 4)}, hooks=False, slurm_conf=conf) as sandbox:
        yield sandbox


@pytest.fixture(autouse=True)
def quick(sched):
    sched.configure(min_run_seconds=0, restart_seconds=0)


def consent(grace=1):
    return f"--comment=gpu-sched: preempt signal=USR1 to=batch grace={grace}"


def victim(cluster, *options, script=NOTES_SIGNAL):
    job = run_job(cluster, "--account=heavy", *options, script=script)
    wait_until(lambda: (cluster.folder / f"ready-{cluster.field(job, 'JobID')}").exists(), "the trap")
    time.sleep(1.1)
    return job


def waiter(cluster, *options, script="sleep 1"):
    return cluster.submit(f"--account=light{time.time_ns()}", *options, script=script)


def output(cluster, job):
    return [
        line for line in (cluster.folder / f"slurm-{job}.out").read_text().splitlines() if line in ("start", "warned")
    ]


def outcomes(sched, job):
    return [preemption["outcome"] for preemption in sched.json("explain", job)["preemptions"]]


def guards(cluster):
    return cluster.run("scontrol", "show", "reservation").count("slurm-gpu-")


def test_the_victim_is_warned_requeued_and_back_at_once_with_its_output_and_dependents(cluster, sched):
    long = victim(cluster, NODE, consent())
    submit = int(cluster.field(long, "SubmitTime"))
    dependents = [cluster.submit(f"--dependency={kind}:{long}") for kind in ("afterok", "afterany")]
    short = waiter(cluster, NODE)
    sched.start()
    cluster.await_state(short, "COMPLETED")
    wait_until(lambda: output(cluster, long) == ["start", "warned", "start"], "the victim to resume", 40)
    assert [cluster.field(job, "Reason") for job in dependents] == ["Dependency"] * 2
    entry = sched.json("explain", long)
    assert (entry["first_submit"], entry["preemptions"][0]["for_job"]) == (submit, short)
    assert entry["attained_gpu_seconds"] >= 8
    assert (outcomes(sched, long), guards(cluster)) == (["requeued"], 0)


def test_only_the_cheapest_sufficient_victims_go_and_nobody_takes_their_gpus(cluster, sched):
    requeues_itself = NOTES_SIGNAL.replace("echo warned", "scontrol requeue $SLURM_JOB_ID")
    early = victim(cluster, "--gres=gpu:a100:1", consent(), script=requeues_itself)
    late = victim(cluster, "--gres=gpu:a100:1", consent(8))
    other_type = victim(cluster, "--gres=gpu:v100:4", consent())
    unwilling = run_job(cluster, "--gres=gpu:a100:2", "--account=heavy")
    wide = waiter(cluster, "--gres=gpu:a100:2", "--time=5", script="sleep 100")
    thief = cluster.submit("--gres=gpu:a100:1", "--account=heavy", "--time=1")
    sched.once()
    assert [cluster.field(job, "State") for job in (wide, thief)] == ["RUNNING", "PENDING"]
    assert [cluster.field(job, "RestartCnt") for job in (early, late, other_type, unwilling)] == ["1", "1", "0", "0"]
    assert (outcomes(sched, early), outcomes(sched, late)) == (["requeued itself"], ["requeued"])


def test_jobs_that_cannot_be_restarted_or_gave_no_valid_consent_are_never_touched(cluster, sched):
    one = ("--gres=gpu:a100:1", "--account=heavy")
    jobs = [
        run_job(cluster, *one),
        run_job(cluster, *one, consent(), "--no-requeue"),
        run_job(cluster, *one, "--comment=gpu-sched: preempt signal=TERM"),
    ]
    cluster.run("salloc", "--no-shell", *one, consent())
    time.sleep(1.1)
    waiter(cluster, "--gres=gpu:a100:1")
    sched.once()
    assert not sched.audit("warn")
    assert "--no-requeue" in sched("explain", jobs[1]).stdout
    sched.configure(preempt_partitions=["gpu"])
    sched.once()
    assert [entry["job"] for entry in sched.audit("requeue")] == [jobs[0]]


def test_nobody_is_evicted_for_a_job_that_still_could_not_start(cluster, sched):
    long = victim(cluster, NODE, consent())
    run_job(cluster, "--nodelist=n1", "--cpus-per-task=10", "--mem=10000")
    run_job(cluster, "--gres=gpu:v100:4")
    for options in (
        "--gres=gpu:v100:1",
        "--gres=gpu:1 --exclude=n1",
        "--gres=gpu:1 --constraint=v100",
        "--gres=gpu:a100:1 --cpus-per-task=8",
        "--gres=gpu:a100:2 --cpus-per-gpu=4",
        "--gres=gpu:a100:1 --mem=8000",
        "--gpus=a100:2 --mem-per-gpu=4000",
        "--gres=gpu:a100:1 --exclusive",
        "--gres=gpu:a100:1 --hold",
        f"--gres=gpu:a100:1 --dependency=afterok:{long}",
        "--gres=gpu:a100:1 --time=600",
    ):
        waiter(cluster, "--time=5", *options.split())
    maintenance = ("ReservationName=maintenance", "Nodes=n1", "StartTime=now+2hours", "Duration=10", "Users=root")
    cluster.run("scontrol", "create", "reservation", *maintenance, "Flags=IGNORE_JOBS")
    try:
        for _ in range(3):
            sched.once()
        assert not sched.audit("warn")
        fits = waiter(cluster, "--gres=gpu:a100:1", "--time=5", "--mem=5000", "--cpus-per-task=6")
        sched.start()
        cluster.await_state(fits, "COMPLETED")
    finally:
        cluster.run("scontrol", "delete", "ReservationName=maintenance")


def test_a_task_that_ends_in_its_grace_time_is_not_run_again_nor_are_its_siblings(cluster, sched):
    script = '[ "$SLURM_ARRAY_TASK_ID" = 0 ] && exit; ' + NOTES_SIGNAL.replace("echo warned", "exit 0")
    array = cluster.submit(NODE, consent(20), "--account=heavy", "--array=0-1", script=script)
    wait_until((cluster.folder / f"ready-{array}").exists, "the last task")
    time.sleep(1.1)
    short = waiter(cluster, NODE)
    sched.once()
    cluster.await_state(short, "COMPLETED")
    assert [cluster.field(f"{array}_{task}", "State") for task in (0, 1)] == ["COMPLETED"] * 2
    assert outcomes(sched, f"{array}_1") == ["ended in its grace time"]


def test_a_crash_in_the_grace_time_repeats_nothing_and_strands_nobody(cluster, sched):
    long = victim(cluster, NODE, consent(6))
    short = waiter(cluster, NODE)
    sched.start()
    sched.await_log(", 1 evicted")
    sched.kill()
    assert guards(cluster) == 1
    sched.start()
    cluster.await_state(short, "COMPLETED")
    wait_until(lambda: output(cluster, long) == ["start", "warned", "start"], "the victim to resume", 40)
    assert (cluster.field(long, "RestartCnt"), guards(cluster)) == ("1", 0)


@pytest.mark.parametrize("change", ["cancel", "withdraw", "stop"])
def test_an_eviction_that_is_no_longer_wanted_is_called_off(cluster, sched, change):
    long = victim(cluster, NODE, consent(6))
    short = waiter(cluster, NODE)
    sched.start()
    sched.await_log(", 1 evicted")
    if change == "cancel":
        cluster.run("scancel", short)
    elif change == "withdraw":
        cluster.run("scontrol", "update", f"JobId={long}", "Requeue=0")
    if change == "stop":
        assert sched.stop() == 0
    else:
        wait_until(lambda: outcomes(sched, long) == ["called off"], "the call-off")
    assert (cluster.field(long, "State"), cluster.field(long, "RestartCnt"), guards(cluster)) == ("RUNNING", "0", 0)


def test_a_victim_that_is_slow_to_leave_costs_no_second_victim(cluster, sched):
    slow = [
        victim(cluster, f"--gres=gpu:{kind}:4", consent(), script=f"trap '' TERM; {NOTES_SIGNAL}")
        for kind in ("a100", "v100")
    ]
    short = waiter(cluster, "--gres=gpu:4")
    sched.start()
    cluster.await_state(short, "COMPLETED")
    assert sorted(cluster.field(job, "RestartCnt") for job in slow) == ["0", "1"]
    assert len(sched.audit("warn")) == 1


def test_under_private_data_an_owner_is_not_told_whose_job_evicted_theirs(start_sandbox, sched):
    private = start_sandbox(nodes={"n1": ("a100", 4)}, hooks=False, slurm_conf={"PrivateData": "jobs"})
    sched.env |= private.env | {"SLURM_GPU_CONFIG": str(sched.config)}
    sched.configure(publish_dir=str(sched.folder / "published"))
    long = victim(private, NODE, consent())
    waiter(private, NODE)
    sched.once()
    sched.configure(state_dir="/nonexistent")
    assert [(p["for_job"], p["cause"]) for p in sched.json("explain", long)["preemptions"]] == [
        (None, "another job ranked higher")
    ]


def test_a_job_that_finished_while_the_controller_was_down_is_not_run_again(cluster, sched):
    done = cluster.folder / f"done-{time.time_ns()}"
    script = NOTES_SIGNAL.replace("while true", f"until [ -e {done} ]")
    long = victim(cluster, NODE, consent(8), script=script)
    short = waiter(cluster, NODE)
    sched.start()
    sched.await_log(", 1 evicted")
    cluster.processes.stop("slurmctld")
    done.touch()
    time.sleep(11)  # the node gives up on its first report after ten seconds
    cluster.start_controller()
    cluster.await_state(short, "COMPLETED")
    assert (cluster.field(long, "State"), cluster.field(long, "RestartCnt")) == ("COMPLETED", "0")


def test_minimum_run_time_and_the_cap_protect_a_job(cluster, sched):
    sched.configure(min_run_seconds=600)
    long = victim(cluster, NODE, consent())
    waiter(cluster, NODE)
    assert " 0 evicted" in sched.once()
    sched.configure(min_run_seconds=0, max_preemptions_per_job=1)
    assert " 1 evicted" in sched.once()
    cluster.await_state(long, "RUNNING")
    waiter(cluster, NODE)
    assert " 0 evicted" in sched.once()
