"""The front, the ladder and admission, as a round's plan shows them."""

from hypothesis import given
from hypothesis import strategies as st

from slurm_gpu.policy.front import ARRAY_TASKS_RAISED
from slurm_gpu.policy.ladder import OUR_VALUES, assign_rungs, blending_ladder, leading_ladder
from tests.policy.builders import (
    DAY,
    HOUR,
    LADDER,
    node,
    order,
    plan,
    requeued,
    running,
    scheduler,
    seeded,
    teach,
    victims,
    waiting,
)


def applied(current, made):
    return {job_id: value for job_id, value in (current | {w.job_id: w.value for w in made.writes}).items() if value}


@seeded(80)
@given(
    queues=st.lists(st.lists(st.integers(0, 40), unique=True, max_size=30), min_size=1, max_size=4),
    budget=st.integers(1, 30),
)
def test_writes_stay_in_budget_and_settle_on_the_order(queues, budget):
    sched, current = scheduler("srtf", front_jobs=12, writes_per_round=budget), {}
    for queue in queues:
        jobs = [waiting(number, time_limit=60.0 + place) for place, number in enumerate(queue)]
        for _ in range(30):
            made = plan(sched, 0, jobs, current=current)
            current = applied(current, made)
            assert len(made.writes) <= budget
            assert len(current) <= 12
        assert not made.writes
        assert sorted(current, key=current.get, reverse=True) == [str(number) for number in queue[:12]]
        assert len(set(current.values())) == len(current)


@seeded(60)
@given(noise=st.integers(0, 10**7), limit=st.integers(1000, 2 * 10**9))
def test_ladders_rise_within_their_limit_on_our_own_values(noise, limit):
    for ladder in (leading_ladder(noise, limit), blending_ladder(limit)):
        assert list(ladder) == sorted(set(ladder))
        assert OUR_VALUES.issuperset(ladder)
        assert ladder[-1] <= limit


def test_a_new_leader_moves_nobody_else():
    before = assign_rungs(["a", "b", "c"], LADDER, {})
    after = assign_rungs(["new", "a", "b", "c"], LADDER, before)
    assert after.pop("new") > before["a"]
    assert after == before


def test_a_flood_does_not_bury_another_users_new_job():
    flood = [waiting(number, "ann", submit=number) for number in range(2000)]
    assert order(scheduler(), 3000, [*flood, waiting("new", "bob", submit=2999)])[0] == "new"


def test_only_a_few_tasks_of_an_array_are_raised():
    tasks = [waiting(f"7_{number}", array="7") for number in range(30)]
    assert len(order(scheduler(), 1, tasks)) == ARRAY_TASKS_RAISED


def test_nice_orders_a_users_own_jobs_and_tier_outranks_everything():
    sched = scheduler("srtf")
    jobs = [waiting("nice", nice=5, time_limit=1.0), waiting("plain", time_limit=9.0), waiting("urgent", "bob", tier=1)]
    assert order(sched, 0, jobs) == ["urgent", "plain", "nice"]


def test_values_stay_under_a_job_that_an_admin_put_ahead():
    made = plan(scheduler(), 0, [waiting(number) for number in range(5)], ceilings={"": 50_000})
    assert len(made.writes) == 5
    assert max(write.value for write in made.writes) <= 50_000


def test_a_starving_wide_job_rises_to_the_top_and_stays_there():
    sched = scheduler()
    now = teach(sched, "ann", 10 * DAY, 1)
    wide = waiting("wide", "ann", 16, submit=now, parts=(8, 8))
    firsts = [
        order(sched, now + d * DAY, [wide, waiting("small", "bob", submit=now + d * DAY)])[0] for d in (1, 2, 3, 9)
    ]
    assert firsts == ["small", "wide", "wide", "wide"]


def test_time_spent_held_earns_no_promotion():
    sched = scheduler()
    now = teach(sched, "ann", 10 * DAY, 1)
    assert order(sched, now, [waiting(1, "ann")._replace(eligible=now), waiting(2, "bob", submit=now)]) == ["2", "1"]


def test_an_old_flood_is_promoted_one_job_at_a_time_with_a_pause():
    sched = scheduler()
    now = teach(sched, "ann", 10 * DAY, 1)
    flood, fresh = [waiting(number, "ann") for number in range(3)], waiting("new", "bob", submit=now)
    assert order(sched, now, [*flood, fresh]) == ["0", "new", "1", "2"]
    sched.observe(running(0, "ann", now)._replace(submit=0.0, eligible=0.0), now)
    assert order(sched, now + 60, [*flood[1:], fresh]) == ["new", "1", "2"]
    assert order(sched, now + 6 * HOUR, [*flood[1:], fresh]) == ["1", "new", "2"]


def test_a_full_gpu_type_does_not_crowd_another_out_of_the_front():
    crowd = [waiting(number, gpu_type="b300") for number in range(500)]
    assert "late" in order(scheduler("fifo"), 10, [*crowd, waiting("late", gpu_type="b200", submit=9)])


def test_jobs_past_the_admission_limit_are_not_raised():
    jobs = [waiting(number, f"user{number}", 2, submit=number) for number in range(5)]
    cluster = {"started": [running("r", on={"n1": 4})], "nodes": [node("n1"), node("n2", free=4)]}
    # 1.2 x 8 GPUs is 9.6: with 4 running, the third job is tested at 8 and the fourth at 10.
    assert order(scheduler("fifo", admission_factor=1.2), 10, jobs, **cluster) == ["0", "1", "2"]
    assert len(order(scheduler("fifo"), 10, jobs, **cluster)) == 5


def test_jobs_past_the_admission_limit_evict_nobody():
    jobs = [waiting("long", gpus=4, submit=1), waiting("short", gpus=4, submit=2, time_limit=60.0)]
    cluster = {"started": [running("r", on={"n1": 4})], "nodes": [node("n1")]}
    assert victims(plan(scheduler("srtf"), HOUR, jobs, **cluster)) == {"short": {"r"}}
    assert victims(plan(scheduler("srtf", admission_factor=1.2), HOUR, jobs, **cluster)) == {}


def test_admission_is_by_pool_and_gpu_type():
    nodes = [node("n1", gpu_type="b300"), node("n2", free=4, gpu_type="b200"), node("n3", free=4, pool="other")]
    crowd = [waiting(number, gpus=4, gpu_type="b300") for number in range(50)]
    late = [
        waiting("b200", gpu_type="b200", submit=5),
        waiting("any", submit=5),
        waiting("other", pool="other", submit=5),
    ]
    started = [running("r", on={"n1": 4}, gpu_type="b300")]
    front = order(scheduler("fifo", admission_factor=1.2), 10, crowd + late, started=started, nodes=nodes)
    assert set(front) == {"0", "b200", "any", "other"}


def test_a_job_that_has_run_stays_admitted():
    sched, job = scheduler("fifo", admission_factor=0.5), running(1)
    sched.observe(job, 5)
    cluster = {"started": [running("r", on={"n1": 4})], "nodes": [node("n1")]}
    assert order(sched, 20, [requeued(job, 10), waiting(2)], **cluster) == ["1"]
