"""The simulated cluster's nodes: from a few words, a file, or the Slurm that this machine reaches."""

import re
from collections import defaultdict
from collections.abc import Sequence

from slurm_gpu.errors import UserError
from slurm_gpu.policy.free import Host
from slurm_gpu.sim.table import open_table
from slurm_gpu.slurm.commands import Commands
from slurm_gpu.slurm.pools import Pools
from slurm_gpu.slurm.site import read_site

MOST_NODES = 50_000
MOST_GPUS_PER_NODE = 256
JOB_CLASSES = "abcd"

_COLUMNS = {
    "pool": ("pool", "partition", "vc"),
    "nodes": ("nodes",),
    "gpus_per_node": ("gpus_per_node",),
    "gpu_type": ("gpu_type",),
    "speed": ("speed",),
}


def parse_nodes(text: str) -> list[Host]:
    """One pool, as `32x4`, or with types as `16x8:a100,8x4:v100`."""
    hosts: list[Host] = []
    for group in text.split(","):
        found = re.fullmatch(r"\s*(\d{1,9})\s*[xX]\s*(\d{1,9})(?::(\S+))?\s*", group)
        if not found or not int(found[1]) or not 0 < int(found[2]) <= MOST_GPUS_PER_NODE:
            raise UserError(f"--nodes {text}: write nodes x GPUs on each (1 to {MOST_GPUS_PER_NODE}), as 32x4")
        _add(hosts, int(found[1]), Host("", "", int(found[2]), (found[3] or "").lower()))
    return hosts


def read_cluster(path: str) -> list[Host]:
    hosts: list[Host] = []
    with open_table(path, _COLUMNS, ("nodes", "gpus_per_node")) as table:
        for row in table.rows():
            gpus = table.read(row, "gpus_per_node", lambda text: table.whole(text, 1, MOST_GPUS_PER_NODE))
            speed = table.read(row, "speed", table.number) if table.text(row, "speed") else 1.0
            if not 1e-3 <= speed <= 1e3:
                raise table.error("write a speed from 0.001 to 1000, where 1 is that of the trace's GPUs")
            like = Host("", table.text(row, "pool"), gpus, table.text(row, "gpu_type").lower(), speed)
            _add(hosts, table.read(row, "nodes", table.whole), like)
    if not hosts:
        raise UserError(f"{path}: the cluster has no nodes")
    return hosts


def read_live_cluster() -> list[Host]:
    """Every GPU node that is in a partition, drained or not. A node with two GPU types counts as two nodes."""
    pools = Pools(read_site(), Commands().read_nodes())
    hosts = []
    for name, pool in sorted(pools.of_node.items()):
        partitions = tuple(partition for partition, its_pool in pools.of_partition.items() if its_pool == pool)
        for gpu_type, gpus in pools.nodes[name].gpus.items():
            hosts.append(Host(f"{name}/{gpu_type}", pool, gpus, gpu_type.lower(), partitions=partitions))
    if not hosts:
        raise UserError("Slurm lists no node with GPUs; describe the cluster with --nodes or --cluster")
    return hosts


def with_variability(hosts: Sequence[Host], path: str) -> list[Host]:
    """Give each GPU a measured slowdown for each job class. A cluster with more GPUs than the file repeats its rows."""
    columns = {job_class: (f"class_{job_class}",) for job_class in JOB_CLASSES}
    measured: dict[tuple[int, int], dict[str, float]] = {}
    with open_table(path, columns | {"node": ("node",), "gpu": ("gpu",)}, ("node", "gpu", "a")) as table:
        for row in table.rows():
            scores = {name: table.read(row, name, table.number) for name in columns if name in table.positions}
            if not all(1e-3 <= score <= 1e3 for score in scores.values()):
                raise table.error("write slowdowns from 0.001 to 1000, where 1 is the median GPU")
            measured[table.read(row, "node", table.whole), table.read(row, "gpu", table.whole)] = scores
    if not measured:
        raise UserError(f"{path}: no GPU is listed")
    rows = [measured[gpu] for gpu in sorted(measured)]
    varied, position = [], 0
    for host in hosts:
        slowdowns = defaultdict(list)
        for gpu in range(position, position + host.gpus):
            for job_class, score in rows[gpu % len(rows)].items():
                slowdowns[job_class].append(score)
        varied.append(host._replace(slowdowns=dict(slowdowns)))
        position += host.gpus
    return varied


def _add(hosts: list[Host], nodes: int, like: Host) -> None:
    if len(hosts) + nodes > MOST_NODES:
        raise UserError(f"a simulated cluster has at most {MOST_NODES:,} nodes")
    hosts += [like._replace(name=f"n{number}") for number in range(len(hosts), len(hosts) + nodes)]
