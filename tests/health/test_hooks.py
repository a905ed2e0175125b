"""How the hooks behave, whatever the GPUs say."""

import fcntl
import json
import os
import shutil
import subprocess
import sys

import pytest

from slurm_gpu.health.processes import read_process
from slurm_gpu.health.records import plain
from slurm_gpu.resources import shipped
from tests.health.standin import ECC_UNCORRECTED, RECOVERY_ACTION, uuid_of


def test_a_healthy_job_starts_nvml_once_a_hook_and_leaves_nothing(node):
    node.passes("prolog")
    assert node.passes("epilog") == ""
    assert len(node.inits()) == 2
    assert list((node.state / "jobs").iterdir()) == []


@pytest.mark.parametrize("hook", ["prolog", "epilog"])
def test_a_job_without_gpus_starts_no_python(node, hook):
    node.dcgmi("")
    node.install(node.folder / "dcgmi")  # any program that records its calls
    node.passes(hook, gpus="")
    assert not (node.folder / "dcgmi.calls").exists()
    node.passes(hook)
    assert (node.folder / "dcgmi.calls").exists()


@pytest.mark.parametrize("hook", ["prolog", "epilog"])
def test_a_hook_imports_nothing_heavy(node, hook):
    env = node.hook_env(SLURM_GPU_CONFIG=str(node.folder / "slurm-gpu.toml"))
    command = [sys.executable, "-I", "-X", "importtime", "-c", f"from slurm_gpu.health.hook import {hook}; {hook}()"]
    lines = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr.splitlines()
    names = [line.rpartition("|")[2].strip() for line in lines if line.startswith("import time")]
    modules = set(names[names.index("site") + 1 :])
    assert node.inits()
    assert {name.partition(".")[0] for name in modules} - set(sys.stdlib_module_names) == {"slurm_gpu"}
    assert not modules & {"dataclasses", "logging", "subprocess", "pathlib", "inspect", "ctypes", "socket"}
    ours = {name.split(".")[1] for name in modules if name.startswith("slurm_gpu.")}
    assert ours == {"config", "errors", "files", "health", "text"}


def test_a_missing_nvml_is_one_log_line_in_all(node):
    if os.path.exists("/dev/nvidiactl"):
        pytest.skip("this machine has the real library")
    node.env["LD_LIBRARY_PATH"] = ""
    (line,) = node.passes("prolog").splitlines()
    assert "NVML (libnvidia-ml.so.1) is not installed" in line
    assert node.passes("epilog") == ""
    assert len((node.folder / "log").read_text().splitlines()) == 1


@pytest.mark.parametrize(("error", "words"), [(9, "is not loaded"), (18, "differ in version"), (15, "is lost")])
def test_a_broken_driver_under_a_gpu_job_drains(node, error, words):
    node.set(None, init=f"!{error}")
    assert words in node.fails("prolog")


@pytest.mark.parametrize("gres", ["AutoDetect=rsmi", "Name=gpu File=/dev/dri/renderD[128-131]"])
def test_another_vendors_node_is_not_drained_for_lacking_the_driver(node, gres):
    node.set(None, init="!9")
    node.gres(gres)
    assert "not NVIDIA's" in node.passes("prolog")


@pytest.mark.parametrize("values", [{"init": "!4"}, {"init": "!999"}, {"init": "crash"}, {"0.sram": "crash"}])
def test_nvml_that_cannot_tell_does_not_drain(node, values):
    node.set(None, values)
    assert "GPUs not checked" in node.passes("prolog")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[health]\nreport_onyl = true", "did you mean report_only?"),
        ("[health]\nchecks = { ecx = 'off' }", "unknown check ecx; did you mean ecc?"),
        ("[health]\nxids = { all = 'ok' }", "all is not an Xid"),
        ("[health", "not valid TOML"),
        (None, "cannot read the config file"),
    ],
)
def test_a_bad_config_never_drains_and_never_means_defaults(node, text, words):
    node.set(0, {RECOVERY_ACTION: 1})
    config = node.folder / "slurm-gpu.toml"
    config.write_text(text) if text else config.unlink()
    (line,) = node.passes("prolog").splitlines()
    assert str(config) in line
    assert words in line


def test_a_mistake_in_the_schedulers_section_does_not_stop_the_hooks(node):
    node.set(0, {RECOVERY_ACTION: 1})
    with open(node.folder / "slurm-gpu.toml", "a") as config:
        config.write("[scheduler]\nround_secs = 3\n")
    node.fails("prolog")


@pytest.mark.parametrize("python", ["/nowhere/python", shutil.which("false")])
def test_a_broken_install_does_not_drain(node, python):
    node.set(0, {RECOVERY_ACTION: 1})
    node.install(python)
    for hook in ("prolog", "epilog", "node-check"):
        assert node.run(hook).returncode == 0


