"""Results that other simulators gave on public traces."""

import csv

import pytest

from slurm_gpu.policy.ordering import Las
from slurm_gpu.policy.registry import ORDERINGS
from tests.sim.helpers import TRACES, needs_traces, runs

pytestmark = needs_traces
BLOX = ("--nodes=32x4", "--model=rounds")


class BloxLas(Las):
    """Blox's leaves out the number of GPUs."""

    def rank(self, job, now):
        return self.ledger.job_seconds(job, now)


def ends(path):
    with path.open() as file:
        return {row["job_id"]: float(row["end_s"]) for row in csv.DictReader(file)}


def test_every_end_time_equals_bloxs(tmp_path):
    runs(TRACES / "blox/jobs_1gpu.csv", *BLOX, "--policy=las", f"--jobs-out={tmp_path}/jobs.csv")
    assert ends(tmp_path / "jobs.csv") == ends(TRACES / "blox/blox_1gpu_Las.csv")


def test_bloxs_philly_list():
    found = runs(TRACES / "blox/jobs_philly.csv", *BLOX, "--policy=fifo,srtf,las")
    assert [run["mean_jct_s"] for run in found] == pytest.approx([132_466.7, 33_303.5, 34_456], abs=0.5)


def test_bloxs_load_based_admission(monkeypatch):
    monkeypatch.setitem(ORDERINGS, "blox-las", BloxLas)
    found = runs(TRACES / "blox/jobs_burst.csv", *BLOX, "--policy=blox-las", "--admission=all,1.2x,1.4x")
    assert [run["mean_jct_s"] for run in found] == pytest.approx([13_993.5, 13_875.0, 13_942.5], abs=0.1)


def waits(trace, *options):
    cluster = f"--cluster={TRACES}/{trace}.cluster.csv"
    return [run["mean_wait_s"] for run in runs(TRACES / f"{trace}.csv", cluster, "--model=ideal", *options)]


def test_venus_in_strict_order():
    assert waits("venus", "--policy=fifo,sjf") == pytest.approx([53_951, 9_326], abs=1)


def test_theta_with_skipping_and_preemption():
    found = waits("theta-early", "--skip-blocked", "--policy=fifo,fairshare,qssf,oracle")
    assert found == pytest.approx([2877, 2622, 2223, 1574], rel=0.01)
    paper = ("--set=owner=none", "--set=queue_thresholds=[18000]")
    found = waits("theta-early", "--skip-blocked", "--preempt", "--policy=tiresias,oracle", *paper)
    assert found == pytest.approx([1179, 984], rel=0.1)


@pytest.mark.parametrize("name", ["helios", "philly"])
def test_traces_as_published(name):
    assert runs(TRACES / f"as-published/{name}.csv", "--nodes=32x8", "--policy=fairshare")[0]["jobs"] == 300


def test_pal_and_pm_first_beat_packed_on_the_papers_workload():
    varied = (f"--variability={TRACES}/pal/variability.csv", "--spread-penalty=1.7", "--placement=packed,pm-first,pal")
    found = runs(TRACES / "pal/workload-1.csv", "--nodes=16x4", "--model=rounds", "--policy=fifo", *varied)
    packed, pm_first, pal = (run["mean_jct_s"] for run in found)
    assert pal < pm_first < packed
