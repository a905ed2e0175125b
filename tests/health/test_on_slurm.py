"""The real hooks and node check on a real Slurm, with simulated GPUs."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from slurm_gpu.health import processes
from slurm_gpu.health.processes import read_process, uptime
from slurm_gpu.health.readings import Client, load_readings
from slurm_gpu.sandbox.gpus import break_gpu, edit_gpu, kernel_log_path, mend_gpu, readings_path
from slurm_gpu.sandbox.processes import wait_until
from slurm_gpu.slurm import extra
from slurm_gpu.slurm.node_control import read_node
from tests.health import dcgm_output

# Names that no sandbox beside ours has, whose jobs would count as live here.
N1, N2 = (f"p{os.getpid()}n{number}" for number in (1, 2))
SLURM_CONF = {
    "HealthCheckInterval": "0",
    "SchedulerParameters": "nohold_on_prolog_fail,batch_sched_delay=0,sched_interval=1",
}
LEAVE_AN_ORPHAN = "(setsid sleep 120 >/dev/null & echo $!); exec sleep 600"


class Cluster:
    """A sandbox in which the node check runs only when a test says so."""

    def __init__(self, box):
        self.box, self.folder = box, box.folder
        self.configure(resume_after_seconds=0, release_seconds=1, kill_after_seconds=0)

    def configure(self, **settings):
        path = self.folder / "slurm-gpu.toml"
        kept = [line for line in path.read_text().splitlines() if line.partition(" ")[0] not in settings]
        path.write_text("\n".join([*kept, *(f"{key} = {json.dumps(value)}" for key, value in settings.items()), ""]))

    def check(self, node=N1):
        """Run it as slurmd does. Returns the node's reason afterwards."""
        program = self.folder / "hooks/slurm-gpu-node-check"
        done = subprocess.run(program, env={"SLURMD_NODENAME": node}, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return read_node(node).reason

    def update(self, *changes):
        self.box.run("scontrol", "update", f"NodeName={N1}", *changes)

    def restart_with(self, gres, gres_conf):
        """Give the only node other GPUs."""
        self.box.processes.stop(f"slurmd-{N1}", "slurmctld")
        text = (self.folder / "slurm.conf").read_text()
        (self.folder / "slurm.conf").write_text(text.replace("gpu:a100:4", gres) + "DebugFlags=Gres\n")
        (self.folder / "gres.conf").write_text(gres_conf)
        (self.folder / "state/node_state").unlink()
        (self.folder / "state/node_state.old").unlink(missing_ok=True)
        self.box.start_controller("-i")
        self.box._start(f"slurmd-{N1}", "slurmd", "-D", "-v", "-N", N1)
        wait_until(lambda: read_node(N1).is_idle and read_node(N1).in_service, "the node to return")

    def await_reason(self, reason):
        wait_until(lambda: read_node(N1).reason == reason, f"the reason {reason}")

    def start(self, *options, script="echo $$; exec sleep 600"):
        """A running job on the first node, and the first line of its output."""
        job = self.box.submit(f"--nodelist={N1}", *options, script=script)
        output = self.folder / f"slurm-{job}.out"
        wait_until(lambda: output.exists() and output.read_text().endswith("\n"), f"job {job} to print")
        return job, output.read_text().splitlines()[0]

    def end(self, job):
        self.box.run("scancel", job)
        self.box.await_state(job, "CANCELLED")

    def xid(self, gpu, number):
        path = kernel_log_path(self.folder, N1)
        sequence = len(path.read_text().splitlines())
        with open(path, "a") as log:
            log.write(f"4,{sequence},{int(uptime() * 1e6)},-;NVRM: Xid (PCI:0000:1{gpu}:00): {number}, pid=1, x\n")

    def uuid(self, gpu):
        return load_readings(str(readings_path(self.folder, N1))).gpus[gpu].uuid

    def gpus(self, *options):
        command = [sys.executable, "-c", "from slurm_gpu.cli.sched import main; main()", "gpus", *options]
        return subprocess.run(command, capture_output=True, text=True, check=True)

    def log(self):
        return (self.folder / "health.log").read_text()


@pytest.fixture
def start(start_sandbox):
    def cluster(nodes=None, **shape):
        nodes = nodes or {N1: ("a100", 4)}
        return Cluster(start_sandbox(nodes=nodes, slurm_conf=SLURM_CONF, requeue_delay=5, **shape))

    return cluster


def test_drain_reason_requeue_and_resume(start):
    cluster = start({N1: ("a100", 4), N2: ("a100", 4)})
    box = cluster.box
    break_gpu(cluster.folder, N1, 0)
    job = box.submit("--gres=gpu:1", script='echo "$SLURMD_NODENAME"')
    cluster.await_reason("Prolog error")
    assert cluster.check() == f"gpu-health: GPU 0 ({cluster.uuid(0)[:8]}) needs a reset; reset the GPU"
    box.await_state(job, "COMPLETED")
    assert (cluster.folder / f"slurm-{job}.out").read_text().splitlines()[-1] == N2

    assert cluster.check()
    mend_gpu(cluster.folder, N1, 0)
    assert cluster.check()  # one healthy look is not "stayed healthy"
    assert cluster.check() == ""
    _, variables = cluster.start("--gres=gpu:2", script='echo "$SLURM_GPU_UUIDS $SLURM_GPU_MODELS"')
    assert variables == f"{cluster.uuid(0)},{cluster.uuid(1)} NVIDIA A100-SXM4-80GB,NVIDIA A100-SXM4-80GB"


def test_an_xid_during_a_job_stands_until_the_admin_resumes(start):
    cluster = start()
    job, _ = cluster.start("--gres=gpu:4")
    cluster.xid(3, 79)
    cluster.end(job)
    cluster.await_reason("Epilog error")
    reason = f"gpu-health: GPU 3 ({cluster.uuid(3)[:8]}) Xid 79, fell off the bus; reboot"
    assert [cluster.check() for _ in range(3)] == [reason] * 3
    cluster.update("State=RESUME")
    assert cluster.check() == ""


def test_slurm_itself_runs_the_node_check(start_sandbox):
    box = start_sandbox(nodes={N1: ("a100", 2)}, slurm_conf={"HealthCheckInterval": "1"})
    break_gpu(box.folder, N1, 1)
    wait_until(lambda: read_node(N1).reason.startswith("gpu-health: GPU 1"), "the drain")


def test_others_drains_and_extra_are_left_alone(start):
    cluster = start()
    cluster.update("State=DRAIN", "Reason=Prolog error", "Extra=rack 4")
    cluster.xid(0, 48)
    assert [cluster.check() for _ in range(3)] == ["Prolog error"] * 3
    assert read_node(N1).extra == "rack 4"
    assert cluster.log().count("another tool uses") == 1
    cluster.update("State=RESUME")
    assert "Xid 48" in cluster.check()


def test_a_leftover_is_killed_and_a_live_jobs_process_is_not(start):
    cluster = start(shards_per_gpu=2)
    cluster.configure(release_seconds=20)
    sharer, sharer_pid = cluster.start("--gres=shard:1")
    edit_gpu(cluster.folder, N1, 0, clients=(Client(int(sharer_pid)),))
    second, _ = cluster.start("--gres=shard:1")
    whole, _ = cluster.start("--gres=gpu:1")
    cluster.end(second)
    assert "is held by" not in cluster.log()
    edit_gpu(cluster.folder, N1, 1, clients=(Client(int(sharer_pid)),))
    cluster.end(whole)
    assert f"job {sharer}), a live job that was not given it" in cluster.log()
    assert not read_process(int(sharer_pid)).dying
    cluster.end(sharer)

    job, orphan = cluster.start("--gres=gpu:4", script=LEAVE_AN_ORPHAN)
    edit_gpu(cluster.folder, N1, 2, clients=(Client(int(orphan)),))
    cluster.end(job)
    assert f"job {job}), which we killed" in cluster.log()
    assert cluster.check() == ""


def test_a_stray_process_drains_an_idle_node_until_it_goes(start, spawn):
    cluster, stray = start(), spawn()
    edit_gpu(cluster.folder, N1, 2, clients=(Client(stray.pid),))
    assert f"is held by pid {stray.pid} (sleep" in cluster.check()
    stray.kill()
    assert [bool(cluster.check()) for _ in range(2)] == [True, False]


def test_publishing_metrics_and_the_cluster_view(start):
    cluster = start({N1: ("a100", 2), N2: ("v100", 1)})
    cluster.configure(metrics_file=f"{cluster.folder}/{{node}}.prom", report_only=True)
    cluster.check()
    published = read_node(N1).extra
    time.sleep(1)  # a rewrite would now carry another time
    cluster.check()
    assert read_node(N1).extra == published
    assert [gpu.uuid for gpu in extra.parse_report(published).gpus] == [cluster.uuid(0), cluster.uuid(1)]

    job, _ = cluster.start("--gres=gpu:1")
    break_gpu(cluster.folder, N1, 1)
    assert cluster.check() == ""
    view = json.loads(cluster.gpus("--json").stdout)
    assert [(gpu["node"], gpu["health"], gpu["jobs"]) for gpu in view["gpus"]] == [
        (N1, "ok", [job]),
        (N1, "fault", []),
        (N2, "unreported", []),
    ]
    shown = cluster.gpus("--problems", "--noheader")
    assert shown.stdout.split()[:7] == [N1, "1", "a100", "fault", "-", "-", cluster.uuid(1)]
    assert f"WARNING: {N2} has not reported" in shown.stderr
    assert f"WARNING: {N1} is in report-only mode" in shown.stderr
    families = text_string_to_metric_families((cluster.folder / f"{N1}.prom").read_text())
    samples = next(family for family in families if family.name == "slurm_gpu_health_gpu").samples
    assert [each.labels["health"] for each in samples if each.value] == ["ok", "fault"]


def test_the_view_finds_the_gpu_of_a_shard(start):
    cluster = start(shards_per_gpu=2)
    jobs = [cluster.start(f"--gres={gres}")[0] for gres in ("gpu:1", "shard:2", "shard:1")]
    assert [gpu["jobs"] for gpu in json.loads(cluster.gpus("--json").stdout)["gpus"]] == [*([job] for job in jobs), []]


def test_node_sets_the_watches_and_runs_diag_once_on_idle_gpus_after_a_warning(start):
    cluster = start()
    dcgmi = cluster.folder / "gpus/dcgmi"
    dcgmi.write_text(
        '#!/bin/sh\necho "$@" >>"$0.calls"\n[ "$2" = -s ] && exec touch "$0.watching"\n'
        '[ -e "$0.watching" ] || { echo "Error: Health watches not enabled."; exit 253; }\n'
        + dcgm_output.script(diag_output=dcgm_output.diag_4(1, error=80), diag_status=226)
    )
    dcgmi.chmod(0o755)
    assert cluster.check() == ""
    cluster.start("--gres=gpu:1")
    cluster.xid(0, 92)
    cluster.xid(1, 92)
    assert "DCGM software test, error 80" in cluster.check()
    cluster.xid(2, 92)
    cluster.check()
    calls = (cluster.folder / "gpus/dcgmi.calls").read_text().splitlines()
    assert [call for call in calls if call != "health -c -j"] == ["health -s a", "diag -r 1 -j -i 1"]


def test_a_job_without_gpus_is_seen_through_its_slurmstepd(start):
    cluster = start({N1: ("a100", 1), N2: ("a100", 1)})
    cluster.configure(release_seconds=0.3)
    without_gpus, pid = cluster.start()
    job, orphan = cluster.start("--gres=gpu:1", script=LEAVE_AN_ORPHAN)
    edit_gpu(cluster.folder, N1, 0, clients=(Client(int(pid)), Client(int(orphan))))
    cluster.end(job)
    try:
        assert f"job {without_gpus}), a live job that was not given it" in cluster.log()
        assert f"which may belong to the live job {without_gpus}" in cluster.log()
        assert not read_process(int(orphan)).dying
        steps = processes.step_daemons(processes.all_processes(), N2)
        assert steps[read_process(int(pid)).parent] == f"{without_gpus} on {N1}"
    finally:
        os.kill(int(orphan), signal.SIGKILL)


def test_slurm_orders_devices_by_the_types_in_slurm_conf_and_not_by_file(start):
    cluster = start()
    folder = cluster.folder
    lines = ("Type=a100 File={}/dev/nvidia[0-1]", "Type=sxm4 File={}/dev/nvidia3", "Type=sxm4 File={}/dev/nvidia2")
    cluster.restart_with("gpu:sxm4:2,gpu:a100:2", "".join(f"Name=gpu {line.format(folder)}\n" for line in lines))
    cluster.check()
    _, seen = cluster.start("--gres=gpu:sxm4:2", script='echo "$SLURM_JOB_GPUS $SLURM_GPU_UUIDS"')
    assert seen == f"0,1 {cluster.uuid(3)},{cluster.uuid(2)}"
    logged = (folder / f"log/slurmd-{N1}.log").read_text()
    assert re.findall(r"gpu device number \d+\(.*nvidia(\d)\)", logged)[:4] == ["3", "2", "0", "1"]


def test_the_view_warns_of_a_job_whose_gpu_type_has_left_the_cluster(start):
    cluster = start()
    job = cluster.box.submit("--gres=gpu:a100:1", "--begin=now+1hour")
    cluster.restart_with("gpu:h100:4", f"Name=gpu Type=h100 File={cluster.folder}/dev/nvidia[0-3]\n")
    cluster.check()
    shown = cluster.gpus()
    assert f"WARNING: no node has GPUs of type a100, so these jobs cannot start: {job}." in shown.stderr
    assert shown.stdout.count("but Slurm offers it as h100") == 4
