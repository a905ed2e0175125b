import csv
import re
import sys
from pathlib import Path

import pytest

from slurm_gpu.sim.charts import mean_in_steps
from tests.sim.helpers import command, refusal, runs

HOSTILE = "=<script>alert(1)</script>$x^$\x1b[2J"
SMALL = ("--jobs=60", "--nodes=2x4")


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "trace.csv"
    rows = ["10,1000,1000,4,ann", "11,1001,5000,4,bob", f"12,1002,100,4,{HOSTILE}", "13,1003,9,99,bob"]
    path.write_text("\n".join(["job_id,submit_s,duration_s,gpus,user", *rows]))
    return path


def test_the_table_names_the_model_and_counts_what_was_left_out(trace):
    output = command(trace, "--nodes=1x4").stdout
    assert "slurm in lead mode" in output
    assert re.search(r"^fairshare +3 .* 1\.00x$", output, re.MULTILINE)
    assert "Skipped: 1 too big for the cluster." in output
    assert "blend mode" in command(trace, "--nodes=1x4", "--mode=blend").stdout


def test_json_and_a_tracked_window(trace):
    [run] = runs(trace, "--nodes=1x4", "--model=ideal", "--policy=sjf", "--track=11-12")
    expected = {"policy": "sjf", "jobs": 2, "mean_jct_s": 3598.5, "mean_wait_s": 1048.5, "p99_wait_s": 1099}
    assert run.items() >= (expected | {"max_wait_s": 1099, "preemptions": 0}).items()


def test_jobs_out_keeps_the_traces_ids_and_clock_and_holds_no_formula(trace, tmp_path):
    runs(trace, "--nodes=1x4", "--model=ideal", "--policy=fifo", f"--jobs-out={tmp_path}/out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [(row["job_id"], row["end_s"]) for row in rows] == [("10", "2000"), ("11", "7000"), ("12", "7100")]
    assert rows[2]["user"].startswith("'=")


def test_the_report_is_one_offline_page_on_which_names_stay_text(trace, tmp_path):
    runs(trace, "--nodes=1x4", "--policy=sjf", "--load=1", "--load=2", f"--report={tmp_path}/r.html")
    page = (tmp_path / "r.html").read_text()
    assert "<h1>With sjf jobs wait 3.3x less than under stock Slurm" in page
    assert page.count("<svg") == 7
    assert "&lt;script&gt;" in page
    assert not re.search(r"<script|<link|src=|href=\"[^#]|\x1b", page)


def test_the_report_says_so_when_a_policy_loses(tmp_path):
    path = tmp_path / "trace.csv"
    path.write_text("submit_s,duration_s,gpus,user\n0,1000,4,ann\n1,9000,4,ann\n2,10,4,bob\n")
    runs(path, "--nodes=1x4", "--policy=fifo", f"--report={tmp_path}/r.html")
    assert "x longer than under stock Slurm" in (tmp_path / "r.html").read_text()


def test_gpus_over_time():
    assert mean_in_steps([(5, 25, 4), (0, 30, 1)], 0, 10, 3) == [3, 5, 3]


@pytest.mark.parametrize("option", ["--jobs-out", "--report"])
def test_an_output_never_replaces_the_input(trace, tmp_path, option):
    before, link = trace.read_text(), tmp_path / "link"
    link.symlink_to(trace)
    assert "would overwrite" in refusal(trace, "--nodes=1x4", option, link)
    assert trace.read_text() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--policy=optimus"], "use --model ideal or rounds"),
        (["--no-sticky"], "cannot move a running job"),
        (["--placement=pall"], "did you mean pal?"),
        (["--admission=lots"], "unknown admission policy"),
        (["--set=ownr=none"], "did you mean owner?"),
        (["--set=front_jobs=0"], "use 1 or more"),
        (["--nodes=4"], "as 32x4"),
        (["--nodes=999999x8"], "at most 50,000 nodes"),
        (["--load=nan"], "write a number"),
        (["--track=900-999"], "no tracked job"),
        (["--jobs-out=/no/such/folder/x.csv"], "folder is missing"),
        (["--cluster=x.csv"], "one of --cluster"),
    ],
)
def test_mistakes_are_named(arguments, message):
    assert message in refusal(*SMALL, *arguments)


def test_the_generator_is_seeded_and_takes_a_load():
    def waits(*options):
        return [run["mean_wait_s"] for run in runs(*SMALL, "--model=ideal", "--policy=fifo", *options)]

    light, heavy = waits("--jobs-per-hour=0.5", "--jobs-per-hour=5")
    assert light < heavy
    assert waits("--jobs-per-hour=5") == [heavy] != waits("--jobs-per-hour=5", "--seed=1")


def test_a_sweep_gives_the_same_on_one_core_and_on_several():
    sweep = ("--jobs=1100", "--model=ideal", "--policy=fifo,sjf", "--load=1", "--load=1.5")
    found = runs(*sweep, "--workers=2")
    assert [(run["policy"], run["load"]) for run in found] == [("fifo", 1), ("sjf", 1), ("fifo", 1.5), ("sjf", 1.5)]
    assert found == runs(*sweep, "--workers=1")


def test_the_plugin_in_the_docs_works(tmp_path, monkeypatch, trace):
    page = (Path(__file__).parents[2] / "docs/policies.md").read_text()
    (tmp_path / "narrow.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    group, entry = re.search(r'\[project.entry-points."(.*)"\]\n(.*)', page).groups()
    metadata = tmp_path / "narrow-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: narrow\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\n" + entry.replace('"', ""))
    monkeypatch.syspath_prepend(tmp_path)
    trace.write_text("submit_s,duration_s,gpus\n0,100,4\n1,100,4\n2,10,1\n")
    assert runs(trace, "--nodes=1x4", "--model=ideal", "--policy=narrowest")[0]["max_wait_s"] == 109
    del sys.modules["narrow"]
