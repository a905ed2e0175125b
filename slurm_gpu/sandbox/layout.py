"""Writing the sandbox's folder: Slurm's config files, keys and simulated devices."""

import ctypes.util
import getpass
import ipaddress
import os
import random
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from slurm_gpu.errors import UserError
from slurm_gpu.files import write_atomically
from slurm_gpu.resources import render
from slurm_gpu.sandbox.gpus import install_hooks
from slurm_gpu.sandbox.processes import program
from slurm_gpu.slurm.shell import release

MARKER = ".slurm-gpu-sandbox"
DEFAULT_NODES = {"n1": ("a100", 4), "n2": ("a100", 4), "n3": ("v100", 4), "n4": ("v100", 4)}


@dataclass(frozen=True)
class Shape:
    """What to build. `slurm_conf` replaces or adds keys of slurm.conf."""

    nodes: Mapping[str, tuple[str, int]] = field(default_factory=lambda: DEFAULT_NODES)
    accounting: bool = False
    hooks: bool = True
    slurm_conf: Mapping[str, str] = field(default_factory=dict)
    partitions: tuple[str, ...] = ("gpu Nodes=ALL Default=YES",)
    shards_per_gpu: int = 0
    requeue_delay: int = 120  # Slurm's own default
    scheduler: str = "round_seconds = 5"  # lines for [scheduler], after state_dir


def loopback_host() -> tuple[str, str, dict[str, str]]:
    """A host name, its address, and what the daemons need in their environment to listen only there.

    Slurm listens either everywhere or on the address of its host name.
    """
    name = socket.gethostname()
    try:
        address = socket.gethostbyname(name)
    except OSError:
        address = "0.0.0.0"
    if ipaddress.ip_address(address).is_loopback:
        return name.partition(".")[0], address, {}
    wrapper = ctypes.util.find_library("nss_wrapper")
    if wrapper is None:
        raise UserError(
            f"the host name {name} does not resolve to loopback, so Slurm would listen on the network; "
            "install the package libnss-wrapper, with which the sandbox calls itself localhost"
        )
    return "localhost", "127.0.0.1", {"LD_PRELOAD": wrapper, "NSS_WRAPPER_HOSTNAME": "localhost"}


def check_folder(folder: Path) -> None:
    if not re.fullmatch(r"[\w./+-]{1,85}", str(folder), re.ASCII):
        raise UserError(f"{folder}: Slurm needs a path of at most 85 letters, digits and ./_+-; choose another --dir")
    if folder.exists() and folder.stat().st_uid != os.getuid():
        raise UserError(f"{folder} belongs to another user; choose another --dir")
    if folder.exists() and any(folder.iterdir()) and not (folder / MARKER).exists():
        raise UserError(f"{folder} holds other files; choose a new or empty --dir")


def write_folder(folder: Path, shape: Shape) -> None:
    for name in ("run", "log", "state", "dev", *(f"spool/{node}" for node in shape.nodes)):
        (folder / name).mkdir(parents=True, exist_ok=True, mode=0o755)
    (folder / MARKER).touch()
    for index in range(max(count for _, count in shape.nodes.values())):
        device = folder / f"dev/nvidia{index}"
        device.unlink(missing_ok=True)
        device.symlink_to("/dev/null")  # Slurm wants a character device
    write_atomically(folder / "munge.key", os.urandom(128))

    hook_lines, health_section = install_hooks(folder, shape.nodes) if shape.hooks else ({}, "")
    host, address, _ = loopback_host()
    controller_port, database_port, *node_ports = _free_ports(address, 2 + len(shape.nodes))
    values = {
        "folder": folder,
        "shape": shape,
        "user": getpass.getuser(),
        "host": host,
        "address": address,
        "controller_port": controller_port,
        "database_port": database_port,
        "node_ports": node_ports,
    }
    replaced = {**hook_lines, **shape.slurm_conf}
    lines = render("sandbox/slurm.conf.j2", **values).splitlines()
    kept = [line for line in lines if line.partition("=")[0] not in replaced]
    files = {
        "slurm.conf": "\n".join([*kept, *(f"{key}={value}" for key, value in replaced.items()), ""]),
        "gres.conf": render("sandbox/gres.conf.j2", **values),
        "cgroup.conf": f"CgroupPlugin={'disabled' if release(program('slurmd')) >= (24, 5) else 'cgroup/v1'}\n",
        "plugstack.conf": "",
        "slurm-gpu.toml": f'[scheduler]\nstate_dir = "{folder}/scheduler"\n{shape.scheduler}\n\n{health_section}',
    }
    if (folder / "slurm-gpu.toml").exists():  # the user may have edited it
        del files["slurm-gpu.toml"]
    for name, text in files.items():
        write_atomically(folder / name, text.encode(), mode=0o644, sync=False)
    if shape.accounting:
        write_atomically(folder / "slurmdbd.conf", render("sandbox/slurmdbd.conf.j2", **values).encode(), sync=False)


def _free_ports(address: str, count: int) -> list[int]:
    """Below the kernel's ephemeral range, so that no outgoing connection takes one before Slurm does."""
    ports: list[int] = []
    for port in random.SystemRandom().sample(range(10_000, 32_000), 2000):
        with socket.socket() as probe:
            try:
                probe.bind((address, port))
            except OSError:
                continue
        ports.append(port)
        if len(ports) == count:
            return ports
    raise UserError(f"found no {count} free ports on {address}")
