"""Working out what a job asks for and what it holds."""

import functools
import math
from collections.abc import Mapping

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.model import Request, Slot, Terms
from slurm_gpu.slurm.optin import read_terms
from slurm_gpu.slurm.pools import Pools, Reach
from slurm_gpu.slurm.records import Demand, Facts, Layout, Size
from slurm_gpu.slurm.site import Site
from slurm_gpu.slurm.tres import SHARED, by_type, gpus_in_tres, parse_gres
from slurm_gpu.slurm.values import hosts


def asked_for(facts: Facts, name: str = "gpu") -> Mapping[str, int]:
    """How many of a GRES the job needs at least, by type, whichever options it used."""
    return _asked_for(name, facts.size, max(1, facts.nodes), facts.tasks, facts.sockets)


@functools.lru_cache(maxsize=4096)
def _asked_for(name: str, size: Size, nodes: int, tasks: int, sockets: int) -> Mapping[str, int]:
    ways = (
        (size.per_node, nodes),
        (size.per_job, 1),
        (size.per_task, max(tasks, nodes)),
        (size.per_socket, nodes * max(1, sockets)),
    )
    counts = [
        {kind: amount * times for kind, amount in by_type(parse_gres(spec), name).items()}
        for spec, times in ways
        if spec
    ]
    if name == "gpu" and "gpu" in size.totals:
        counts.append(gpus_in_tres(size.totals))
    return max(counts, key=lambda count: (sum(count.values()), "" not in count), default={})


