from collections import defaultdict
from itertools import pairwise

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from slurm_gpu.policy.free import members
from slurm_gpu.policy.registry import ORDERINGS, PLACEMENTS
from slurm_gpu.policy.round import Scheduler
from slurm_gpu.sim.cluster import parse_nodes
from slurm_gpu.sim.generate import generate
from tests.policy.builders import seeded
from tests.sim.helpers import job, run

NODES = "2x4:a100,1x2:v100"
JOBS = st.lists(
    st.builds(
        job,
        st.integers(0, 3000),
        st.sampled_from([0, 1, 45.5, 300, 700, 2000, 9000]),
        st.sampled_from([1, 1, 2, 3, 4, 6, 8]),
        user=st.sampled_from(["ann", "bob", ""]),
        time_limit=st.sampled_from([None, 600, 10_000]),
        gpu_type=st.sampled_from(["", "", "a100"]),
        array=st.sampled_from(["", "7"]),
    ),
    min_size=5,
    max_size=45,
).map(lambda jobs: sorted(jobs, key=lambda one: one.submit))
SCENARIOS = st.fixed_dictionaries(
    {
        "policy": st.sampled_from(sorted(ORDERINGS)),
        "placement": st.sampled_from(sorted(PLACEMENTS)),
        "sticky": st.sampled_from([None, True, False]),
        "skip_blocked": st.booleans(),
        "preempt_share": st.sampled_from([1, 1, 0.5, 0]),
        "seed": st.integers(0, 3),
        "settings": st.fixed_dictionaries(
            {
                "round_seconds": st.sampled_from([30, 300]),
                "admission_factor": st.sampled_from([0, 0, 1.2]),
                "min_run_seconds": st.sampled_from([0, 100, 600]),
                "default_grace_seconds": st.sampled_from([0, 60]),
                "writes_per_round": st.sampled_from([500, 2]),
                "mode": st.sampled_from(["lead", "blend"]),
                "queue_thresholds": st.just((500.0, 5000.0)),
            }
        ),
    }
)


@pytest.mark.parametrize("model", ["slurm", "ideal", "rounds"])
@seeded(150)
@given(jobs=JOBS, scenario=SCENARIOS)
def test_no_gpu_is_double_booked_work_is_conserved_and_a_seed_repeats(model, jobs, scenario):
    elastic = scenario["policy"] == "optimus"
    if model == "slurm":
        assume(not elastic)
        scenario = scenario | {"sticky": None}
    outcomes = run(jobs, NODES, model=model, **scenario)
    assert outcomes == run(jobs, NODES, model=model, **scenario)
    assert len(outcomes) == len(jobs)
    hosts, bookings = parse_nodes(NODES), defaultdict(list)
    for outcome in outcomes:
        assert outcome.stays[0].start >= outcome.job.submit
        for stay in outcome.stays:
            gpus = [(node, gpu) for node, held in stay.allocation for gpu in members(held)]
            assert len(gpus) == stay.gpus
            assert all(
                gpu < hosts[node].gpus and outcome.job.gpu_type in ("", hosts[node].gpu_type) for node, gpu in gpus
            )
            for gpu in gpus:
                bookings[gpu].append((stay.start, stay.end))
        if not elastic:
            held = sum((stay.end - stay.start) * stay.gpus for stay in outcome.stays)
            spare = (held - outcome.lost_gpu_seconds) / outcome.job.gpus - outcome.job.duration
            assert -1e-3 < spare < (scenario["settings"]["round_seconds"] if model == "rounds" else 1e-3)
    assert all(before[1] <= after[0] for own in bookings.values() for before, after in pairwise(sorted(own)))


@seeded(40)
@given(jobs=JOBS, policy=st.sampled_from(["fifo", "las", "qssf", "sjf"]))
def test_no_gpu_idles_while_a_one_gpu_job_waits(jobs, policy):
    outcomes = run(jobs, NODES, policy, skip_blocked=True)
    for outcome in outcomes:
        if outcome.wait > 0 and outcome.job.gpus == 1 and not outcome.job.gpu_type:
            moment = outcome.job.submit + outcome.wait / 2
            assert sum(stay.gpus for other in outcomes for stay in other.stays if stay.start <= moment < stay.end) == 10


def plans_of(jobs, policy, preempt_share, monkeypatch):
    made, plan = [], Scheduler.plan
    with monkeypatch.context() as patch:
        patch.setattr(Scheduler, "plan", lambda *a, **k: made.append((a[1].time, result := plan(*a, **k))) or result)
        outcomes = run(jobs, "2x4", policy, "slurm", preempt_share=preempt_share)
    return outcomes, [
        (time, [one.id for one in plan.front], plan.writes, [[v.id for v in e.victims] for e in plan.evictions])
        for time, plan in made
    ]


@pytest.mark.parametrize("preempt_share", [0, 1])
@pytest.mark.parametrize(("policy", "peeks"), [("adaptive", False), ("qssf", False), ("oracle", True)])
def test_a_jobs_true_duration_changes_no_decision_before_it_ends(policy, peeks, preempt_share, monkeypatch):
    jobs = [one._replace(duration=one.duration / 12) for one in generate(110, 8, parse_nodes("2x4"), seed=2).jobs]
    outcomes, plans = plans_of(jobs, policy, preempt_share, monkeypatch)
    queued = [index for index in range(70, 110) if outcomes[index].stays[0].start > jobs[index].submit + 60]
    changed = min(queued, key=lambda index: jobs[index].duration)
    jobs[changed] = jobs[changed]._replace(duration=jobs[changed].duration * 3 + 50_000)
    _, other_plans = plans_of(jobs, policy, preempt_share, monkeypatch)
    before, other = ([plan for plan in own if plan[0] < outcomes[changed].end] for own in (plans, other_plans))
    assert any(str(changed) in plan[1] for plan in before)
    assert (before != other) == peeks
