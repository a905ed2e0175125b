"""Putting waiting jobs in order, and choosing the few that are raised."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from slurm_gpu.model import Job, Line
from slurm_gpu.policy.ordering import Ordering

# Tasks of one array that may be raised at once.
ARRAY_TASKS_RAISED = 8
# An owner with more jobs waiting than this goes behind the others however well those jobs rank,
# until it has had less service than any of them.
SWAMPING_JOBS = 2000


class Standing(NamedTuple):
    """Compared field by field; the lowest goes first."""

    minus_tier: int
    unpromoted: bool
    swamping: bool
    rank: float
    flooding: bool  # among equals, an owner with more waiting than the front can hold goes last
    arrival: float


def in_order(lines: Sequence[Line], ordering: Ordering, now: float) -> Iterator[tuple[Standing, Job]]:
    """Waiting jobs, best first. Each line is ranked once, and only as many jobs are looked at as are taken."""
    ledger, settings = ordering.ledger, ordering.settings
    backlog: dict[str, int] = defaultdict(int)
    niced = set()
    for line in lines:
        request = line[0].request
        backlog[ledger.owner_of(request)] += len(line)
        if request.nice:
            niced.add(request.user)
    flooding = {owner for owner, jobs in backlog.items() if owner and ordering.promotes and jobs > settings.front_jobs}
    swamping = _swamping(lines, backlog, ordering, now) if flooding else set()
    ranks = [ordering.queue_rank(line[0], now) for line in lines]
    promoted = _promoted(lines, ordering, now)

    def standing(job: Job, rank: float) -> Standing:
        if job.id in promoted:
            return Standing(-job.request.tier, False, False, 0.0, False, job.eligible)
        floods = bool(flooding) and ledger.owner_of(job.request) in flooding
        swamps = floods and ledger.owner_of(job.request) in swamping
        return Standing(-job.request.tier, True, swamps, rank, floods, ordering.turn(job))

    heap = [(standing(line[0], ranks[index]), index, 0) for index, line in enumerate(lines)]
    heapq.heapify(heap)

    def merged() -> Iterator[tuple[Standing, Job]]:
        while heap:
            best, index, position = heap[0]
            line = lines[index]
            yield best, line[position]
            if position + 1 < len(line):
                following = line[position + 1]
                rank = ordering.queue_rank(following, now) if ordering.ages else ranks[index]
                heapq.heapreplace(heap, (standing(following, rank), index, position + 1))
            else:
                heapq.heappop(heap)

    return _respect_nice(merged(), lines, niced) if niced else merged()


def _swamping(lines: Sequence[Line], backlog: dict[str, int], ordering: Ordering, now: float) -> set[str]:
    vast = {owner for owner, jobs in backlog.items() if jobs > SWAMPING_JOBS}
    if not vast:
        return vast
    ledger = ordering.ledger
    requests = {ledger.owner_of(line[0].request): line[0].request for line in lines}
    service = {owner: ledger.owner_service(request, now) for owner, request in requests.items()}
    least = min((used for owner, used in service.items() if owner not in vast), default=float("inf"))
    return {owner for owner in vast if service[owner] >= least}


def _promoted(lines: Sequence[Line], ordering: Ordering, now: float) -> set[str]:
    """One job of each size for each owner, so that an old flood does not turn the queue back into arrival order."""
    if not ordering.promotes:
        return set()
    due = now - ordering.ledger.promote_after
    oldest: dict[str, Job] = {}
    for line in lines:
        job = line[0]
        if job.eligible <= due and ordering.ledger.is_due_promotion(job, now):
            owner = ordering.ledger.promotion_group(job)
            rival = oldest.setdefault(owner, job)
            if (job.request.nice, job.eligible) < (rival.request.nice, rival.eligible):
                oldest[owner] = job
    return {job.id for job in oldest.values()}


def _respect_nice(
    order: Iterator[tuple[Standing, Job]], lines: Sequence[Line], users: set[str]
) -> Iterator[tuple[Standing, Job]]:
    """Hold a job back until its user's less nice jobs have gone."""
    left: dict[str, Counter[int]] = defaultdict(Counter)
    for line in lines:
        if line[0].request.user in users:
            left[line[0].request.user][line[0].request.nice] += len(line)
    nices = {user: sorted(counts, reverse=True) for user, counts in left.items()}
    deferred: dict[str, list[tuple[int, int, Job]]] = defaultdict(list)
    for turn, (standing, job) in enumerate(order):
        user = job.request.user
        if user not in users:
            yield standing, job
            continue
        heapq.heappush(deferred[user], (job.request.nice, turn, job))
        while deferred[user] and deferred[user][0][0] == nices[user][-1]:
            nice, _, ready = heapq.heappop(deferred[user])
            left[user][nice] -= 1
            if not left[user][nice]:
                nices[user].pop()
            yield standing, ready


def choose_front(lines: Iterable[Line], ordering: Ordering, now: float, size: int) -> list[tuple[Standing, Job]]:
    """The best `size` jobs, best first, shared evenly between the kinds of GPU that have jobs waiting."""
    lanes: dict[tuple[str, str], list[Line]] = defaultdict(list)
    for line in lines:
        lanes[line[0].request.pool, line[0].request.gpu_type].append(line)
    front: list[tuple[Standing, Job]] = []
    by_length = sorted(lanes.values(), key=lambda lane: sum(map(len, lane)))
    for done, lane in enumerate(by_length):
        share = -((len(front) - size) // (len(by_length) - done))
        front += islice(_few_of_each_array(in_order(lane, ordering, now)), share)
    front.sort(key=lambda entry: entry[0])
    return front


def _few_of_each_array(order: Iterable[tuple[Standing, Job]]) -> Iterator[tuple[Standing, Job]]:
    taken: Counter[str] = Counter()
    for entry in order:
        if array := entry[1].request.array:
            taken[array] += 1
            if taken[array] > ARRAY_TASKS_RAISED:
                continue
        yield entry
