"""Choosing whom to evict so that a waiting job can start."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from slurm_gpu.model import Eviction, Job, Node, Request, Slot, Snapshot, State
from slurm_gpu.policy.front import Standing
from slurm_gpu.policy.ordering import Ordering

_SLACK = 1e-6


class Candidate(NamedTuple):
    """A running job that could be evicted, seen from one of its nodes."""

    job: Job
    rank: float
    cost: float  # GPU-seconds that evicting it wastes
    slot: Slot


def choose_evictions(
    snapshot: Snapshot,
    front: Sequence[tuple[Standing, Job]],
    ordering: Ordering,
    busy_nodes: Collection[str] = (),
    passed_over: Collection[str] = (),
) -> list[Eviction]:
    """Evictions for the front jobs, best first, each on nodes of its own.

    `busy_nodes` have an eviction under way. Jobs in `passed_over` evict nobody this round.
    """
    candidates = _candidates(snapshot, ordering, busy_nodes)
    if not candidates:
        return []
    nodes = {node.name: node for node in snapshot.nodes if node.available and node.name not in busy_nodes}
    budget = ordering.settings.max_preemptions_per_round
    evictions: list[Eviction] = []
    hopeless: set[tuple[Request, float]] = set()
    for standing, job in front:
        if job.id in passed_over or not job.request.parts:
            continue
        rank = ordering.rank(job, snapshot.time) if standing.unpromoted else -float("inf")
        if (job.request, rank) in hopeless:
            continue
        found = _make_room(job.request, rank, nodes, candidates, ordering, snapshot.time)
        if found is None or len(found[1]) > budget:
            hopeless.add((job.request, rank))
            continue
        chosen_nodes, victims = found
        if victims:
            budget -= len(victims)
            reason = f"job {job.id} of {job.request.user} ranks higher"
            evictions.append(Eviction(job, victims, chosen_nodes, reason))
        # A job that fits as things are is about to start there, so those nodes are spoken for too.
        victims_nodes = [slot.node for victim in victims if victim.run for slot in victim.run.slots]
        for name in (*chosen_nodes, *victims_nodes):
            nodes.pop(name, None)
    return evictions


def _candidates(snapshot: Snapshot, ordering: Ordering, busy_nodes: Collection[str]) -> dict[str, list[Candidate]]:
    settings, now = ordering.settings, snapshot.time
    by_node = defaultdict(list)
    for job in snapshot.started:
        run = job.run
        if job.state is not State.RUNNING or run is None or not ordering.ledger.can_be_evicted(job):
            continue
        if now - run.start - run.suspended < settings.min_run_seconds or any(s.node in busy_nodes for s in run.slots):
            continue
        assert job.request.terms is not None
        cost = sum(slot.gpus for slot in run.slots) * (1 + settings.restart_seconds + job.request.terms.grace)
        rank = ordering.rank(job, now)
        for slot in run.slots:
            by_node[slot.node].append(Candidate(job, rank, cost, slot))
    return by_node


def _make_room(
    request: Request,
    rank: float,
    nodes: dict[str, Node],
    candidates: dict[str, list[Candidate]],
    ordering: Ordering,
    now: float,
) -> tuple[tuple[str, ...], tuple[Job, ...]] | None:
    """The nodes where the request is cheapest to fit, and the jobs that must leave them. None if it cannot fit."""
    usable = {
        name: [
            candidate
            for candidate in candidates.get(name, ())
            if candidate.job.request.tier <= request.tier and ordering.outranks(rank, candidate.rank)
        ]
        for name, node in nodes.items()
        if _may_use(request, node, now)
    }
    victims: dict[str, Job] = {}
    chosen = []
    for gpus in request.parts:
        options = []
        for name, evictable in usable.items():
            leaving = _cheapest_sufficient(request, gpus, nodes[name], evictable, victims)
            if leaving is not None:
                cost = sum(candidate.cost for candidate in leaving if candidate.job.id not in victims)
                options.append((cost, -min((candidate.rank for candidate in leaving), default=0), name, leaving))
        if not options:
            return None
        _, _, name, leaving = min(options)
        del usable[name]
        chosen.append(name)
        victims.update((candidate.job.id, candidate.job) for candidate in leaving)
    return tuple(chosen), tuple(victims.values())


def _may_use(request: Request, node: Node, now: float) -> bool:
    if node.pool != request.pool or (request.usable_nodes is not None and node.name not in request.usable_nodes):
        return False
    return node.reserved_from is None or (
        request.time_limit is not None and now + request.time_limit + 600 < node.reserved_from
    )


def _cheapest_sufficient(
    request: Request, gpus: int, node: Node, evictable: list[Candidate], already_leaving: Collection[str]
) -> list[Candidate] | None:
    if _fits(request, gpus, node, ()):
        return []
    if not _fits(request, gpus, node, evictable):
        return None

    def cost(candidate: Candidate) -> float:
        return 0.0 if candidate.job.id in already_leaving else candidate.cost

    # Start from everyone and spare whom we can: the dearest first, and of equals the best ranked.
    leaving = sorted(evictable, key=lambda candidate: (-cost(candidate), candidate.rank))
    for candidate in list(leaving):
        others = [other for other in leaving if other is not candidate]
        if _fits(request, gpus, node, others):
            leaving = others
    alone = [[candidate] for candidate in evictable if _fits(request, gpus, node, (candidate,))]
    return min([leaving, *alone], key=lambda group: (sum(map(cost, group)), len(group), -group[0].rank))


def _fits(request: Request, gpus: int, node: Node, leaving: Sequence[Candidate]) -> bool:
    wanted = request.gpu_type
    free = node.free_gpus.get(wanted, 0) if wanted else sum(node.free_gpus.values())
    cpus, memory = node.free_cpus, node.free_memory
    for candidate in leaving:
        slot = candidate.slot
        if not wanted or slot.gpu_type == wanted:
            free += slot.gpus
        cpus += slot.cpus
        memory += slot.memory
    cpus_needed = node.cpus if request.whole_nodes else request.cpus_per_node
    return free + _SLACK >= gpus and cpus >= cpus_needed and memory >= request.memory_per_node
