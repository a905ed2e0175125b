"""Victim choice. Under srtf a waiting job with a short limit outranks any running job with none."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_gpu.model import Slot, State
from tests.policy.builders import DAY, HOUR, LADDER, node, plan, running, scheduler, seeded, victims, waiting


def short(job_id="w", gpus=1, **request):
    return waiting(job_id, "bob", gpus, **{"time_limit": 60.0} | request)


def evicted(jobs, started, nodes, settings=None, **options):
    return victims(plan(scheduler("srtf", **settings or {}), HOUR, jobs, started, nodes, **options))


def test_the_waiting_job_goes_on_the_top_rung():
    made = plan(scheduler("srtf"), HOUR, [short()], [running("r", on={"n1": 4})], [node("n1")])
    assert victims(made) == {"w": {"r"}}
    assert (made.writes[0].value, made.evictions[0].nodes) == (LADDER[-1], ("n1",))


@pytest.mark.parametrize(
    "victim",
    [
        running("r", terms=None),
        running("r", managed=False),
        running("r", tier=1),
        running("r", start=HOUR - 599),
        running("r", time_limit=HOUR + 30),
        running("r")._replace(state=State.COMPLETING),
        running("r")._replace(state=State.SUSPENDED),
    ],
    ids=["not opted in", "unmanaged", "higher tier", "minimum run", "nearly done", "completing", "suspended"],
)
def test_protected_jobs_are_left_alone(victim):
    assert evicted([short()], [victim], [node("n1", 1)]) == {}


@pytest.mark.parametrize(
    ("job", "host", "options"),
    [
        (short(gpu_type="b200"), node("n1", 1), {}),
        (short(pool="other"), node("n1", 1), {}),
        (short(usable_nodes=frozenset({"n2"})), node("n1", 1), {}),
        (short(cpus_per_node=9), node("n1", 1, free_cpus=8), {}),
        (short(memory_per_node=9), node("n1", 1, free_memory=8), {}),
        (short(whole_nodes=True), node("n1", 1, cpus=8, free_cpus=7), {}),
        (short(parts=()), node("n1", 1), {}),
        (short(), node("n1", 1, available=False), {}),
        (short(), node("n1", 1, reserved_from=HOUR + 100), {}),
        (short(), node("n1", 2, free=1), {}),
        (short(), node("n1", 1), {"passed_over": {"w"}}),
        (short(), node("n1", 1), {"handovers": {"other": ["n1"]}}),
        (short(), node("n1", 1), {"handovers": {"w": ["n9"]}}),
        (short(), node("n1", 1), {"ceilings": {"": 9000}}),
        (short(), node("n1", 1), {"settings": {"preempt": False}}),
        (short(), node("n1", 1), {"settings": {"max_preemptions_per_job": 0}}),
    ],
)
def test_nobody_is_evicted_for_nothing(job, host, options):
    assert evicted([short()], [running("r")], [node("n1", 1)]) == {"w": {"r"}}
    assert evicted([job], [running("r")], [host], **options) == {}


def test_free_gpus_on_different_nodes_are_not_room():
    started = [running("a", on={"n1": 1}), running("b", on={"n2": 2})]
    assert evicted([short(gpus=4)], started, [node("n1", free=3), node("n2", free=2)]) == {"w": {"a"}}


def test_a_job_that_strands_gpus_by_holding_the_cores_is_the_victim():
    started = [running("light", cpus=1), running("heavy", cpus=15)]
    assert evicted([short(cpus_per_node=4)], started, [node("n1", free=2, cpus=16)]) == {"w": {"heavy"}}


def test_the_cheapest_sufficient_victims_are_chosen():
    started = [running("big", on={"n1": 4}), running("a", on={"n2": 1}), running("b", on={"n2": 1})]
    started.append(running("two", on={"n2": 2}))
    nodes = [node("n1"), node("n2")]
    assert evicted([short(gpus=2)], started, nodes) == {"w": {"two"}}
    assert evicted([short(gpus=1)], started, nodes)["w"] in ({"a"}, {"b"})


def test_a_multi_node_victim_is_paid_for_once():
    started = [running("wide", on={"n1": 4, "n3": 4}), running("fixed", on={"n2": 4}, terms=None)]
    started += [running(name, on={"n4": 2}) for name in "ab"]
    nodes = [node("n1"), node("n2"), node("n3"), node("n4", available=False)]
    assert evicted([short(gpus=8, parts=(4, 4))], started, nodes) == {"w": {"wide"}}


def test_a_victim_with_two_gpu_types_on_a_node_frees_both():
    job = running("r", on={"n1": 2})
    job = job._replace(run=job.run._replace(slots=(Slot("n1", 1, "a100"), Slot("n1", 1, "v100"))))
    host = node("n1")._replace(gpus={"a100": 1, "v100": 1}, free_gpus={})
    assert evicted([short(gpus=2)], [job], [host]) == {"w": {"r"}}
    assert evicted([short(gpus=2, gpu_type="a100")], [job], [host]) == {}


def test_a_promoted_job_runs_safe_for_a_while():
    sched, job = scheduler("srtf"), running("r", start=3 * DAY)._replace(submit=0.0, eligible=0.0)
    found = [victims(plan(sched, now, [short(submit=now)], [job], [node("n1", 1)])) for now in (3.1 * DAY, 3.6 * DAY)]
    assert found == [{}, {"w": {"r"}}]


@st.composite
def clusters(draw):
    """Four nodes of four GPUs, partly filled."""
    free, started = dict.fromkeys(("n1", "n2", "n3", "n4"), 4), []
    for number in range(draw(st.integers(4, 14))):
        asked = draw(st.dictionaries(st.sampled_from(list(free)), st.integers(1, 4), min_size=1, max_size=2))
        if held := {name: min(gpus, free[name]) for name, gpus in asked.items() if free[name]}:
            started.append(running(f"r{number}", on=held, **draw(st.sampled_from([{}, {}, {"terms": None}]))))
            free |= {name: free[name] - gpus for name, gpus in held.items()}
    return started, free


PARTS = st.lists(st.integers(1, 4), min_size=1, max_size=3).map(lambda parts: tuple(sorted(parts, reverse=True)))


def fits(parts, free, leaving, names):
    room = {name: free[name] for name in names}
    for slot in (slot for job in leaving for slot in job.run.slots if slot.node in room):
        room[slot.node] += slot.gpus
    most = sorted(room.values(), reverse=True)
    return len(most) >= len(parts) and all(part <= gpus for part, gpus in zip(parts, most, strict=False))


@seeded(200)
@given(cluster=clusters(), asked=st.lists(PARTS, min_size=1, max_size=4), cap=st.integers(1, 16))
def test_evictions_suffice_never_overlap_and_keep_to_the_cap(cluster, asked, cap):
    started, free = cluster
    jobs = [short(number, sum(parts), parts=parts) for number, parts in enumerate(asked)]
    nodes = [node(name, free=gpus) for name, gpus in free.items()]
    evictions = plan(scheduler("srtf", max_preemptions_per_round=cap), HOUR, jobs, started, nodes).evictions
    leaving = [victim for eviction in evictions for victim in eviction.victims]
    taken = [name for eviction in evictions for name in eviction.nodes]
    assert len(set(leaving)) == len(leaving) <= cap
    assert len(set(taken)) == len(taken)
    assert all(victim.request.terms for victim in leaving)
    assert all(fits(one.job.request.parts, free, one.victims, one.nodes) for one in evictions)


@seeded(200)
@given(cluster=clusters(), parts=PARTS)
def test_a_job_evicts_exactly_when_that_makes_room_and_takes_no_victim_too_many(cluster, parts):
    started, free = cluster
    nodes = [node(name, free=gpus) for name, gpus in free.items()]
    evictions = plan(scheduler("srtf"), HOUR, [short(gpus=sum(parts), parts=parts)], started, nodes).evictions
    willing = [job for job in started if job.request.terms]
    assert bool(evictions) == (fits(parts, free, willing, free) and not fits(parts, free, (), free))
    for eviction in evictions:
        for spared in eviction.victims:
            others = [victim for victim in eviction.victims if victim is not spared]
            assert not all(
                fits((part,), free, others, [name]) for part, name in zip(parts, eviction.nodes, strict=True)
            )
