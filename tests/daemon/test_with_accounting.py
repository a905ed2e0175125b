"""With slurmdbd: QOS, fair-share, limits, and catching up."""

import getpass
import time

import pytest

from slurm_gpu.sandbox.processes import wait_until
from tests.conftest import running_sandbox
from tests.sched import pending_order, run_job, site_factors

ALL = "--gres=gpu:4"
CONF = {
    "PriorityWeightQOS": "100000",
    "PriorityWeightAge": "1000",
    "PriorityWeightFairShare": "5000",
    "AccountingStorageEnforce": "associations,limits",
    "MinJobAge": "4",
}


@pytest.fixture(scope="module")
def cluster():
    with running_sandbox(nodes={"n1": ("a100", 4)}, hooks=False, accounting=True, slurm_conf=CONF) as sandbox:
        sandbox.run("sacctmgr", "-i", "add", "qos", "urgent", "priority=100")
        sandbox.run("sacctmgr", "-i", "add", "qos", "small", "MaxTRESPerUser=gres/gpu=2")
        sandbox.run("sacctmgr", "-i", "modify", "user", getpass.getuser(), "set", "qos+=urgent,small")
        yield sandbox


@pytest.fixture
def new_account(cluster):
    def add(*limits):
        name = f"a{time.time_ns()}"
        cluster.add_account(name)
        cluster.run("sacctmgr", "-i", "modify", "account", name, "set", "qos=normal,urgent,small", *limits)
        wait_until(
            lambda: f"Account={name} UserName={getpass.getuser()}" in cluster.run("scontrol", "show", "assoc"), name
        )
        return f"--account={name}"

    return add


def test_a_new_urgent_job_leads_with_the_daemon_dead(cluster, sched, new_account):
    sched.configure(mode="lead")
    heavy = new_account()
    run_job(cluster, ALL, heavy)
    behind, raised = cluster.submit(ALL, heavy), cluster.submit(ALL, new_account())
    time.sleep(1)
    sched.once()
    urgent = cluster.submit(ALL, heavy, "--qos=urgent")
    assert max(site_factors(cluster).values()) > 6000
    assert pending_order(cluster) == [urgent, raised, behind]


def test_where_fair_share_is_weighted_our_range_equals_its_weight(cluster, sched):
    run_job(cluster, ALL)
    job = cluster.submit(ALL)
    sched.once()
    assert sched.json("status")["mode"] == "blend"
    assert 4000 < site_factors(cluster)[job] <= 5000


def test_it_catches_up_on_jobs_that_slurm_has_forgotten(cluster, sched, new_account):
    account = new_account()
    seen = run_job(cluster, "--gpus=1", account, script="sleep 3")
    sched.once()
    unseen = cluster.submit("--gpus=3", account, script="sleep 2")
    wait_until(
        lambda: not {seen, unseen} & set(cluster.run("squeue", "-h", "-t", "all", "-o", "%i").split()), "the purge", 120
    )
    elapsed = dict(row.split("|") for row in cluster.run("sacct", "-XnP", "-o", "JobID,ElapsedRaw", account).split())
    probe = cluster.submit("--gpus=1", account, "--hold")
    for _ in range(2):
        sched.once()
        charged = sched.json("explain", probe)["owner_gpu_seconds"]
        assert charged == pytest.approx(int(elapsed[seen]) + 3 * int(elapsed[unseen]), abs=0.1)


@pytest.mark.parametrize(("limit", "qos"), [("GrpTRES=gres/gpu=2", "normal"), ("GrpJobs=9", "small")])
def test_nobody_is_evicted_for_a_job_that_a_limit_would_stop(cluster, sched, new_account, limit, qos):
    sched.configure(mode="lead", min_run_seconds=0, restart_seconds=0)
    victim = run_job(cluster, "--gpus=3", new_account(), "--comment=gpu-sched: preempt")
    limited = (new_account(limit), f"--qos={qos}")
    time.sleep(3)
    run_job(cluster, "--gpus=1", *limited)
    cluster.submit("--gpus=2", *limited)
    sched.once()
    assert not sched.audit("warn")
    allowed = cluster.submit("--gpus=1", *limited)
    sched.once()
    assert (cluster.field(allowed, "State"), cluster.field(victim, "RestartCnt")) == ("RUNNING", "1")
