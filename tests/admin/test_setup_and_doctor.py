import json
import os

import pytest

from slurm_gpu.config.health import load_health_settings
from slurm_gpu.sandbox.processes import wait_until
from tests.sched import run_job, run_sched


def doctor(*options):
    done = run_sched("doctor", "--json", *options)
    report = json.loads(done.stdout)
    assert done.returncode == (not report["ok"])
    return {check["check"]: check for check in report["checks"] if check["verdict"] != "ok"}


def test_setup_can_run_twice_and_keeps_the_admins_config(tmp_path):
    def setup():
        return json.loads(run_sched("setup", "--dir", tmp_path, "--offline", "--json").stdout)

    config = tmp_path / "slurm-gpu.toml"
    assert [setup()["changed"], setup()["changed"]] == [True, False]
    assert load_health_settings(str(config)).report_only
    config.write_text('[scheduler]\npublish_dir = "/shared/queue"\n')
    assert [os.path.basename(path) for path, changed in setup()["files"].items() if changed] == [
        "slurm-gpu-sched.service"
    ]
    assert "ReadWritePaths=-/shared/queue" in (tmp_path / "slurm-gpu/slurm-gpu-sched.service").read_text()
    assert config.read_text() == '[scheduler]\npublish_dir = "/shared/queue"\n'


def test_following_setups_lines_gives_working_hooks_in_report_only_mode(start_sandbox):
    cluster = start_sandbox(hooks=False, slurm_conf={"SchedulerParameters": "bf_interval=7", "JobFileAppend": "0"})
    conf, config = cluster.folder / "slurm.conf", cluster.folder / "slurm-gpu.toml"
    assert {"prolog", "epilog", "nohold_on_prolog_fail", "job_file_append", "node_reports"} <= doctor().keys()
    config.unlink()
    run_sched("setup")
    config.write_text(
        config.read_text() + f'\nstate_dir = "{cluster.folder}/health"\nlog_file = "{cluster.folder}/health.log"\n'
    )
    before = conf.read_text()
    snippet = json.loads(run_sched("setup", "--json").stdout)["slurm_conf"]
    assert "SchedulerParameters=bf_interval=7,nohold_on_prolog_fail\n" in snippet
    assert conf.read_text() == before

    keys = {line.partition("=")[0] for line in snippet.splitlines()}
    conf.write_text("".join(line for line in before.splitlines(True) if line.partition("=")[0] not in keys) + snippet)
    cluster.run("scontrol", "reconfigure")
    wait_until(lambda: "prolog" not in doctor(), "the new slurm.conf")
    problems = doctor()
    assert {check["verdict"] for check in problems.values()} == {"warn"}
    assert problems.keys() - {"node_reports"} == {
        "report_only",
        "gpu_accounting",
        "process_tracking",
        "constrain_devices",
    }
    assert run_sched("doctor", "--strict").returncode == 1
    cluster.await_state(cluster.submit("--gpus=1", script="true"), "COMPLETED")
    assert (cluster.folder / "health.log").read_text()
    assert cluster.run("sinfo", "--noheader", "--list-reasons") == ""

    launcher = cluster.folder / "slurm-gpu/slurm-gpu-prolog"
    launcher.chmod(0o777)
    assert doctor()["prolog"]["fix"].endswith(f"chmod go-w {launcher}")


def test_doctor_finds_what_would_defeat_the_daemon_or_drain_good_nodes(start_sandbox):
    conf = {
        "MinJobAge": "5",
        "PrologEpilogTimeout": "10",
        "PriorityWeightAge": "1000",
        "PriorityWeightPartition": "2040",
    }
    partitions = ("gpu Nodes=ALL Default=YES PriorityJobFactor=1", "fast Nodes=ALL PriorityJobFactor=2")
    cluster = start_sandbox(slurm_conf=conf, partitions=partitions)
    run_job(cluster, "--gpus=v100:8")
    cluster.submit("--hold")
    cluster.run("scontrol", "update", f"JobId={cluster.submit('--gpus=v100:1')}", "SiteFactor=500")
    wait_until(lambda: "site_factor" in doctor(), "sprio to list the job")
    problems = doctor()
    assert problems["priority_weights"]["verdict"] == "fail"
    assert "multiply PriorityWeightQOS and PriorityWeightPartition" in problems["priority_weights"]["fix"]
    assert "MinJobAge=15" in problems["min_job_age"]["fix"]
    assert "Timeout=70" in problems["hook_timeouts"]["fix"]
    assert problems["mixed_partitions"]["message"].startswith("gpu:")


def test_doctor_with_no_slurm_says_so():
    assert doctor()["slurmctld"]["verdict"] == "fail"


@pytest.mark.parametrize(
    "text", ["[health]\nreport_only = 1", "[scheduler]\npolicy = 'oracle'", "[scheduler]\nadmission = 'x'"]
)
def test_doctor_validates_a_config_alone(tmp_path, text):
    config = tmp_path / "config"
    config.write_text(text)
    assert list(doctor("--config-only", "--config", config)) == ["config"]
