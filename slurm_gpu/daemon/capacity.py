"""How each kind of GPU is being used."""

from collections import defaultdict
from dataclasses import dataclass

from slurm_gpu.model import Node, Request, Snapshot


@dataclass
class Capacity:
    pool: str
    gpu_type: str
    gpus: int = 0
    busy: float = 0
    free: float = 0  # on nodes that can take a job
    stranded: float = 0  # free while jobs wait, but where none of them fits
    waiting_jobs: int = 0
    waiting_gpus: float = 0
    longest_wait_s: float = 0


def capacities(snapshot: Snapshot) -> list[Capacity]:
    """One for each GPU type of each pool. Jobs that would take any of several types count under the type `any`."""
    found: dict[tuple[str, str], Capacity] = {}

    def of(pool: str, gpu_type: str) -> Capacity:
        return found.setdefault((pool, gpu_type), Capacity(pool, gpu_type or "any"))

    wanted: dict[str, set[Request]] = defaultdict(set)
    for line in snapshot.waiting:
        request = line[0].request
        entry = of(request.pool, request.gpu_type)
        entry.waiting_jobs += len(line)
        entry.waiting_gpus += len(line) * request.gpus
        entry.longest_wait_s = max(entry.longest_wait_s, round(snapshot.time - line[0].eligible))
        wanted[request.pool].add(_shape(request))
    usable: set[tuple[str, str]] = set()
    with_room = [node for node in snapshot.nodes if node.available and any(node.free_gpus.values())]
    for pool, requests in wanted.items():
        for request in requests:
            fitting = [node for node in with_room if node.pool == pool and _holds_a_part(node, request)]
            if len(fitting) >= len(request.parts):
                usable.update((n.name, kind) for n in fitting for kind in n.gpus if request.gpu_type in ("", kind))
    for node in snapshot.nodes:
        for kind, count in node.gpus.items():
            entry, free = of(node.pool, kind), node.free_gpus[kind]
            entry.gpus += count
            entry.busy += count - free
            if node.available:
                entry.free += free
                entry.stranded += free if node.pool in wanted and (node.name, kind) not in usable else 0
    return [found[key] for key in sorted(found)]


def _shape(request: Request) -> Request:
    """Only what decides where it fits, so that many requests are tried as one."""
    return Request(
        *("", request.gpus, request.pool, request.gpu_type),
        parts=request.parts,
        cpus_per_node=request.cpus_per_node,
        whole_nodes=request.whole_nodes,
        usable_nodes=request.usable_nodes,
    )


def _holds_a_part(node: Node, request: Request) -> bool:
    free = node.free_gpus.get(request.gpu_type, 0) if request.gpu_type else sum(node.free_gpus.values())
    return (
        (request.usable_nodes is None or node.name in request.usable_nodes)
        and free >= min(request.parts, default=min(request.gpus, sum(node.gpus.values())))
        and node.free_cpus >= (node.cpus if request.whole_nodes else min(request.cpus_per_node, node.cpus))
    )