class Interpreter:
    """Turns a backend's facts into requests and slots, for one state of the site and its nodes."""

    def __init__(self, settings: SchedulerSettings, site: Site, pools: Pools) -> None:
        self.settings, self.site, self.pools = settings, site, pools

    def request(self, facts: Facts, demand: Demand | None = None) -> Request:
        """Its `gpus` is 0 for a job that asks for none. The family, array and terms are the caller's to add."""
        counts = asked_for(facts)
        reach = self.pools.reach(facts.partition, next(iter(counts)) if len(counts) == 1 else "", facts.features)
        partitions = facts.partition.split(",")
        exclusive = self.exclusivity(facts)
        gpus: float = sum(counts.values())
        parts = _parts(facts, int(gpus), reach) if len(counts) == 1 and exclusive in ("", "node") else ()
        if gpus and exclusive == "node":
            gpus = max(gpus, reach.fewest_gpus * max(1, facts.nodes, len(parts)))
        elif not gpus:
            gpus = sum(self._as_gpus(kind, sum(asked_for(facts, kind).values()), reach.nodes) for kind in SHARED)
        chosen = self.settings.partitions
        request = Request(
            user=facts.user,
            gpus=gpus,
            pool=reach.pool,
            gpu_type=reach.gpu_type,
            account=facts.account,
            partition=facts.partition,
            qos=facts.qos,
            time_limit=facts.time_limit,
            nice=facts.nice,
            tier=max(self.site.tier(name, facts.qos) for name in partitions),
            managed=bool(reach.pool and gpus) and (not chosen or all(name in chosen for name in partitions)),
            parts=parts,
            cpus_per_node=math.ceil(facts.cpus / max(1, len(parts))),
            whole_nodes=exclusive == "node",
            usable_nodes=reach.nodes,
        )
        return request if demand is None or not parts else self._with_demand(request, demand)

    def exclusivity(self, facts: Facts) -> str:
        partition = self.site.partitions.get(facts.partition.partition(",")[0])
        return facts.exclusive or (partition.exclusive if partition else "")

    def _with_demand(self, request: Request, demand: Demand) -> Request:
        assert request.usable_nodes is not None
        nodes = request.usable_nodes.difference(demand.excluded_nodes)
        if demand.required_nodes:
            nodes = nodes.intersection(demand.required_nodes)
        if demand.obstacle or not nodes:
            return request._replace(parts=())
        gpus = request.parts[0]
        cpus = max(request.cpus_per_node, demand.min_cpus, demand.cpus_per_gpu * gpus)
        memory = 0
        if self.site.tracks_memory:
            whole_node = min(self.pools.nodes[name].memory for name in nodes)
            # Slurm's total ignores --cpus-per-gpu, so take the memory to grow with the CPUs.
            grown = (demand.memory or whole_node) * cpus // max(1, request.cpus_per_node)
            memory = demand.memory_per_gpu * gpus or min(grown, max(whole_node, demand.memory or 0))
        return request._replace(usable_nodes=nodes, cpus_per_node=cpus, memory_per_node=memory)

    def terms(self, facts: Facts, job_id: str, comment: str) -> tuple[Terms | None, str]:
        """How the job may be evicted, or None and why it may not."""
        try:
            terms = read_terms(comment, self.settings)
        except ValueError as mistake:
            return None, str(mistake)
        listed = facts.qos in self.settings.preempt_qos or facts.partition in self.settings.preempt_partitions
        if terms is None and not listed:
            return None, "it has not opted in"
        if not facts.requeueable:
            return None, "it is interactive or --no-requeue"
        if not self.site.appends_output:
            return None, "slurm.conf lacks JobFileAppend=1, so a restart would wipe its output"
        if "+" in job_id or not asked_for(facts):
            return None, "it is heterogeneous or shares a GPU"
        return terms or Terms(), ""

    def slots(self, facts: Facts, layout: Layout) -> tuple[Slot, ...]:
        slots = []
        for holding in layout:
            node = self.pools.nodes.get(holding.node)
            only_type = next(iter(node.gpus)) if node and len(node.gpus) == 1 else ""
            # pyslurm counts cores, not threads; on one node the job's own total is exact.
            cpus, memory = facts.cpus if len(layout) == 1 else holding.cpus, holding.memory
            whole = [gres for gres in holding.gres if gres.name == "gpu" and gres.amount]
            for gres in whole or [gres for gres in holding.gres if gres.name in SHARED]:
                gpus = gres.amount if whole else self._as_gpus(gres.name, gres.amount, frozenset([holding.node]))
                slots.append(Slot(holding.node, gpus, gres.type or only_type, cpus, memory, gres.indices))
                cpus = memory = 0
        return tuple(slots)

    def likely_slots(self, facts: Facts, request: Request) -> tuple[Slot, ...]:
        """For a job whose layout Slurm no longer gives: its request, spread over the nodes that it had."""
        nodes = [self.pools.nodes[name] for name in hosts(facts.nodelist) if name in self.pools.nodes]
        if request.whole_nodes and len(nodes) >= facts.nodes:
            return tuple(Slot(node.name, count, kind) for node in nodes for kind, count in node.gpus.items())
        return tuple(
            Slot(node.name, request.gpus / len(nodes), request.gpu_type or next(iter(node.gpus)))
            for node in nodes
            if request.gpus
        )

    def _as_gpus(self, kind: str, amount: int, names: frozenset[str]) -> float:
        """Shards or MPS units as a share of a GPU."""
        if amount:
            for node in map(self.pools.nodes.get, sorted(names)):
                if node and kind in node.shared:
                    return amount * sum(node.gpus.values()) / node.shared[kind]
        return 0.0


def _parts(facts: Facts, gpus: int, reach: Reach) -> tuple[int, ...]:
    """One way to lay the GPUs on nodes that Slurm would accept."""
    if not reach.certain or not reach.most_gpus or gpus > reach.most_gpus * len(reach.nodes):
        return ()
    nodes = max(facts.nodes, math.ceil(gpus / reach.most_gpus))
    if nodes > len(reach.nodes):
        return ()
    step = max(1, sum(by_type(parse_gres(facts.size.per_task)).values()))
    each, extra = divmod(gpus // step, nodes)
    return tuple((each + (index < extra)) * step for index in range(nodes))
