import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_gpu.model import State
from tests.policy.builders import DAY, ended, requeued, running, scheduler, seeded, waiting


def ledger(**changes):
    return scheduler(**{"preemptible_discount": 0.0} | changes).ledger


@seeded(60)
@given(looks=st.lists(st.floats(100, 5000), max_size=20))
def test_totals_do_not_depend_on_when_or_how_often_we_look(looks):
    book, job = ledger(half_life_seconds=1000.0), running(1, start=100, on={"n1": 4})
    for now in sorted(looks):
        book.observe(job, now)
    assert [book.observe(ended(job, 5000), now) for now in (5010, 5020)] == [True, False]
    decay = math.log(2) / 1000
    assert book.job_service(job, 6000) == 4 * 4900
    assert book.owner_service(job.request, 6000) == pytest.approx(4 / decay * (1 - math.exp(-decay * 4900)) / 2)


def test_service_and_arrival_carry_across_a_requeue():
    book, job = ledger(), running(1, start=10)
    book.observe(job, 50)
    again = requeued(job, 110)
    book.observe(again, 120)
    book.observe(again._replace(state=State.RUNNING, run=job.run._replace(start=500)), 530)
    assert (book.job_seconds(job, 530), book.arrival(again), book.records["1"].waited) == (130, 10, 390)


def test_a_reused_id_starts_from_nothing():
    book = ledger()
    book.observe(ended(running(1), 100), 100)
    book.observe(running(1, "bob", start=9000), 9010)
    assert book.job_service(waiting(1), 9010) == 10


def test_suspension_is_free_and_types_are_weighted():
    book, job = ledger(gpu_weights={"h100": 2.0}), running(1, on={"n1": 2}, gpu_type="h100")
    book.observe(job, 10)
    book.observe(job._replace(run=job.run._replace(suspended=40)), 100)
    assert book.job_service(job, 100) == 60 * 2 * 2


def test_a_vanished_job_stops_being_charged_and_is_then_forgotten():
    book, job = ledger(), running(1)
    book.observe(job, 100)
    book.forget_missing((), 130)
    assert book.job_service(job, 200) == 100
    book.forget_missing((), 400 * DAY)
    assert (book.records, book.owners) == ({}, {})


def test_the_discount_lasts_only_while_the_job_can_be_evicted():
    book = ledger(preemptible_discount=0.5, min_run_seconds=100.0, half_life_seconds=1e9, max_preemptions_per_job=1)
    willing, unwilling = running(1, "ann"), running(2, "bob", terms=None)
    for job in (willing, unwilling):
        book.observe(job, 300)
    book.records["1"].evictions = 1
    book.observe(willing, 400)
    assert book.owner_service(willing.request, 400) == pytest.approx(100 + 200 / 2 + 100)
    assert book.owner_service(unwilling.request, 400) == pytest.approx(400)


@pytest.mark.parametrize(("owner", "charged"), [("user", 0), ("account", 100), ("none", 0)])
def test_whose_service_counts(owner, charged):
    book = ledger(owner=owner, half_life_seconds=1e9)
    book.observe(running(1, "ann", account="lab"), 100)
    assert book.owner_service(waiting(2, "bob", account="lab").request, 100) == pytest.approx(charged)


def test_a_restored_ledger_charges_nothing_twice():
    book, copy, job = ledger(), ledger(), running(1, start=3 * DAY)._replace(submit=0.0, eligible=0.0)
    book.observe(job, 3 * DAY + 50)
    copy.restore(json.loads(json.dumps(book.dump())))
    for each in (book, copy):
        each.observe(ended(job, 3 * DAY + 80), 3 * DAY + 90)
    assert copy.dump() == book.dump()
    assert copy.job_service(job, 4 * DAY) == 80
