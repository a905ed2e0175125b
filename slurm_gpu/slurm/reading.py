"""Turning one read of the cluster into a snapshot."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, MutableMapping
from dataclasses import dataclass, field
from operator import attrgetter
from types import MappingProxyType

from slurm_gpu.model import Job, Line, Node, Request, Run, Slot, Snapshot, State
from slurm_gpu.slurm.limits import Limits, limit_is_doubtful
from slurm_gpu.slurm.optin import MARK
from slurm_gpu.slurm.records import Demand, Facts, Layout, NodeFacts, Queue, Row
from slurm_gpu.slurm.requests import Interpreter
from slurm_gpu.slurm.site import Site

SET_BY_ADMIN = "SetByAdmin"  # our reason for a job whose priority or SiteFactor somebody else set
_QUEUED = re.compile("None|Priority|Resources|BeginTime|WaitingForScheduling|ReqNodeNotAvail|Nodes required|Licenses")
_STATES = {
    **dict.fromkeys(("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD"), State.PENDING),
    **dict.fromkeys(("SPECIAL_EXIT", "EXPEDITING"), State.PENDING),
    **dict.fromkeys(("RUNNING", "CONFIGURING", "RESIZING", "SIGNALING", "STOPPED", "POWER_UP_NODE"), State.RUNNING),
    **dict.fromkeys(("COMPLETING", "STAGE_OUT"), State.COMPLETING),
    "SUSPENDED": State.SUSPENDED,
}
_USABLE_NODE = frozenset(("idle", "mixed", "allocated", "planned", "cloud", "dynamic_norm", "dynamic_future"))
_TICKS = 2**20
_DIGITS = b"0123456789"
_NONE: Mapping[str, int] = MappingProxyType({})


def state_of(facts: Facts) -> State:
    return _STATES.get(facts.state, State.ENDED)


def is_queued(facts: Facts) -> bool:
    """Whether Slurm gives no reason for its wait but the queue itself."""
    return facts.state == "PENDING" and _QUEUED.match(facts.reason) is not None


def family_of(name: str) -> str:
    return name.encode().translate(None, _DIGITS).decode()


def _task_order(job: Job) -> tuple[int, str]:
    return len(job.id), job.id


@dataclass
class Reading:
    """One read of the cluster. Its snapshot also depends on what we know of SiteFactor values and demands."""

    time: float  # on slurmctld's clock
    local_time: float  # on this machine's, which is what a job's seconds run are counted by
    site: Site
    interpreter: Interpreter
    queue: Queue
    nodes: list[NodeFacts]
    layouts: Mapping[str, Layout]
    limits: Limits | None = None  # read only if some job's reason is in doubt
    reserved_from: Mapping[str, float] = field(default_factory=dict)

    def rows(self) -> Iterable[tuple[Facts, Row]]:
        return ((facts, row) for facts, rows in self.queue.items() for row in rows)

    def find(self, job_ids: Iterable[str]) -> dict[str, tuple[Facts, Row]]:
        """Those of the jobs that Slurm lists, whether or not they have GPUs."""
        wanted = set(job_ids)
        return {row[0]: (facts, row) for facts, rows in self.queue.items() for row in rows if row[0] in wanted}

    def snapshot(
        self,
        ours: Mapping[str, int] = _NONE,
        foreign: Mapping[str, int] = _NONE,
        demands: Mapping[str, Demand] | None = None,
        limited: MutableMapping[str, float] | None = None,
    ) -> Snapshot:
        """`ours` has our SiteFactor values by job id, and `foreign` other people's by record number.

        `limited` is kept up to date with when each kind of job was last over a limit; Slurm counts that as eligible.
        """
        builder = _Builder(self, ours, foreign, demands or {}, {} if limited is None else limited)
        for facts, rows in self.queue.items():
            builder.add(facts, rows)
        return builder.finish()


class _Builder:
    def __init__(
        self,
        reading: Reading,
        ours: Mapping[str, int],
        foreign: Mapping[str, int],
        demands: Mapping[str, Demand],
        limited: MutableMapping[str, float],
    ) -> None:
        self.reading, self.interpreter = reading, reading.interpreter
        self.ours, self.foreign, self.demands, self.limited = ours, foreign, demands, limited
        self.waiting: dict[tuple[Request, str], list[Job]] = defaultdict(list)
        self.blocked: list[Line] = []
        self.started: list[Job] = []
        self.ceilings: dict[str, int] = {}
        self.kinds: set[str] = set()

    def add(self, facts: Facts, rows: list[Row]) -> None:
        request = self.interpreter.request(facts)
        if state_of(facts) is not State.PENDING:
            if request.gpus or request.whole_nodes:
                self.started += filter(None, (self._started(facts, row, request) for row in rows))
        elif request.gpus:
            self._add_pending(facts, rows, request)

    def _add_pending(self, facts: Facts, rows: list[Row], request: Request) -> None:
        now, site = self.reading.time, self.reading.site
        natural = site.noise + max(1, *(site.offset(name, facts.qos) for name in facts.partition.split(","))) + 1
        queued = request.managed and (is_queued(facts) or self._wrongly_limited(facts, request))
        kind = f"{facts.user}/{facts.account}/{facts.qos}/{facts.partition}/{request.gpus}/{facts.time_limit}"
        self.kinds.add(kind)
        if not queued and re.search("Limit|Assoc|QOS|Max|Grp|Partition", facts.reason):
            self.limited[kind] = now
        earliest = self.limited.get(kind, 0)

        # This loop runs for every pending job, so all that can be is worked out once for each variant of the request.
        variants: dict[tuple[object, ...], tuple[Request, list[Job], list[Job]]] = {}
        ours, foreign, demands, restarts, new = self.ours, self.foreign, self.demands, facts.restarts, tuple.__new__
        for job_id, record_number, submit, eligible, priority, name, comment in rows:
            key = (
                name.encode().translate(None, _DIGITS),
                comment if MARK in comment else "",
                "" if job_id == record_number else "+" if "+" in job_id else job_id.partition("_")[0],
                job_id if restarts or job_id in demands else "",
            )
            if key not in variants:
                own = self.interpreter.request(facts, demands[job_id]) if job_id in demands else request
                own = self._individual(own, facts, job_id, name, comment)
                variants[key] = (own, self.waiting[own, job_id if restarts else ""], [])
            own, waiting, blocked = variants[key]
            line, reason = waiting if queued and priority and eligible <= now else blocked, facts.reason
            if line is waiting and (priority > natural or record_number in foreign):
                lead = priority - ours.get(job_id, 0) - natural
                if lead > 0:
                    self.ceilings[own.pool] = min(lead, self.ceilings.get(own.pool, lead))
                if lead > 0 or record_number in foreign:
                    line, reason = blocked, SET_BY_ADMIN
            eligible = eligible or int(now)
            # Slurm's times are whole seconds. A fraction from the id keeps the order of arrival within one.
            arrival = submit if restarts else submit + int(own.array or record_number) % _TICKS / _TICKS
            since = eligible if eligible > earliest else earliest
            line.append(new(Job, (job_id, own, State.PENDING, arrival, since, restarts, None, name, priority, reason)))
        self.blocked += (blocked for _, _, blocked in variants.values() if blocked)

    def _wrongly_limited(self, facts: Facts, request: Request) -> bool:
        limits = self.reading.limits
        return limits is not None and limit_is_doubtful(facts) and not limits.in_the_way(request)

    def _individual(self, request: Request, facts: Facts, job_id: str, name: str, comment: str) -> Request:
        return request._replace(
            family=family_of(name),
            array=job_id.partition("_")[0] if "_" in job_id else "",
            terms=self.interpreter.terms(facts, job_id, comment)[0],
            parts=() if "+" in job_id else request.parts,  # only backfill starts a heterogeneous job
        )

    def _started(self, facts: Facts, row: Row, request: Request) -> Job | None:
        job_id, _, submit, eligible, priority, name, comment = row
        state = state_of(facts)
        layout = self.reading.layouts.get(job_id)
        slots = self.interpreter.slots(facts, layout) if layout else self.interpreter.likely_slots(facts, request)
        if not request.gpus and not slots:
            return None
        request = self._individual(request, facts, job_id, name, comment)
        if not layout:
            request = request._replace(terms=None)  # we cannot tell what evicting it would free
            if state is not State.RUNNING and slots:
                # Only a guess, so the ledger should keep the rate that it has, if it has one.
                request, slots = request._replace(gpus=sum(s.gpus for s in slots), gpu_type=slots[0].gpu_type), ()
        run = self._run(facts, state, slots)
        return Job(job_id, request, state, submit, eligible or submit, facts.restarts, run, name, priority, facts.state)

    def _run(self, facts: Facts, state: State, slots: tuple[Slot, ...]) -> Run | None:
        if not facts.start or not facts.nodelist:
            return None
        if state is State.SUSPENDED:
            return Run(facts.start, facts.start + facts.seconds_run, 0.0, slots)
        if state is State.RUNNING:
            # Slurm gives the seconds run as of some moment during our read, so a small gap is no suspension.
            gap = int(self.reading.local_time) - facts.start - facts.seconds_run
            return Run(facts.start, None, gap if gap > 0 else 0.0, slots)
        if facts.end < facts.start or facts.end > self.reading.time + 86400:
            return None  # being requeued: its times are already overwritten
        return Run(facts.start, facts.end, max(0, facts.end - facts.start - facts.seconds_run), slots)

    def finish(self) -> Snapshot:
        for kind in self.limited.keys() - self.kinds:
            del self.limited[kind]
        waiting = [line for line in self.waiting.values() if line]
        for line in waiting:
            line.sort(key=_task_order if line[0].request.array else attrgetter("eligible", "submit"))
        return Snapshot(self.reading.time, waiting, self.started, self._nodes(), self.blocked, self.ceilings)

    def _nodes(self) -> list[Node]:
        whole: dict[tuple[str, str], float] = defaultdict(float)
        shared: dict[tuple[str, str], set[object]] = defaultdict(set)
        completing = set()
        for job in self.started:
            for slot in job.run.slots if job.run and job.state is not State.ENDED else ():
                if job.state is State.COMPLETING:
                    completing.add(slot.node)
                if slot.gpus % 1:
                    shared[slot.node, slot.gpu_type].update(slot.indices or [job.id])
                whole[slot.node, slot.gpu_type] += math.floor(slot.gpus)
        pools, nodes = self.interpreter.pools, []
        for name, pool in pools.of_node.items():
            node, reserved = pools.nodes[name], self.reading.reserved_from.get(name)
            usable = _USABLE_NODE.issuperset(node.state.rstrip("-").split("+")) and name not in completing
            free = {kind: max(0, n - whole[name, kind] - len(shared[name, kind])) for kind, n in node.gpus.items()}
            nodes.append(
                Node(
                    *(name, pool, node.gpus, free, node.cpus, node.cpus - node.used_cpus),
                    *(node.memory, node.memory - node.used_memory),
                    available=usable and (reserved is None or reserved > self.reading.time),
                    reserved_from=reserved,
                )
            )
        return sorted(nodes, key=lambda node: node.name)
