"""The docs, examples and monitoring files stay true to the code."""

import ast
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from slurm_gpu.admin.reference import example_config, reference
from slurm_gpu.cli.sched import main
from slurm_gpu.config.health import HealthSettings, load_health_settings
from slurm_gpu.config.scheduler import SchedulerSettings, load_scheduler_settings

ROOT = Path(__file__).parents[1]
LAYERS = [{"cli", "__main__"}, {"admin", "sandbox"}, {"daemon", "sim", "health"}, {"policy", "slurm"}]


def test_the_reference_and_the_example_are_up_to_date():
    assert (ROOT / "docs/configuration.md").read_text() == reference(), "run python -m slurm_gpu.admin.reference"
    assert (ROOT / "etc/slurm-gpu.toml").read_text() == example_config()


def test_the_example_uncommented_gives_the_defaults(tmp_path):
    config = tmp_path / "slurm-gpu.toml"
    config.write_text(re.sub(r"^# (\w+ = )", r"\1", example_config(), flags=re.MULTILINE))
    assert "\nround_seconds = 30\n" in config.read_text()
    assert load_scheduler_settings(str(config)) == SchedulerSettings()
    assert load_health_settings(str(config)) == HealthSettings()


@pytest.mark.parametrize("page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_imports_run_one_way():
    def depth(name):
        return next((number for number, layer in enumerate(LAYERS) if name in layer), len(LAYERS))

    for source in ROOT.glob("slurm_gpu/**/*.py"):
        own = source.relative_to(ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("slurm_gpu."):
                other = node.module.split(".")[1]
                assert (
                    other == own
                    or depth(other) > depth(own)
                    or (depth(own) in (0, len(LAYERS)) and depth(other) >= depth(own))
                ), source


def test_the_dashboard_and_the_alerts_use_only_metrics_that_exist():
    sources = {"sched": "daemon/metrics.py", "health": "health/summary.py"}
    dashboard = json.loads((ROOT / "etc/grafana-dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    used = re.findall(r"slurm_gpu_(sched|health)_(\w+)", " ".join([*queries, (ROOT / "etc/alerts.yml").read_text()]))
    assert len(used) > 15
    for part, name in used:
        assert f'("{name.removesuffix("_total")}", "' in re.sub(
            r"\(\s+", "(", (ROOT / "slurm_gpu" / sources[part]).read_text()
        )


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_the_alerts():
    subprocess.run(["promtool", "check", "rules", ROOT / "etc/alerts.yml"], check=True)


def test_version_help_and_completion():
    runner = CliRunner()
    assert re.search(r"version \d+\.\d+", runner.invoke(main, ["--version"]).output)
    assert "simulate" in runner.invoke(main, ["--help"]).output
    completing = {"_SLURM_GPU_SCHED_COMPLETE": "bash_complete", "COMP_WORDS": "slurm-gpu-sched doc", "COMP_CWORD": "1"}
    assert runner.invoke(main, prog_name="slurm-gpu-sched", env=completing).output == "plain,doctor\n"
