"""Waiting for, naming and killing real processes that the stand-in NVML lists."""

import getpass
import os
import shutil
import signal

import pytest

from slurm_gpu.health import processes


@pytest.fixture
def node(node):
    node.configure(release_seconds=0.5, kill_after_seconds=0)
    return node


def named(node, spawn, name):
    (node.folder / name).symlink_to(shutil.which("sleep"))
    return spawn(node.folder / name, "600")


def test_the_epilog_returns_as_soon_as_the_gpu_is_free(node, spawn):
    node.configure(release_seconds=600, kill_after_seconds=300, deadline_seconds=3600)
    node.passes("prolog")
    leaving = spawn("sleep", "0.7")
    node.set(0, compute=leaving.pid)
    assert node.passes("epilog") == ""
    assert leaving.poll() == 0


def test_what_the_job_left_is_killed_and_named(node, spawn):
    node.configure(release_seconds=30)
    node.passes("prolog", 12)
    own = spawn()
    node.set(1, compute=own.pid)
    assert f"pid {own.pid} (sleep, user {getpass.getuser()}, job 12), which we killed" in node.passes("epilog", 12)
    assert own.wait() == -signal.SIGKILL


def test_a_process_that_will_not_die_drains(node, spawn):
    node.passes("prolog")
    node.set(0, compute=f"+{spawn().pid}")
    assert "which will not die; reboot" in node.fails("epilog")


def test_a_process_older_than_the_job_is_not_killed(node, spawn):
    older = spawn()
    node.passes("epilog", 9)  # lets a clock tick pass
    node.passes("prolog")
    node.set(0, compute=older.pid)
    assert "no job); end that process" in node.fails("epilog")
    assert older.poll() is None


@pytest.mark.parametrize("hooks", [["epilog"], ["prolog"]])
def test_nothing_is_killed_by_a_prolog_or_without_one(node, spawn, hooks):
    holder = spawn()
    node.set(0, compute=holder.pid)
    node.fails(*hooks)
    assert holder.poll() is None


def test_killing_can_be_turned_off(node, spawn):
    node.configure(kill_leftovers=False)
    node.passes("prolog")
    own = spawn()
    node.set(0, compute=own.pid)
    assert "job 1)" in node.fails("epilog")
    assert own.poll() is None


def test_another_live_job_of_the_same_user_stops_the_kill(node, spawn):
    node.passes("prolog", 1)
    node.passes("prolog", 2, "3")
    holder = spawn()
    node.set(0, compute=holder.pid)
    assert "may belong to the live job 2" in node.passes("epilog", 1)
    assert holder.poll() is None


def test_a_job_that_shares_the_gpu_is_no_leftover(node, spawn):
    node.passes("prolog", 1, "0")
    sharer = spawn()
    node.set(0, compute=sharer.pid, used_mib=30_000)
    assert node.passes("prolog", 2, "0") + node.passes("epilog", 2, "0") == ""
    assert sharer.poll() is None


def test_a_sibling_mig_instance_is_no_leftover(node, spawn):
    node.gres("AutoDetect=nvml")
    first, second = node.split(0, 2)
    node.set(0, compute=f"{spawn().pid}:2:0", used_mib=30_000)
    node.passes("prolog", 1, "0", CUDA_VISIBLE_DEVICES=first)
    assert f"export SLURM_GPU_UUIDS={first}\n" in node.run("task-prolog", 1).stdout
    node.passes("epilog", 1, "0", CUDA_VISIBLE_DEVICES=first)
    assert "GPU 1 (GPU-1f2b) is held by" in node.fails("prolog", 2, "1", CUDA_VISIBLE_DEVICES=second)


def test_a_daemons_name_counts_only_for_a_system_account(node, spawn):
    node.set(0, graphics=named(node, spawn, "Xorg").pid, used_mib=3000)
    assert node.run("prolog").returncode == (0 if os.getuid() == 0 else 1)


def test_a_pid_that_is_not_in_proc_drains_only_if_it_holds_memory(node):
    node.set(0, compute=f"+{processes.MAX_PID}")
    assert "which is not in /proc" in node.passes("prolog", 1)
    node.set(0, used_mib=9000)
    node.fails("epilog", 1)


def test_a_process_name_stays_text(node, spawn):
    node.set(0, compute=named(node, spawn, "a) S\n\x1b[2J|=").pid)
    logged = node.fails("prolog")
    assert "(a) S\\n\\x1b[2J|=, user" in logged
    assert "\x1b" not in logged + (node.folder / "log").read_text()


def test_a_reused_pid_is_not_killed(spawn):
    child = spawn()
    process = processes.read_process(child.pid)
    assert not processes.kill(process._replace(started=process.started - 5))
    assert child.poll() is None
    assert processes.kill(process)
