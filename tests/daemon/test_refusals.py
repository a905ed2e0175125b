"""Settings under which the daemon must not run, or must hold back."""

import contextlib
import time

import pytest
from click.testing import CliRunner

from slurm_gpu.cli.sched import main
from tests.sched import Sched, run_job, site_factors


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[scheduler]\nround_second = 5", "[scheduler] round_second: unknown setting; did you mean round_seconds?"),
        ("[scheduler]\nround_seconds = 0", "[scheduler] round_seconds = 0: use 1 or more"),
        ("[scheduler]\nround_seconds = nan", "write a number"),
        ("[scheduler]\npreempt = 'no'", "write true or false"),
        ("[scheduler]\nstate_dir = 'state'", "use an absolute path"),
        ("[scheduler]\ngpu_weights = { a100 = -1 }", "use 0 or more"),
        ("[scheduler]\npolicy = 'tiresas'", "[scheduler] policy: unknown policy 'tiresas'; did you mean tiresias?"),
        ("[schedular]", "did you mean scheduler?"),
        ("policy = 'las'", "move it under its [section]"),
        ("[scheduler", "not valid TOML"),
        (None, "cannot read the config file"),
    ],
)
def test_a_bad_config_names_the_file_the_key_and_the_fix(tmp_path, text, words):
    config = tmp_path / "slurm-gpu.toml"
    if text:
        config.write_text(text)
    result = CliRunner().invoke(main, ["daemon", "--once", "--config", str(config)])
    assert result.exit_code == 1
    assert str(config) in result.output
    assert words in result.output


def test_priority_basic_stops_it_with_the_line_to_change(start_sandbox, tmp_path):
    cluster = start_sandbox(hooks=False, slurm_conf={"PriorityType": "priority/basic"})
    done = Sched(cluster, tmp_path, "commands").attempt("daemon")
    assert (done.returncode, "set PriorityType=priority/multifactor" in done.stderr) == (1, True)


def test_without_job_file_append_nobody_is_evicted_and_status_says_why(start_sandbox, tmp_path):
    cluster = start_sandbox(hooks=False, slurm_conf={"JobFileAppend": "0"})
    with contextlib.closing(Sched(cluster, tmp_path, "commands")) as sched:
        sched.configure(min_run_seconds=0, restart_seconds=0)
        run_job(cluster, "--gpus=v100:8", "--account=heavy", "--comment=gpu-sched: preempt")
        cluster.submit("--gpus=v100:1", "--account=light")
        time.sleep(1.1)
        assert "1 raised, 1 writes, 0 evicted" in sched.once()
        assert "JobFileAppend=1" in sched("status").stdout


def test_one_job_that_slurm_will_not_update_does_not_stop_the_round(start_sandbox, tmp_path, backend_name):
    cluster = start_sandbox(hooks=False)
    (cluster.folder / "job_submit.lua").write_text(
        "function slurm_job_submit() return slurm.SUCCESS end\n"
        "function slurm_job_modify(_, job) return job.name == 'locked' and slurm.ERROR or slurm.SUCCESS end\n"
    )
    with (cluster.folder / "slurm.conf").open("a") as conf:
        conf.write("JobSubmitPlugins=lua\n")
    cluster.processes.stop("slurmctld")
    cluster.start_controller()
    run_job(cluster, "--gpus=v100:8")
    locked, plain = cluster.submit("--gpus=v100:1", "--job-name=locked"), cluster.submit("--gpus=v100:1")
    with contextlib.closing(Sched(cluster, tmp_path, backend_name)) as sched:
        assert f"job {locked}: Slurm refused the update" in sched.once()
        assert list(site_factors(cluster)) == [plain]
