"""Choosing whom to evict so that a waiting job can start."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Sequence
from operator import itemgetter

from slurm_gpu.model import Eviction, Job, Node, Request, Snapshot, State
from slurm_gpu.policy.front import Standing
from slurm_gpu.policy.ordering import Ordering
from slurm_gpu.policy.victims import Candidate, cheapest_room

# A job must end this long before a node's next reservation to count as fitting there.
_RESERVATION_MARGIN = 600.0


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
    now = snapshot.time
    claimants = [entry for entry in front if entry[1].request.parts and entry[1].id not in passed_over]
    evictable = _evictable(snapshot, ordering, {job.request.pool for _, job in claimants})
    open_nodes: dict[str, dict[str, Node]] = defaultdict(dict)
    for node in snapshot.nodes:
        if node.pool in evictable and node.available and node.name not in busy_nodes:
            open_nodes[node.pool][node.name] = node
    spoken_for = set(busy_nodes)
    budget = ordering.settings.max_preemptions_per_round
    evictions: list[Eviction] = []
    failed_at: dict[tuple[object, ...], float] = {}  # for each need, the best rank at which there was no room
    has_reservations = any(node.reserved_from for nodes in open_nodes.values() for node in nodes.values())
    for standing, job in claimants:
        request = job.request
        nodes = open_nodes.get(request.pool)
        if not nodes or not budget:
            continue
        rank = ordering.rank(job, now) if standing.unpromoted else -math.inf
        need = (*_need(request), has_reservations and request.time_limit)
        if need in failed_at and rank >= failed_at[need]:
            continue
        usable = nodes
        if has_reservations or request.usable_nodes is not None:
            usable = {name: node for name, node in nodes.items() if _may_use(request, node, now)}
        candidates = evictable[request.pool].outranked_by(request, rank, spoken_for)
        found = cheapest_room(request, usable, candidates)
        if found is None or len(found[1]) > budget:
            failed_at[need] = rank
            continue
        chosen_nodes, victims = found
        if victims:
            if not ordering.is_worth(job, rank, sum(victim.cost for victim in victims)):
                failed_at[need] = rank
                continue
            budget -= len(victims)
            reason = f"job {job.id} of {request.user} ranks higher"
            evictions.append(Eviction(job, tuple(victim.job for victim in victims), chosen_nodes, reason))
        # A job that fits as things are is about to start there, so those nodes are spoken for too.
        for name in (*chosen_nodes, *(slot.node for victim in victims for slot in victim.slots)):
            spoken_for.add(name)
            nodes.pop(name, None)
    return evictions


def _evictable(snapshot: Snapshot, ordering: Ordering, pools: Collection[str]) -> dict[str, "_Victims"]:
    """By pool, the running jobs that may be evicted, the worst ranked first."""
    now, rank, can_be_evicted = snapshot.time, ordering.rank, ordering.ledger.can_be_evicted
    latest = now - ordering.settings.min_run_seconds
    by_pool = defaultdict(list)
    for job in snapshot.started:
        run, pool = job.run, job.request.pool
        if job.state is State.RUNNING and pool in pools and run and run.start + run.suspended <= latest:  # noqa: SIM102
            if can_be_evicted(job):
                by_pool[pool].append((rank(job, now), job))
    return {pool: _Victims(sorted(own, key=itemgetter(0), reverse=True), ordering) for pool, own in by_pool.items()}


class _Victims:
    """One pool's evictable jobs, priced only as far up the order as a waiting job reaches."""

    def __init__(self, worst_first: Sequence[tuple[float, Job]], ordering: Ordering) -> None:
        self._worst_first, self._ordering = worst_first, ordering
        self._priced: list[tuple[Candidate, int, list[str]]] = []  # each with its tier and its nodes

    def outranked_by(self, request: Request, rank: float, spoken_for: set[str]) -> list[Candidate]:
        ordering = self._ordering
        reach = bisect_left(self._worst_first, True, key=lambda entry: not ordering.outranks(rank, entry[0]))
        for its_rank, job in self._worst_first[len(self._priced) : reach]:
            assert job.run and job.request.terms
            slots, seconds = job.run.slots, 1 + ordering.settings.restart_seconds + job.request.terms.grace
            cost = ordering.eviction_cost(job, its_rank, seconds * sum([slot.gpus for slot in slots]))
            self._priced.append(
                (Candidate(job, its_rank, cost, slots), job.request.tier, [slot.node for slot in slots])
            )
        return [
            candidate
            for candidate, tier, nodes in self._priced[:reach]
            if tier <= request.tier and spoken_for.isdisjoint(nodes)
        ]


def _need(request: Request) -> tuple[object, ...]:
    """All that decides where a request fits."""
    resources = request.gpu_type, request.parts, request.cpus_per_node, request.memory_per_node, request.whole_nodes
    return request.pool, request.tier, request.usable_nodes, resources


def _may_use(request: Request, node: Node, now: float) -> bool:
    if request.usable_nodes is not None and node.name not in request.usable_nodes:
        return False
    return node.reserved_from is None or (
        request.time_limit is not None and now + request.time_limit + _RESERVATION_MARGIN < node.reserved_from
    )
