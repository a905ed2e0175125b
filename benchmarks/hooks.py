"""What a prolog and an epilog cost, beside a bare script that makes the same NVML reads.

python -m benchmarks.hooks           eight healthy GPUs behind the tests' stand-in NVML
python -m benchmarks.hooks --real    this machine's GPUs and kernel log
"""

import argparse
import compileall
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import slurm_gpu
from slurm_gpu.health.nvml import GPU_FIELDS, LINK_ERROR_FIELDS, LINK_STATE
from slurm_gpu.text import table
from tests.health.standin import Node, build_library

KERNEL_LOG_RECORDS = 3000  # about what a server logs as it boots

BARE = f"""
import pynvml as nv
from ctypes import byref
def ask(query, *arguments):
    try:
        return getattr(nv, "nvmlDeviceGet" + query)(*arguments)
    except (nv.NVMLError, AttributeError):
        return None
def fields(gpu, requests):
    items = zip(requests, requests and ask("FieldValues", gpu, requests) or ())
    return {{request: item.value.uiVal for request, item in items if not item.nvmlReturn}}
nv.nvmlInit()
nv.nvmlSystemGetDriverVersion()
for index in range(nv.nvmlDeviceGetCount()):
    gpu = nv.nvmlDeviceGetHandleByIndex(index)
    for query in ("PciInfo MinorNumber UUID Name MigMode CurrentClocksEventReasons RepairStatus NumaNodeId "
                  "UnrepairableMemoryFlag_v1 CurrPcieLinkWidth MaxPcieLinkWidth ComputeRunningProcesses "
                  "GraphicsRunningProcesses MPSComputeRunningProcesses").split():
        ask(query, gpu)
    ask("MemoryInfo", gpu, nv.nvmlMemory_v2)
    ask("SramEccErrorStatus", gpu, byref(nv.c_nvmlEccSramErrorStatus_v1_t()))
    ask("GpuFabricInfoV", gpu, byref(nv.c_nvmlGpuFabricInfo_v3_t()))
    if fields(gpu, [(field, 0) for field in {GPU_FIELDS}]).get((91, 0)) != 0:
        links = fields(gpu, [({LINK_STATE}, link) for link in range(nv.NVML_NVLINK_MAX_LINKS)])
        fields(gpu, [(field, link) for field in {LINK_ERROR_FIELDS} for _, link in links])
nv.nvmlShutdown()
"""


def measure(argv, env):
    """CPU and wall milliseconds of a command, with its children."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode or "GPUs not checked" in done.stderr:
        sys.exit(f"{argv[0]} did not run as on a healthy node: {done.stderr}")
    return 1e3 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime), 1e3 * wall


def prepare(folder, real):
    """The node, and how many GPUs it has."""
    if not real:
        node = Node(folder, build_library(folder), gpus=8)
        for number in range(KERNEL_LOG_RECORDS):
            node.kernel(f"pci 0000:{number % 256:02x}:00.0: BAR 0 [mem 0x00000000-0x00ffffff 64bit pref]", priority=6)
        return node, 8
    node = Node(folder, os.environ.get("LD_LIBRARY_PATH", ""))
    node.gres("AutoDetect=nvml")
    node.configure(kernel_log="/dev/kmsg")
    return node, len(subprocess.check_output(["nvidia-smi", "-L"]).splitlines())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--runs", type=int, default=41)
    options = parser.parse_args()
    compileall.compile_dir(Path(slurm_gpu.__file__).parent, quiet=1)  # as an install does
    with tempfile.TemporaryDirectory() as folder:
        node, count = prepare(Path(folder), options.real)
        env = node.hook_env(gpus=",".join(map(str, range(count))))
        commands = {
            "bare script": ([sys.executable, "-I", "-c", BARE], env),
            "prolog": ([node.folder / "slurm-gpu-prolog"], env),
            "epilog": ([node.folder / "slurm-gpu-epilog"], env),
            "prolog, job without GPUs": ([node.folder / "slurm-gpu-prolog"], node.env),
        }
        # In turn, so that load on the machine falls on all alike. The first round only warms up.
        rounds = [{name: measure(*command) for name, command in commands.items()} for _ in range(options.runs + 1)][1:]
    rows = [["", "CPU ms", "x bare", "wall ms"]]
    bare = statistics.median(each["bare script"][0] for each in rounds)
    for name in commands:
        cpu, wall = map(statistics.median, zip(*(each[name] for each in rounds), strict=True))
        rows.append([name, f"{cpu:.1f}", f"{cpu / bare:.2f}", f"{wall:.1f}"])
    print(f"{count} {'real' if options.real else 'simulated'} GPUs, medians of {options.runs} runs\n{table(rows)}")


if __name__ == "__main__":
    main()
