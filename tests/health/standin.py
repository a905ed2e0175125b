"""A node for the real launchers to run on, with GPUs behind the stand-in NVML."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from slurm_gpu.files import write_atomically
from slurm_gpu.health.launchers import render_launchers
from slurm_gpu.health.processes import uptime

# NVML's field ids, each with its link.
ECC_CORRECTED, ECC_UNCORRECTED, LINK_COUNT, PCIE_REPLAYS = "field3.0", "field4.0", "field91.0", "field94.0"
REMAP_PENDING, REMAP_FAILED, RECOVERY_ACTION = "field144.0", "field145.0", "field230.0"
LINKS = 18


def build_library(folder):
    source = Path(__file__).with_name("standin_nvml.c")
    subprocess.run(["cc", "-O1", "-Wall", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    return folder


def uuid_of(gpu):
    return f"GPU-{gpu + 0x1F2B:04x}0000-0000-4000-8000-000000000000"


def address_of(gpu):
    return f"0000:{0x9B + gpu:02x}:00"


def links(up, state=1):
    return {f"field165.{link}": state if link < up else 0 for link in range(LINKS)}


def healthy_h100(gpu):
    identity = {"uuid": uuid_of(gpu), "model": "NVIDIA H100 80GB HBM3", "minor": gpu, "address": address_of(gpu)}
    zeros = (ECC_CORRECTED, ECC_UNCORRECTED, PCIE_REPLAYS, REMAP_PENDING, REMAP_FAILED, RECOVERY_ACTION)
    link_errors = (f"field{field}.{link}" for field in (161, 162, 163) for link in range(LINKS))
    return {
        **identity,
        **dict.fromkeys((*zeros, *link_errors, "open", "fields", "mig", "sram", "repair"), 0),
        **dict.fromkeys(("compute", "graphics", "mps"), "none"),
        **links(LINKS),
        LINK_COUNT: LINKS,
        "fabric": "3 0 1",
        "width": 16,
        "max_width": 16,
        "clock_reasons": 1,
        "used_mib": 4,
    }


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


class Node:
    name = "gpu07"

    def __init__(self, folder, library, gpus=4):
        self.folder = folder
        self.state = folder / "state" / self.name
        self.env = {
            "LD_LIBRARY_PATH": str(library),
            "STANDIN_NVML": str(folder / "nvml"),
            "SLURMD_NODENAME": self.name,
            "SLURM_CONF": str(folder / "slurm.conf"),
        }
        self._nvml, self._settings, self._sequence = {"init": 0, "count": gpus}, {}, 0
        for gpu in range(gpus):
            self.set(gpu, healthy_h100(gpu))
            (folder / f"nvidia{gpu}").touch()
        self.gres(f"NodeName=gpu[01-16] Name=gpu Type=h100 File={folder}/nvidia[0-{gpus - 1}]")
        self.kernel("Linux version")
        self.configure(state_dir=str(folder / "state"), kernel_log=str(folder / "kmsg"), log_file=str(folder / "log"))
        self.configure(dcgmi=str(folder / "dcgmi"), boot_grace_seconds=0, recheck_seconds=0, release_seconds=0)
        self.install(sys.executable)

    def install(self, python):
        for name, text in render_launchers(python, self.folder / "slurm-gpu.toml", self.folder / "state").items():
            write_atomically(self.folder / name, text.encode(), 0o755, sync=False)

    def set(self, gpu, values=None, **more):
        """Change what NVML says of one GPU, or with None, of itself. A value of None is not supported."""
        prefix = "" if gpu is None else f"{gpu}."
        self._nvml |= {prefix + key: value for key, value in {**(values or {}), **more}.items()}
        lines = "".join(f"{key} {value}\n" for key, value in self._nvml.items() if value is not None)
        write_atomically(self.folder / "nvml", lines.encode(), sync=False)

    def split(self, gpu, instances):
        """Turn MIG on. Returns the instances' UUIDs."""
        self.set(gpu, links(0), mig=1, mig_slots=7)
        uuids = [f"MIG-{gpu}{slot}" for slot in range(instances)]
        for slot, uuid in enumerate(uuids):
            self.set(100 * (gpu + 1) + slot, uuid=uuid, gpu_instance=slot + 1, compute_instance=0)
        return uuids

    def configure(self, **settings):
        self._settings |= settings
        lines = "".join(f"{key} = {toml(value)}\n" for key, value in self._settings.items())
        (self.folder / "slurm-gpu.toml").write_text(f"[health]\n{lines}")

    def gres(self, text):
        (self.folder / "gres.conf").write_text(text + "\n")

    def kernel(self, message, priority=4, age=0):
        with open(self.folder / "kmsg", "a") as log:
            log.write(f"{priority},{self._sequence},{max(0, int((uptime() - age) * 1e6))},-;{message}\n")
        self._sequence += 1

    def xid(self, gpu, number, text="pid=1, name=python, details"):
        self.kernel(f"NVRM: Xid (PCI:{address_of(gpu)}): {number}, {text}")

    def dcgmi(self, script):
        """Stand in for dcgmi with shell commands. Its arguments are kept in dcgmi.calls."""
        text = f'#!/bin/sh\necho "$@" >>"$0.calls"\n{script}\n'
        write_atomically(self.folder / "dcgmi", text.encode(), 0o755, sync=False)

    def hook_env(self, job=1, gpus="0,1", **more):
        job_env = {"SLURM_JOB_ID": str(job), "SLURM_JOB_UID": str(os.getuid()), "SLURM_JOB_GPUS": gpus}
        return {**self.env, **job_env, "CUDA_VISIBLE_DEVICES": gpus, **more}

    def run(self, hook, job=1, gpus="0,1", **more):
        started = time.monotonic()
        done = subprocess.run(
            self.folder / f"slurm-gpu-{hook}", env=self.hook_env(job, gpus, **more), capture_output=True, text=True
        )
        done.seconds = time.monotonic() - started
        return done

    def passes(self, hook, *job, **options):
        """Run a hook that must exit 0. Returns what it logged."""
        done = self.run(hook, *job, **options)
        assert done.returncode == 0, done.stderr
        return done.stderr

    def fails(self, hook, *job, **options):
        done = self.run(hook, *job, **options)
        assert done.returncode == 1, done.stderr
        return done.stderr

    def health(self, *arguments):
        command = [sys.executable, "-c", "from slurm_gpu.cli.health import main; main()", *map(str, arguments)]
        env = {**self.env, "SLURM_GPU_CONFIG": str(self.folder / "slurm-gpu.toml")}
        return subprocess.run(command, env=env, capture_output=True, text=True)

    def inits(self):
        """The pid of each process that initialised NVML, once for each time."""
        path = self.folder / "nvml.inits"
        return path.read_text().split() if path.exists() else []
