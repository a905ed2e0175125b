"""Finding the nodes on which room for a request is cheapest to make."""

import heapq
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from slurm_gpu.model import Job, Node, Request, Slot

_SLACK = 1e-6


class Candidate(NamedTuple):
    """A running job that could be evicted."""

    job: Job
    rank: float
    cost: float
    slots: tuple[Slot, ...]


# What a candidate would free on one node: GPUs that the request can use, CPUs and memory.
Share = tuple[Candidate, float, int, int]
# The cost of clearing a node, minus the best rank among those who leave, its name, and who leaves.
Option = tuple[float, float, str, list[Candidate]]


def cheapest_room(
    request: Request, nodes: Mapping[str, Node], candidates: Sequence[Candidate]
) -> tuple[tuple[str, ...], list[Candidate]] | None:
    """The nodes for the request, and the jobs that must leave them. None if it cannot fit."""
    wanted = request.gpu_type
    room = {
        name: gpus
        for name, node in nodes.items()
        if (gpus := node.free_gpus.get(wanted, 0) if wanted else sum(node.free_gpus.values()))
    }
    free = dict(room)
    shares: dict[str, list[Share]] = defaultdict(list)
    for candidate in candidates:
        for name, gpus, gpu_type, cpus, memory, _ in candidate.slots:
            if name in nodes:
                gpus = gpus if not wanted or gpu_type == wanted else 0
                room[name] = room.get(name, 0) + gpus
                here = shares[name]
                if here and here[-1][0] is candidate:  # it holds two types there
                    _, other_gpus, other_cpus, other_memory = here.pop()
                    gpus, cpus, memory = gpus + other_gpus, cpus + other_cpus, memory + other_memory
                here.append((candidate, gpus, cpus, memory))
    if sum(gpus + _SLACK >= min(request.parts) for gpus in room.values()) < len(request.parts):
        return None

    victims: dict[str, Candidate] = {}
    chosen: list[str] = []
    options: list[Option] = []

    def missing(name: str, gpus: int) -> tuple[float, int, int]:
        node = nodes[name]
        cpus = (node.cpus if request.whole_nodes else request.cpus_per_node) - node.free_cpus
        return gpus - free.get(name, 0) - _SLACK, cpus, request.memory_per_node - node.free_memory

    def offer(name: str, gpus: int) -> None:
        if room.get(name, 0) + _SLACK >= gpus:
            leaving = _cheapest_sufficient(shares[name], *missing(name, gpus), victims)
            if leaving is not None:
                cost = sum(candidate.cost for candidate in leaving if candidate.job.id not in victims)
                heapq.heappush(options, (cost, -min((one.rank for one in leaving), default=0), name, leaving))

    for index, gpus in enumerate(request.parts):
        if not index or gpus != request.parts[index - 1]:
            options.clear()
            for name in room:
                offer(name, gpus)
        while options and options[0][2] in chosen:
            heapq.heappop(options)
        if not options:
            return None
        _, _, name, leaving = heapq.heappop(options)
        chosen.append(name)
        added = [candidate for candidate in leaving if candidate.job.id not in victims]
        victims.update((candidate.job.id, candidate) for candidate in added)
        # A victim's other nodes have just become cheaper.
        for other in dict.fromkeys(slot.node for candidate in added for slot in candidate.slots):
            if other != name:
                offer(other, gpus)

    def suffice(job_ids: Container[str]) -> bool:
        return all(
            _cheapest_sufficient([s for s in shares[name] if s[0].job.id in job_ids], *missing(name, gpus), ())
            is not None
            for name, gpus in zip(chosen, request.parts, strict=True)
        )

    # A multi-node victim chosen for one node can make an earlier choice on another needless.
    if len(chosen) > 1 and any(len(victim.slots) > 1 for victim in victims.values()):
        for victim in sorted(victims.values(), key=lambda candidate: -candidate.cost):
            if suffice(victims.keys() - {victim.job.id}):
                del victims[victim.job.id]
    return tuple(chosen), list(victims.values())


def _cheapest_sufficient(
    shares: Sequence[Share], gpus: float, cpus: int, memory: int, already_leaving: Container[str]
) -> list[Candidate] | None:
    """Who must leave one node to free what is missing there."""
    if gpus <= 0 and cpus <= 0 and memory <= 0:
        return []
    spare_gpus, spare_cpus, spare_memory = -gpus, -cpus, -memory
    priced = []
    for place, (candidate, its_gpus, its_cpus, its_memory) in enumerate(shares):
        spare_gpus, spare_cpus, spare_memory = spare_gpus + its_gpus, spare_cpus + its_cpus, spare_memory + its_memory
        priced.append((0.0 if candidate.job.id in already_leaving else -candidate.cost, candidate.rank, place))
    if spare_gpus < 0 or spare_cpus < 0 or spare_memory < 0:
        return None
    # Start from everyone and spare whom we can: the dearest first, and of equals the best ranked.
    leaving, total, alone = [], 0.0, None
    for minus_cost, _, place in sorted(priced):
        candidate, its_gpus, its_cpus, its_memory = shares[place]
        if its_gpus >= gpus and its_cpus >= cpus and its_memory >= memory:
            alone = -minus_cost, candidate
        if its_gpus <= spare_gpus and its_cpus <= spare_cpus and its_memory <= spare_memory:
            spare_gpus, spare_cpus, spare_memory = (
                spare_gpus - its_gpus,
                spare_cpus - its_cpus,
                spare_memory - its_memory,
            )
        else:
            leaving.append(candidate)
            total -= minus_cost
    return [alone[1]] if alone and alone[0] <= total else leaving
