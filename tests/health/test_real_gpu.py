"""The hooks on a real, idle GPU 0. Run as root with REAL_GPU=1; it starts and kills CUDA processes of its own."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.health.standin import Node

pytestmark = pytest.mark.skipif(not os.environ.get("REAL_GPU"), reason="set REAL_GPU=1 on a machine with an idle GPU")

KEEP_THE_GPU_BUSY = """
from ctypes import CDLL, byref, c_size_t, c_void_p
cuda, context, memory, size = CDLL("libcuda.so.1"), c_void_p(), c_void_p(), c_size_t(4 << 30)
assert not (cuda.cuInit(0) or cuda.cuCtxCreate_v2(byref(context), 0, 0) or cuda.cuMemAlloc_v2(byref(memory), size))
print(flush=True)
while not (cuda.cuMemsetD8_v2(memory, 1, size) or cuda.cuCtxSynchronize()):
    pass
"""


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path, os.environ.get("LD_LIBRARY_PATH", ""))
    node.gres("AutoDetect=nvml")
    node.configure(kernel_log="/dev/kmsg", release_seconds=20, recheck_seconds=2)
    return node


@pytest.fixture
def use_gpu(spawn):
    def start():
        env = {**os.environ, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        process = spawn(sys.executable, "-c", KEEP_THE_GPU_BUSY, stdout=subprocess.PIPE, env=env)
        assert process.stdout.readline()
        return process

    return start


def alarms(node):
    done = node.health("check", "--json")
    assert done.returncode in (0, 3), done.stdout
    return [found for found in json.loads(done.stdout)["findings"] if found["verdict"] in ("warn", "fault")]


def test_idle_and_busy_raise_no_alarm(node, use_gpu):
    assert alarms(node) == []
    node.passes("prolog", gpus="0")
    assert "export SLURM_GPU_UUIDS=GPU-" in node.run("task-prolog").stdout
    work = use_gpu()
    assert alarms(node) == []
    work.kill()
    assert node.passes("epilog", gpus="0") == ""


def test_a_leftover_is_killed(node, use_gpu):
    node.passes("prolog", gpus="0")
    leftover = use_gpu()
    done = node.run("epilog", gpus="0")
    print(f"the epilog took {done.seconds:.2f} s: {done.stderr}")
    assert (done.returncode, "which we killed" in done.stderr) == (0, True)
    assert leftover.wait() == -signal.SIGKILL
    assert node.passes("prolog", 2, "0") == ""


def test_a_stray_is_named_and_spared(node, use_gpu):
    node.configure(release_seconds=1)
    stray = use_gpu()
    assert f"is held by pid {stray.pid} " in node.fails("prolog", gpus="0")
    assert stray.poll() is None