def test_the_shipped_launchers_work_as_they_are(node):
    if not os.access(shipped(".venv/bin/python"), os.X_OK):
        pytest.skip("they look for the checkout's own .venv")
    node.set(0, {RECOVERY_ACTION: 1})
    for hook in ("prolog", "epilog"):  # the config is the one beside SLURM_CONF
        done = subprocess.run(shipped(f"prolog_epilog/slurm-gpu-{hook}"), env=node.hook_env(), capture_output=True)
        assert (done.returncode, b"needs a reset" in done.stderr) == (1, True)


def test_report_only_logs_the_fault_and_kills_nothing(node, spawn):
    node.configure(report_only=True, release_seconds=0.3, kill_after_seconds=0)
    node.passes("prolog")
    own = spawn()
    node.set(0, {RECOVERY_ACTION: 1}, compute=own.pid)
    assert "fault (report only): GPU 0 (GPU-1f2b) needs a reset" in node.passes("epilog")
    assert own.poll() is None


def test_many_hooks_at_once_use_an_xid_once_and_lose_no_record(node, spawn):
    node.passes("epilog")
    node.xid(0, 74)
    hooks = [spawn(node.folder / "slurm-gpu-prolog", env=node.hook_env(job, str(job % 4))) for job in range(16)]
    assert sorted(hook.wait() for hook in hooks) == [0] * 15 + [1]
    assert len(list((node.state / "jobs").glob("*.json"))) == 16
    assert len(json.loads((node.state / "state.json").read_text())["samples"]) == 4


def test_a_probe_that_sigkill_has_not_ended_is_not_joined_by_another(node, spawn):
    node.passes("prolog")
    unkillable = spawn()
    state = json.loads((node.state / "state.json").read_text())
    (node.state / "state.json").write_text(json.dumps(state | {"stuck_probe": plain(read_process(unkillable.pid))}))
    assert "driver is hung" in node.fails("prolog")
    assert len(node.inits()) == 1
    unkillable.kill()
    unkillable.wait()
    node.passes("prolog")


def test_the_hook_ends_at_its_deadline_when_something_else_blocks(node):
    node.configure(deadline_seconds=1)
    (node.folder / "gres.conf").unlink()
    os.mkfifo(node.folder / "gres.conf")
    assert "stopped at deadline_seconds" in node.passes("prolog")


def test_a_lock_that_is_never_released_does_not_hide_a_fault(node):
    node.passes("prolog")
    node.set(0, {RECOVERY_ACTION: 1})
    node.configure(deadline_seconds=4)
    with open(node.state / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "cannot lock" in node.fails("epilog")


def test_a_world_writable_state_folder_is_not_used(node):
    (node.folder / "state").mkdir()
    (node.folder / "state").chmod(0o777)
    assert "others can write to" in node.passes("prolog")
    assert list((node.folder / "state").iterdir()) == []
    node.set(0, {RECOVERY_ACTION: 1})
    node.fails("epilog")


@pytest.mark.parametrize("content", ["", "[]", '{"format": 1, "cursor": "x"}'])
def test_a_damaged_state_file_is_replaced(node, content):
    node.passes("prolog")
    (node.state / "state.json").write_text(content)
    assert "starting afresh" in node.passes("epilog")
    assert node.passes("prolog", 2) == ""


def test_a_newer_state_file_is_left_intact(node):
    node.passes("prolog")
    (node.state / "state.json").write_text('{"format": 2}')
    assert "needs a newer slurm-gpu" in node.passes("epilog")
    assert (node.state / "state.json").read_text() == '{"format": 2}'


def test_a_reboot_restarts_the_cursor_and_the_counters(node):
    node.passes("prolog")
    for path in (node.state / "state.json", node.state / "jobs/1.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"boot": "earlier"}))
    node.set(0, {ECC_UNCORRECTED: 3})
    (node.folder / "kmsg").write_text("4,0,1,-;NVRM: Xid (PCI:0000:9c:00): 62, halted\n")
    (line,) = (line for line in node.fails("epilog").splitlines() if "fault:" in line)
    assert "Xid 62" in line


def test_the_task_prolog_exports_uuids_and_models_and_nothing_else(node):
    node.set(1, model="H100\\ export A=`b`")
    node.passes("prolog", 7)
    exported = node.run("task-prolog", 7).stdout
    assert exported.splitlines() == [
        f"export SLURM_GPU_UUIDS={uuid_of(0)},{uuid_of(1)}",
        "export SLURM_GPU_MODELS=NVIDIA H100 80GB HBM3,H100? export A??b?",
    ]
    in_python = [sys.executable, "-c", "from slurm_gpu.health.hook import task_prolog; task_prolog()"]
    assert subprocess.check_output(in_python, env=node.hook_env(7), text=True) == exported
    assert node.run("task-prolog", 8).stdout == ""
    assert node.run("task-prolog", 8, SLURM_GPU_UUIDS="inherited").stdout.startswith("unset SLURM_GPU_UUIDS\n")
