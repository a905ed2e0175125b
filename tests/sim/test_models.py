"""Small cases whose answers can be worked out on paper."""

import pytest

from slurm_gpu.policy.free import Host
from slurm_gpu.sim.cluster import parse_nodes
from slurm_gpu.sim.generate import generate
from slurm_gpu.sim.scenario import Site
from tests.sim.helpers import job, run, starts

BLOCKED = [job(0, 1000, 3), job(1, 100, 4), job(2, 2000, 1)]
LONG_AND_SHORT = [job(0, 10_000, 4, time_limit=20_000), job(1000, 100, 4, time_limit=200)]


def test_ideal_is_strict_unless_told_to_skip():
    assert starts(run(BLOCKED)) == [0, 1000, 1100]
    assert starts(run(BLOCKED, skip_blocked=True)) == [0, 2002, 2]


def test_ideal_preemption_waits_for_the_minimum_run_and_costs_a_restart():
    long, short = run([job(0, 10_000, 4), job(10, 100, 4)], policy="srtf", preempt_share=1)
    assert (short.end, long.end, long.preemptions, long.lost_gpu_seconds) == (700, 10_250, 1, 600)


def test_ideal_tiresias_preempts_at_the_moment_of_demotion():
    outcomes = run([job(0, 10_000, 4), job(10, 100, 4)], policy="tiresias", preempt_share=1)
    assert starts(outcomes)[1] == pytest.approx(18_000 / 4, abs=0.01)


def test_rounds_holds_gpus_for_whole_rounds():
    outcomes = run([job(65, 301, 4), job(70, 1, 4)], model="rounds", settings={"round_seconds": 300})
    assert [(outcome.stays[0].start, outcome.end) for outcome in outcomes] == [(300, 900), (900, 1200)]


def test_backfill_passes_a_blocked_job_only_where_limits_do_not_show_a_delay():
    def small_job_starts(its_limit, others_limit=1200):
        limits = (others_limit, others_limit, its_limit)
        jobs = [one._replace(time_limit=limit) for one, limit in zip(BLOCKED, limits, strict=True)]
        return starts(run(jobs, policy="fairshare", model="slurm"))[2]

    assert small_job_starts(None, None) == 15  # the first backfill pass
    assert small_job_starts(600) == 15
    assert small_job_starts(3000) > 1100


def test_fairshare_serves_the_lighter_user_first():
    jobs = [job(0, 1000, 4, user="ann"), job(1, 100, 4, user="ann"), job(2, 100, 4, user="bob")]
    assert starts(run(jobs, policy="fairshare", model="slurm")) == [1, 1103, 1002]
    assert starts(run(jobs, policy="fifo", model="slurm")) == [1, 1002, 1103]


def test_the_daemon_orders_nothing_until_its_next_round():
    jobs = [job(0, 40, 4), job(1, 99, 4, time_limit=9000), job(35, 99, 4, time_limit=100)]
    _, long, short = starts(run(jobs, policy="srtf", model="slurm"))
    assert long < short
    _, long, short = starts(run(jobs, policy="srtf", model="slurm", settings={"round_seconds": 2}))
    assert short < long


def test_in_blend_mode_fairshare_keeps_its_say():
    jobs = [job(0, 1000, 4, user="ann"), job(1, 100, 4, user="ann"), job(2, 100, 4, user="bob")]
    assert starts(run(jobs, policy="fifo", model="slurm", settings={"mode": "blend"})) == [1, 1103, 1002]


def test_a_live_eviction_costs_the_round_the_grace_and_the_restart():
    long, short = run(LONG_AND_SHORT, policy="srtf", model="slurm", preempt_share=1)
    assert long.stays[0].end == 1020 + 60  # GPUs are busy until the victim has left
    assert short.stays[0].start == 1082
    assert long.lost_gpu_seconds == 4 * (60 + 150)
    assert long.end == short.end + 1 + 150 + (10_000 - 1019)


def test_a_victim_that_ends_in_its_grace_time_is_not_run_again():
    jobs = [LONG_AND_SHORT[0]._replace(duration=1040), LONG_AND_SHORT[1]]
    long, short = run(jobs, policy="srtf", model="slurm", preempt_share=1)
    assert (long.end, long.preemptions, short.stays[0].start) == (1041, 0, 1043)


def test_an_eviction_is_called_off_if_the_job_starts_elsewhere():
    jobs = [job(0, 1040, 4, time_limit=1100), *LONG_AND_SHORT]
    assert [outcome.preemptions for outcome in run(jobs, "2x4", "srtf", "slurm", preempt_share=1)] == [0, 0, 0]


def test_a_full_gpu_type_blocks_no_other_for_long():
    jobs = [job(0, 5000, 4, gpu_type="b300")] * 100 + [job(10, 50, 4, gpu_type="b200")]
    assert run(jobs, "1x4:b300,1x4:b200", "tiresias", "slurm")[-1].wait <= 30


@pytest.mark.parametrize("policy", ["tiresias", "adaptive"])
def test_a_wide_job_gets_through_an_endless_stream_of_small_ones(policy):
    stream = [job(900 * n, 3000 + n % 7 * 80, 2, user=f"u{n % 50}", time_limit=3600) for n in range(500)]
    heavy = [job(0, 40_000, 8, user="ann", time_limit=43_200), job(1, 40_000, 8, user="ann", time_limit=43_200)]
    outcomes = run(sorted(heavy + stream, key=lambda one: one.submit), "2x4", policy, "slurm")
    assert max(outcome.wait for outcome in outcomes if outcome.job.gpus == 8) < 2 * 86400 + 2 * 3600


def test_slow_gpus_types_and_spreading_stretch_a_job():
    hosts = [Host("a", "", 2, slowdowns={"a": [1.0, 1.5]}), Host("b", "", 2, "old", speed=0.5)]
    assert run([job(0, 100, 2, job_class="a")], hosts)[0].end == 150
    assert run([job(0, 100, 2, gpu_type="old")], hosts)[0].end == 200
    spread = run([job(0, 100, 1), job(0, 100, 2)], "2x2", placement="first-fit", spread_penalty=2)
    assert spread[1].end == 200


def test_without_stickiness_a_spread_job_is_drawn_together():
    jobs = [job(0, 100, 1), job(0, 1000, 2)]
    ends = [run(jobs, "2x2", placement="first-fit", spread_penalty=2, sticky=sticky)[1].end for sticky in (True, False)]
    assert ends == [2000, 1050]


def test_optimus_really_resizes():
    [alone] = run([job(0, 1000, 1, model="m")], policy="optimus", speedups={"m": [1, 2, 2.5, 2.4]})
    assert (alone.end, alone.stays[0].gpus) == (400, 3)
    settings, curve = {"round_seconds": 100}, {"m": [1, 2, 3, 4]}
    jobs = [job(0, 4000, model="m"), job(100, 100, model="m")]
    first, _ = run(jobs, policy="optimus", model="rounds", settings=settings, speedups=curve)
    assert [stay.gpus for stay in first.stays] == [4, 3, 4]


def test_skipping_quiet_rounds_barely_changes_the_result():
    jobs = [one._replace(duration=one.duration / 20) for one in generate(250, 20, parse_nodes("4x4")).jobs]
    waits = [
        sum(outcome.wait for outcome in run(jobs, "4x4", "tiresias", "slurm", site=Site(quiet_rounds=rounds)))
        for rounds in (1, 10)
    ]
    assert waits[0] > 250 * 600
    assert waits[1] == pytest.approx(waits[0], rel=0.05)
