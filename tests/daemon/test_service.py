"""Charging service, and carrying it across crashes."""

import json
import resource
import signal
import socket
import time

import pytest

from slurm_gpu.sandbox.processes import wait_until
from tests.conftest import running_sandbox
from tests.sched import pending_order, run_job, site_factors


@pytest.fixture(scope="module")
def cluster():
    with running_sandbox(hooks=False, slurm_conf={"MessageTimeout": "4"}) as sandbox:
        yield sandbox


def attained(sched, job):
    return sched.json("explain", job)["attained_gpu_seconds"]


def seconds_run(cluster, job):
    minutes, seconds = cluster.field(job, "TimeUsed").split(":")
    return 60 * int(minutes) + int(seconds)


def test_service_follows_slurms_clock_however_many_rounds_ran(cluster, sched):
    sched.configure(gpu_weights={"v100": 0.5})
    watched = run_job(cluster, "--gres=gpu:a100:2", script="sleep 4")
    sched.once()
    unseen = cluster.submit("--gres=gpu:v100:1", "--exclusive", script="sleep 2")
    sched.once("--dry-run")
    for job in (watched, unseen):
        cluster.await_state(job, "COMPLETED")
    for _ in range(2):
        sched.once()
        assert attained(sched, watched) == 2 * seconds_run(cluster, watched) > 0
        assert attained(sched, unseen) == 4 * 0.5 * seconds_run(cluster, unseen) > 0


def test_suspended_time_is_not_charged(cluster, sched):
    job = run_job(cluster, "--gpus=2")
    sched.once()
    cluster.run("scontrol", "suspend", job)
    time.sleep(3)
    sched.once()
    assert attained(sched, job) == 2 * seconds_run(cluster, job)
    cluster.run("scontrol", "resume", job)
    time.sleep(1)
    cluster.run("scancel", job)
    cluster.await_state(job, "CANCELLED")
    assert attained(sched, job) == 2 * seconds_run(cluster, job)


def test_service_and_first_arrival_carry_across_a_requeue(cluster, sched):
    job = run_job(cluster, "--gpus=1")
    submit, start = (int(cluster.field(job, name)) for name in ("SubmitTime", "StartTime"))
    sched.once()
    time.sleep(2)
    cluster.run("scontrol", "requeue", job)
    cluster.await_state(job, "PENDING")
    time.sleep(2)
    sched.once()
    entry = sched.json("explain", job)
    assert entry["attained_gpu_seconds"] == int(cluster.field(job, "SubmitTime")) - start >= 2
    assert entry["first_submit"] == submit


def test_after_kill_9_it_resumes_at_its_round_with_nothing_charged_twice(cluster, sched):
    job = run_job(cluster, "--gpus=3")
    sched.configure(keep_rounds=2)
    sched.start()
    sched.await_log("round 3:")
    sched.kill()
    last = sched.json("status")["round"]
    assert f"resuming from round {last}\nINFO round {last + 1}:" in sched.once()
    assert [one["round"] for one in sched.json("rounds")["rounds"]] == [last, last + 1]
    cluster.run("scancel", job)
    cluster.await_state(job, "CANCELLED")
    assert f"resuming from round {last}\nINFO round {last + 2}:" in sched.once("--from-round", str(last))
    assert attained(sched, job) == 3 * seconds_run(cluster, job)
    assert "round 1 is not in" in sched.attempt("daemon", "--once", "--from-round", "1").stderr


def test_a_damaged_file_falls_back_and_a_newer_one_is_refused(sched):
    for _ in range(3):
        sched.once()
    second, third = sorted(sched.state.glob("round-*"))[1:]
    third.write_bytes(third.read_bytes()[:40])
    second.write_text(second.read_text().replace('"round":2', '"round":7'))
    log = sched.once()
    assert log.count("is damaged") == 2
    assert "resuming from round 1\nINFO round 4:" in log
    assert ["damaged" in one for one in sched.json("rounds")["rounds"]] == [False, True, True, False]

    newest = max(sched.state.glob("round-*"))
    newest.write_text(json.dumps({"format": 99}))
    done = sched.attempt("daemon", "--once")
    assert (done.returncode, "format 99, newer" in done.stderr) == (1, True)
    assert (max(sched.state.glob("round-*")), json.loads(newest.read_text())) == (newest, {"format": 99})
    sched("reset")


def test_when_files_cannot_be_written_nothing_is_lost_or_done_unrecorded(cluster, sched):
    run_job(cluster, "--gpus=v100:8")
    sched.start()
    sched.await_rounds()
    resource.prlimit(sched.daemon.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    time.sleep(1.5)
    saved = sched.json("rounds")["rounds"]
    job = cluster.submit("--gres=gpu:v100:1")
    time.sleep(3)
    assert (sched.json("rounds")["rounds"], site_factors(cluster)) == (saved, {})
    resource.prlimit(sched.daemon.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    wait_until(lambda: job in site_factors(cluster), "the daemon to recover")
    assert not [one for one in sched.json("rounds")["rounds"] if "damaged" in one]


def test_it_rides_out_a_controller_outage(cluster, sched):
    run_job(cluster, "--gpus=v100:8", "--account=heavy")
    behind = cluster.submit("--gres=gpu:v100:1", "--account=heavy")
    sched.start()
    sched.await_rounds()
    cluster.processes.stop("slurmctld")
    try:
        sched.await_log("failed, and is tried again")
    finally:
        cluster.start_controller()
    sched.await_log("recovered after")
    assert len(sched.audit()) == 1
    ahead = cluster.submit("--gres=gpu:v100:1", f"--account=light{time.time_ns()}")
    wait_until(lambda: pending_order(cluster) == [ahead, behind], "the light job to lead")


def test_reload_readiness_watchdog_and_metrics(cluster, sched):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        name = f"slurm-gpu-test-{time.time_ns()}"
        systemd.bind("\0" + name)
        systemd.settimeout(60)
        sched.env["NOTIFY_SOCKET"] = "@" + name
        sched.start()
        assert [systemd.recv(200).partition(b"=")[0] for _ in range(3)] == [b"READY", b"STATUS", b"WATCHDOG"]
        sched.configure(policy="fifoo")
        sched.daemon.send_signal(signal.SIGHUP)
        sched.await_log("keeping the old config")
        sched.await_rounds()
        metrics = (sched.state / "metrics.prom").read_text()
        assert "slurm_gpu_sched_config_ok 0.0" in metrics
        assert 'slurm_gpu_sched_gpus{gpu_type="a100",pool="gpu"} 8.0' in metrics
        sched.configure(policy="fifo")
        assert sched.json("status")["policy"] == "las"
        sched.daemon.send_signal(signal.SIGHUP)
        wait_until(lambda: sched.json("status")["policy"] == "fifo", "the new policy")
        assert sched.stop() == 0
