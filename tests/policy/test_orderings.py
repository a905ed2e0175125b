import json
import math
from importlib.metadata import EntryPoint, EntryPoints

import pytest

from slurm_gpu.errors import UserError
from slurm_gpu.policy.optimus import Stretchable
from slurm_gpu.policy.registry import ORDERINGS, find_ordering
from tests.policy.builders import HOUR, order, requeued, running, scheduler, teach, waiting

LIVE = [name for name, policy in ORDERINGS.items() if not policy.needs_durations and name != "fairshare"]


def test_las_counts_any_difference_and_tiresias_only_a_whole_queue():
    jobs = [waiting(1, "ann", submit=1), waiting(2, "bob", submit=2)]
    found = {}
    for policy in ("fifo", "las", "tiresias"):
        for seconds in (100, 20_000):
            sched = scheduler(policy)
            found[policy, seconds] = order(sched, teach(sched, "ann", seconds, 1, terms=None), jobs)[0]
    assert [key for key, first in found.items() if first == "2"] == [
        ("las", 100),
        ("las", 20_000),
        ("tiresias", 20_000),
    ]


def test_without_the_owner_term_las_is_arrival_order():
    sched = scheduler("las", owner="none")
    assert (
        order(sched, teach(sched, "ann", 20_000, 1), [waiting(1, "ann", submit=1), waiting(2, "bob", submit=2)])[0]
        == "1"
    )


def test_within_a_tiresias_queue_a_job_that_has_started_goes_first():
    sched, job = scheduler(owner="none"), running(1, start=50)
    sched.observe(job, 60)
    sched.observe(again := requeued(job, 70), 70)
    assert order(sched, 80, [waiting(2, submit=0), again]) == ["1", "2"]


def test_the_promote_knob_returns_a_job_to_the_first_queue_and_restarts_its_count():
    sched, job = scheduler(owner="none", queue_thresholds=(100.0,), promote_ratio=2.0), running(1)
    sched.observe(job, 10)
    sched.observe(again := requeued(job, 200), 200)
    assert [sched.ordering.rank(again, now) for now in (599, 600)] == [1, 0]
    sched.observe(resumed := running(1, start=700)._replace(restarts=1, submit=200), 700)
    assert [sched.ordering.rank(resumed, now) for now in (799, 800)] == [0, 1]


def test_gittins_index():
    sched = scheduler("tiresias-gittins", owner="none", queue_thresholds=(1000.0,))
    teach(sched, "ann", 5000, 1, teach(sched, "ann", 600, 3))
    assert sched.ordering.index(0, 1000) == 3 / (3 * 600 + 1000)
    assert sched.ordering.index(500, 1000) == 3 / (3 * 100 + 1000)
    nearly_done = running(1, start=10_000)
    sched.observe(nearly_done, 10_500)
    assert sched.ordering.rank(nearly_done, 10_500) < sched.ordering.rank(waiting(2), 10_500) < 1


def test_live_srtf_goes_by_what_is_left_of_the_time_limit():
    sched, job = scheduler("srtf"), running(1, time_limit=2 * HOUR)
    sched.observe(job, 10)
    sched.ledger.records["1"].evictions = 1
    sched.observe(again := requeued(job, 1.5 * HOUR), 1.5 * HOUR)
    jobs = [waiting(2), waiting(3, time_limit=HOUR), again, waiting(4, time_limit=60.0)]
    assert order(sched, 2 * HOUR, jobs) == ["4", "1", "3", "2"]


def test_a_job_that_requeues_itself_at_its_limit_does_not_look_finished():
    sched, job = scheduler("srtf"), running(1, time_limit=HOUR)
    sched.observe(job, 10)
    sched.observe(again := requeued(job, HOUR), HOUR)
    assert sched.ordering.rank(again, HOUR) == HOUR


def test_qssf_falls_back_from_name_to_user_to_size():
    sched = scheduler("qssf")
    now = teach(sched, "ann", 1000, 1, teach(sched, "ann", 100, 1, family="test"), family="train")
    now = teach(sched, "bob", 4000, 1, now)
    asked = [("ann", "test", 1), ("ann", "new", 1), ("eve", "", 1), ("eve", "", 2)]
    ranks = [sched.ordering.rank(waiting(1, user, gpus, family=name), now) for user, name, gpus in asked]
    assert ranks == pytest.approx([100, 550, 1700, 3400])


def test_optimus_gives_each_gpu_where_it_saves_most():
    allot = scheduler("optimus").ordering.allot
    scales, flat = Stretchable(100, [1, 2, 3, 4]), Stretchable(900, [1, 1.01, 0.9])
    assert [allot([flat, scales], gpus) for gpus in (1, 2, 4, 100)] == [[0, 1], [1, 1], [1, 3], [2, 4]]


@pytest.mark.parametrize("policy", LIVE)
def test_what_is_learned_survives_the_state_file(policy):
    sched, copy = scheduler(policy), scheduler(policy)
    now = teach(sched, "bob", 5000, 20, teach(sched, "ann", 50, 20))
    saved = json.loads(json.dumps(sched.dump(), allow_nan=False))
    copy.ledger.restore(saved["ledger"])
    copy.ordering.restore(saved["learned"])
    for job in (waiting(1, "ann", submit=now, time_limit=HOUR), waiting(2, "bob", submit=now)):
        assert copy.ordering.rank(job, now) == pytest.approx(sched.ordering.rank(job, now), rel=1e-2)
        assert copy.ordering.explain(job, now).endswith(".")


@pytest.mark.parametrize("policy", ["sjf", "oracle", "optimus"])
def test_the_daemon_refuses_a_policy_that_needs_true_durations(policy):
    with pytest.raises(UserError, match="true duration"):
        find_ordering(policy, live=True)


def test_a_misspelt_policy_gets_a_suggestion():
    with pytest.raises(UserError, match="did you mean tiresias"):
        find_ordering("tiresais")


def test_a_broken_plugin_is_named(monkeypatch):
    broken = EntryPoints([EntryPoint("mine", "no_such_module:Mine", "slurm_gpu.ordering")])
    monkeypatch.setattr("importlib.metadata.entry_points", lambda group: broken)
    with pytest.raises(UserError, match="cannot load the policy 'mine' from no_such_module:Mine"):
        find_ordering("mine")


def test_promotion_can_be_turned_off():
    sched = scheduler("las", promote_after_seconds=math.inf)
    now = teach(sched, "ann", 1e6, 1)
    assert order(sched, now, [waiting(1, "ann"), waiting(2, "bob", submit=now)]) == ["2", "1"]
