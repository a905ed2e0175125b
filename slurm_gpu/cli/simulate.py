"""`slurm-gpu-sched simulate`."""

import math
import re
from itertools import product
from typing import Any

import click

from slurm_gpu.cli.common import config_option, echo_json, json_option
from slurm_gpu.config.file import find_config
from slurm_gpu.config.scheduler import load_scheduler_settings
from slurm_gpu.policy.free import Host
from slurm_gpu.policy.registry import ORDERINGS, PLACEMENTS
from slurm_gpu.sim import cluster, compare, export, report, sweep
from slurm_gpu.sim.generate import MIXES, generate
from slurm_gpu.sim.progress import progress_line
from slurm_gpu.sim.scenario import BLOX_ROUND_SECONDS, MODELS, Scenario, with_admission, with_changes
from slurm_gpu.sim.speedups import read_speedups
from slurm_gpu.sim.traces import read_workload
from slurm_gpu.sim.workload import MOST_JOBS, Workload
from slurm_gpu.text import printable, table

_GENERATED_NODES, _GENERATED_JOBS, _GENERATED_JOBS_PER_HOUR = "32x4", 3000, 8.0


class Between(click.FloatRange):
    """click's own range lets nan through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return self.fail("write a number.", param, ctx) if math.isnan(number) else number


def _window(ctx: click.Context, param: click.Parameter, value: str | None) -> tuple[int, int] | None:
    found = re.fullmatch(r"(\d{1,18})[-:](\d{1,18})", value or "")
    if value is not None and not found:
        raise click.BadParameter("write the first and last job id, as 3000-4000")
    return (int(found[1]), int(found[2])) if found else None


def _names(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(name.strip() for value in values for name in value.split(",")))


@click.command()
@click.argument("trace", required=False, type=click.Path(exists=True, dir_okay=False))
@click.option("--cluster", "cluster_file", metavar="FILE", help="CSV of pool,nodes,gpus_per_node[,gpu_type,speed].")
@click.option("--nodes", metavar="32x4", help="One pool: nodes x GPUs on each. With types: 16x8:a100,8x4:v100.")
@click.option("--from-slurm", is_flag=True, help="Take the cluster's shape from the running Slurm.")
@click.option("--model", type=click.Choice(MODELS), default="slurm", show_default=True, help="What schedules the jobs.")
@click.option("--policy", multiple=True, callback=_names, help=f"{', '.join(ORDERINGS)}. Repeat to compare.")
@click.option("--admission", multiple=True, callback=_names, help="all, or a load limit such as 1.2x. Repeatable.")
@click.option("--placement", multiple=True, callback=_names, help=f"{', '.join(PLACEMENTS)}. Repeatable.")
@click.option("--mode", type=click.Choice(("lead", "blend")), help="The daemon's mode  [default: lead]")
@click.option("--skip-blocked", is_flag=True, help="In ideal and rounds, let jobs pass one that does not fit.")
@click.option("--preempt", is_flag=True, help="Every job may be preempted, as it always may in rounds.")
@click.option("--preempt-share", type=Between(0, 1), help="Only this share of the jobs may.")
@click.option("--round-duration", type=Between(1, 86400), metavar="S", help="[default: 30, in rounds 300]")
@click.option("--sticky/--no-sticky", default=None, help="Whether a running job keeps its GPUs.")
@click.option("--spread-penalty", type=Between(1, 100), default=1.0, help="Slowdown on more nodes than a job needs.")
@click.option("--variability", metavar="FILE", help="CSV of each GPU's slowdown: node,gpu,class_a,...,class_d.")
@click.option("--speedups", metavar="FOLDER", help="Speed-up curves for optimus, one MODEL.csv each.")
@click.option(
    "--load", multiple=True, type=Between(0.01, 1000), help="Jobs arrive this many times as fast. Repeatable."
)
@click.option("--jobs-per-hour", multiple=True, type=Between(0.01, 1e7), help="With no TRACE: the load. Repeatable.")
@click.option(
    "--jobs", type=click.IntRange(1, MOST_JOBS), help=f"With no TRACE: how many  [default: {_GENERATED_JOBS}]"
)
@click.option("--mix", type=click.Choice(MIXES), help="With no TRACE: users with habits, or Blox's 1-GPU jobs.")
@click.option("--seed", type=int, default=0, help="For generated jobs, random placement and who opts in.")
@click.option("--track", metavar="FIRST-LAST", callback=_window, help="Measure only these job ids.")
@click.option("--column", multiple=True, metavar="OURS=THEIRS", help="Map a heading, as gpus=ngpu or submit_s=t:ms.")
@click.option("--date-format", default="", metavar="FORMAT", help="For dates that could be read two ways.")
@config_option
@click.option("--set", "changes", multiple=True, metavar="KEY=VALUE", help="Change a setting, as owner=none.")
@click.option("--workers", type=click.IntRange(1), help="Runs at once  [default: all cores]")
@click.option("--submit", metavar="FOLDER", help="Run as a Slurm job array, through this shared folder.")
@click.option("--sbatch", multiple=True, metavar="NAME=VALUE", help="An sbatch option for --submit, as partition=cpu.")
@json_option
@click.option("--jobs-out", metavar="FILE.csv", help="Write each job's times.")
@click.option("--report", "report_file", metavar="FILE.html", help="Write a report that needs no network.")
def simulate(**options: Any) -> None:
    """Replay a workload under several policies, and compare the waits.

    TRACE is saved sacct output, or a CSV of job_id,submit_s,duration_s,gpus. With none, jobs are generated.
    """
    outputs = options["jobs_out"], options["report_file"]
    config = find_config(options["config"])
    export.check_outputs(outputs, (options["trace"], options["cluster_file"], options["variability"], config))
    if options["report_file"]:
        report.check_charts_installed()
    scenarios = _scenarios(options)
    hosts = _hosts(options)
    workloads = _workloads(options, hosts)
    trials = [
        sweep.Trial(workload, hosts, scenario._replace(jobs_per_hour=rate), any(outputs))
        for (rate, workload), scenario in product(workloads.items(), scenarios)
    ]
    if options["submit"]:
        results = sweep.run_as_array(trials, options["submit"], options["sbatch"])
    else:
        with progress_line() as progress:
            results = sweep.run_here(trials, options["workers"], progress)

    workload = trials[0].workload
    if options["as_json"]:
        echo_json({"runs": [result.summary for result in results], "skipped": results[0].skipped})
    else:
        click.echo(printable(f"{workload.name} on {len(hosts):,} nodes with {sum(host.gpus for host in hosts):,} GPUs"))
        click.echo(f"Model: {compare.describe_model(results)}" + (f"; settings from {config}" if config else ""))
        click.echo(f"\n{table(compare.comparison(results))}")
    for remark in compare.remarks(workload, results):
        click.echo(printable(remark), err=options["as_json"])
    if options["jobs_out"]:
        export.write_output(options["jobs_out"], export.jobs_csv(results))
    if options["report_file"]:
        export.write_output(options["report_file"], report.render_report(workload, hosts, results))


def _scenarios(options: dict[str, Any]) -> list[Scenario]:
    model, share = options["model"], options["preempt_share"]
    if model == "slurm" and options["skip_blocked"]:
        click.echo("Slurm's backfill already passes blocked jobs, so --skip-blocked changes nothing.", err=True)
    settings = load_scheduler_settings(options["config"])
    base = Scenario(
        "",
        model,
        settings._replace(
            round_seconds=options["round_duration"]
            or (BLOX_ROUND_SECONDS if model == "rounds" else settings.round_seconds),
            mode=options["mode"] or settings.mode,
        ),
        sticky=options["sticky"],
        spread_penalty=options["spread_penalty"],
        skip_blocked=options["skip_blocked"],
        preempt_share=float(options["preempt"] or model == "rounds") if share is None else share,
        tracked=options["track"],
        seed=options["seed"],
        speedups=read_speedups(options["speedups"]) if options["speedups"] else None,
    )
    base = with_changes(base, options["changes"])
    policies = options["policy"] or list(dict.fromkeys((compare.BASELINE, "fifo", "tiresias", base.settings.policy)))
    if options["report_file"] and compare.BASELINE not in policies:
        policies.append(compare.BASELINE)
    admitting = [with_admission(base, admission) for admission in options["admission"]] or [base]
    placements = options["placement"] or ["first-fit" if model == "rounds" else "consolidated"]
    return [
        scenario._replace(policy=policy, placement=placement, load=load)
        for load, placement, policy in product(dict.fromkeys(options["load"] or [1.0]), placements, policies)
        # Stock Slurm has no admission, so one run of it stands for all.
        for scenario in (admitting[:1] if (model, policy) == ("slurm", compare.BASELINE) else admitting)
    ]


def _hosts(options: dict[str, Any]) -> list[Host]:
    given = sum(bool(options[name]) for name in ("cluster_file", "nodes", "from_slurm"))
    if given > 1 or (options["trace"] and not given):
        raise click.UsageError("Describe the cluster with one of --cluster FILE, --nodes 32x4 or --from-slurm.")
    if options["from_slurm"]:
        hosts = cluster.read_live_cluster()
    elif options["cluster_file"]:
        hosts = cluster.read_cluster(options["cluster_file"])
    else:
        hosts = cluster.parse_nodes(options["nodes"] or _GENERATED_NODES)
    return cluster.with_variability(hosts, options["variability"]) if options["variability"] else hosts


def _workloads(options: dict[str, Any], hosts: list[Host]) -> dict[float | None, Workload]:
    """By jobs an hour, where they are generated."""
    if options["trace"]:
        if options["jobs_per_hour"] or options["jobs"] or options["mix"]:
            raise click.UsageError("--jobs-per-hour, --jobs and --mix are for generated jobs; with a TRACE use --load.")
        return {None: read_workload(options["trace"], options["column"], options["date_format"])}
    jobs, mix = options["jobs"] or _GENERATED_JOBS, options["mix"] or "lab"
    rates = options["jobs_per_hour"] or [_GENERATED_JOBS_PER_HOUR]
    return {rate: generate(jobs, rate, hosts, options["seed"], mix) for rate in rates}
