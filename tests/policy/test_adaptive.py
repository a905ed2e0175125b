import json
import math

import pytest

from slurm_gpu.policy.forecast import Forecast
from tests.policy.builders import DAY, HOUR, node, order, plan, running, scheduler, teach, victims, waiting


def taught(**settings):
    """Ann's jobs take a minute and Bob's five hours."""
    sched = scheduler("adaptive", **settings)
    return sched, teach(sched, "ann", 60, 30, teach(sched, "bob", 5 * HOUR, 10))


def test_it_is_tiresias_until_it_has_history():
    plans = []
    for policy in ("adaptive", "tiresias"):
        sched = scheduler(policy)
        now = teach(sched, "ann", 2000, 25)
        jobs = [waiting(1, "ann", submit=now), waiting(2, "bob", 4, submit=now + 1)]
        plans.append(plan(sched, now + HOUR, jobs, [running("r", "ann", now, {"n1": 4})], [node("n1")]))
    assert plans[0] == plans[1]
    assert victims(plans[0]) == {"2": {"r"}}


def test_a_known_short_job_goes_first_and_a_stranger_in_between():
    sched, now = taught()
    jobs = [waiting(user, user, submit=now) for user in ("bob", "eve", "ann")]
    assert order(sched, now, jobs) == ["ann", "eve", "bob"]


def test_names_and_time_limits_tell_one_owners_jobs_apart():
    sched = scheduler("adaptive")
    now = 0.0
    for _ in range(20):
        now = teach(sched, "ann", 60, 1, teach(sched, "ann", HOUR, 1, now, family="train"), family="test")
    jobs = [waiting(name, submit=now, family=name) for name in ("train", "test")]
    assert order(sched, now, [*jobs, waiting("capped", submit=now, family="train", time_limit=5.0)]) == [
        *("capped", "test", "train")
    ]


def test_jobs_that_are_still_running_count_against_a_history_of_short_ones():
    sched, now = taught()
    before = sched.ordering.rank(waiting(1, "ann", submit=now), now)
    for number in range(8):
        sched.observe(running(f"r{number}", "ann", now), now)
    now += 2 * HOUR
    assert sched.ordering.rank(waiting(1, "ann", submit=now), now) > 20 * before


def test_a_restart_does_not_count_a_running_job_again():
    (sched, now), copy = taught(), scheduler("adaptive")
    job = running("r", "ann", now)
    sched.observe(job, now)
    sched.ordering.rank(job, now + HOUR)
    saved = json.loads(json.dumps(sched.dump()))
    copy.ledger.restore(saved["ledger"])
    copy.ordering.restore(saved["learned"])
    copy.observe(job, now + HOUR)
    copy.ordering.rank(job, now + HOUR)
    assert json.loads(json.dumps(copy.ordering.dump())) == saved["learned"]


def test_a_long_job_overtakes_new_short_ones_once_it_has_waited():
    sched, now = taught(promote_after_seconds=math.inf)
    wide = waiting("wide", "bob", 16, submit=now)
    later = [now + hours * HOUR for hours in (1, 48, 500)]
    assert [order(sched, time, [wide, waiting("new", submit=time)])[0] for time in later] == ["new", "wide", "wide"]


def test_a_multi_node_job_stands_first_only_where_slurm_would_keep_no_nodes_for_it():
    sched, now = taught()
    now = teach(sched, "bob", 5 * HOUR, 10, now, on={"n1": 16})
    for limit, first in ((None, "wide"), (DAY, "narrow")):
        wide = waiting("wide", "bob", 16, submit=now, parts=(4, 4, 4, 4), time_limit=limit)
        assert order(sched, now, [waiting("narrow", "bob", submit=now, time_limit=limit), wide])[0] == first


def test_after_equal_long_waits_the_lighter_owner_goes_first_whatever_the_forecast():
    sched, now = taught(promote_after_seconds=math.inf)
    now = teach(sched, "ann", 60, 300, now, on={"n1": 64})
    jobs = [waiting(user, user, submit=now) for user in ("ann", "bob")]
    assert [order(sched, now + wait, jobs)[0] for wait in (0, 3 * DAY)] == ["ann", "bob"]


@pytest.mark.parametrize(("setting", "expected"), [(0.0, False), (DAY, True)])
def test_promotion_waits_longer_among_long_jobs_unless_the_admin_has_set_it(setting, expected):
    sched = scheduler("adaptive", promote_after_seconds=setting)
    now = teach(sched, "ann", 7 * DAY, 30)
    job = waiting(1, submit=now)
    order(sched, now + 3 * DAY, [job])
    assert sched.ledger.is_due_promotion(job, now + 3 * DAY) == expected


def test_one_long_wide_job_is_evicted_rather_than_several_narrow_ones():
    sched, now = taught()
    started = [running("wide", "bob", now, {"n1": 4}), *(running(name, "bob", now, {"n2": 1}) for name in "abcd")]
    made = plan(sched, now + HOUR, [waiting("w", "ann", 4, submit=now + HOUR)], started, [node("n1"), node("n2")])
    assert victims(made) == {"w": {"wide"}}


def test_like_jobs_do_not_evict_each_other():
    sched, now = taught()
    jobs = [waiting("w", "bob", submit=now + HOUR, terms=running("r").request.terms)]
    assert victims(plan(sched, now + HOUR, jobs, [running("r", "bob", now)], [node("n1", 1)])) == {}


def test_explain_says_what_was_predicted_and_from_what():
    sched, now = taught()
    sentence = sched.ordering.explain(waiting(1, "bob", submit=now), now)
    assert sentence.startswith("It is predicted to need about 0")
    assert "its owner's jobs of this name, size and time limit" in sentence
    assert sentence.count(".") == 1
    assert "going by all jobs" in sched.ordering.explain(waiting(1, "eve", 3, submit=now), now)
    assert "as by tiresias" in scheduler("adaptive").ordering.explain(waiting(1), 0)


def test_the_model_stays_small_whatever_names_users_choose():
    sched, now = taught()
    for number in range(Forecast.MOST_KINDS + 200):
        now = teach(sched, "eve", 1, 1, now, family=f"{number:x}" * 500)
    assert len(json.dumps(sched.ordering.dump())) < 700_000
    assert len(sched.ordering.forecast.histories) == Forecast.MOST_KINDS
